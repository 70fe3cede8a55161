"""Sound stays with its pictures, and never ends a job."""

from fractions import Fraction
from itertools import chain, islice, repeat
from pathlib import Path

import av
import numpy as np
import pytest

import evinterp
from evinterp.media import SAMPLE_RATE, DisplayInfo
from evinterp.video.reader import open_frames
from evinterp.video.sound import Sound
from evinterp.video.stretching import HOP, stretched
from evinterp.video.writer import Destination
from tests.videos import encode, join, remux, scene


def beeps(seconds, middles, rate=SAMPLE_RATE):
    time = np.arange(round(seconds * rate)) / rate
    return np.sin(5500 * time) * (np.abs(time[:, None] - middles) < 0.03).any(1) / 2


def beep_times(samples, apart_s=0.1):
    loud = np.flatnonzero(np.abs(samples) > 0.15)
    groups = np.split(loud, np.flatnonzero(np.diff(loud) > apart_s * SAMPLE_RATE) + 1)
    return [group.mean() / SAMPLE_RATE for group in groups if len(group) > 300]


def heard(frames, first=0, seconds=None):
    """The sound from a frame on."""
    seconds = seconds or (frames.times_us[-1] - frames.times_us[first]) / 1e6
    samples, blocks = np.empty(0), frames.sound.read(frames.times_us[first] / 1e6)
    while len(samples) < seconds * SAMPLE_RATE:
        samples = np.append(samples, next(blocks)[0])
    return samples[: round(seconds * SAMPLE_RATE)]


def with_beeps(name, count, middles, codec="mp2", rate=SAMPLE_RATE, layout="stereo", video="libx264", **options):
    sound = codec, rate, layout, beeps(count / 25, middles, rate)
    return encode(name, map(scene, range(count)), video, sound=sound, **options)


@pytest.mark.parametrize(
    "name, codec, rate",
    [
        ("a.ts", "mp2", 48_000),
        ("a.ts", "ac3", 48_000),
        ("a.ts", "aac", 44_100),
        ("a.mp4", "aac", 8000),
        ("a.mkv", "libopus", 48_000),
        ("a.mov", "pcm_s16le", 96_000),
        ("a.avi", "pcm_s16le", 44_100),
    ],
)
def test_sound_is_on_the_frames_clock(name, codec, rate):
    frames = open_frames(with_beeps(name, 100, [0.3, 3.5], codec, rate))
    assert beep_times(heard(frames)) == pytest.approx([0.3, 3.5], abs=0.003)
    assert beep_times(heard(frames, 80)) == pytest.approx([0.3], abs=0.003) and not frames.notes


@pytest.mark.parametrize("suffix, video", [("ts", "libx264"), ("mpg", "mpeg2video")])
def test_sound_follows_joined_parts_through_changes_of_layout_and_rate(suffix, video):
    kinds = (48_000, "stereo"), (44_100, "mono"), (48_000, "stereo"), (32_000, "stereo")
    parts = [with_beeps(f"{n}.{suffix}", 25, [0.15, 0.8], "mp2", *kind, video=video) for n, kind in enumerate(kinds)]
    frames = open_frames(join(f"a.{suffix}", *parts))
    expected = np.add.outer(range(4), [0.15, 0.8]).ravel()
    assert beep_times(heard(frames)) == pytest.approx(expected, abs=0.005)
    assert beep_times(heard(frames, 60)) == pytest.approx(expected[5:] - 2.4, abs=0.005)
    assert evinterp.slowmo(frames.path, factor=1).encoding.endswith("with sound")


@pytest.mark.parametrize("layout, written", [("quad", "stereo"), ("5.1(side)", "5.1"), ("7.1", "stereo")])
def test_many_channels(layout, written):
    frames = open_frames(with_beeps("a.mkv", 10, [0.2], "pcm_s16le", layout=layout))
    assert frames.sound.layout == written and beep_times(heard(frames)) == pytest.approx([0.2], abs=0.003)


def test_a_part_without_sound_is_silent():
    parts = with_beeps("0.ts", 25, [0.5]), encode("1.ts", map(scene, range(25))), with_beeps("2.ts", 25, [0.5])
    assert beep_times(heard(open_frames(join("a.ts", *parts)))) == pytest.approx([0.5, 2.5], abs=0.003)


def test_sound_keeps_its_place_beside_dropped_frames_in_avi():
    kept, sound = [*range(5), *range(15, 25)], ("pcm_s16le", 48_000, "mono", beeps(1, [0.8]))
    frames = open_frames(encode("a.avi", map(scene, kept), "mjpeg", stamps=kept, sound=sound))
    assert beep_times(heard(frames, 5)) == pytest.approx([0.2], abs=0.003)


@pytest.mark.parametrize("fault", ["gap", "garbage"])
def test_missing_and_bad_packets_are_silence(fault):
    def change(number, packet):
        if not 20 <= number < 30:
            return packet
        garbage = av.Packet(b"\xa5" * packet.size)
        garbage.pts, garbage.dts, garbage.time_base = packet.pts, packet.dts, packet.time_base
        return None if fault == "gap" else garbage

    path = remux(with_beeps("a.mkv", 25, [0.2, 0.8], "aac"), "b.mkv", change, "audio")
    assert beep_times(heard(open_frames(path))) == pytest.approx([0.2, 0.8], abs=0.003)
    assert any("damaged sound" in note for note in evinterp.slowmo(path, factor=1, fps=20).notes) == (
        fault == "garbage"
    )


def test_one_stamp_far_ahead_silences_nothing():
    path = with_beeps("a.ts", 100, middles := np.arange(0.2, 3.8, 0.3))
    data = bytearray(path.read_bytes())
    header = data.index(b"\0\0\1\xc0", len(data) // 4)
    data[header + 11] += 8  # the presentation stamp, by 1.5 s
    path.write_bytes(data)
    assert beep_times(heard(open_frames(path))) == pytest.approx(middles, abs=0.003)


@pytest.mark.parametrize("name, codec", [("b.mp4", "h264"), ("b.webm", "av1")])
def test_written_sound_is_in_place_and_as_long_as_the_pictures(name, codec):
    frames = open_frames(with_beeps("a.ts", 25, [0.6]))
    sound = Sound(frames.sound, frames.times_us[0] / 1e6, 1 / 8)
    Destination.plan(name, "", [], False, codec).write([scene(0)] * 16, Fraction(2), DisplayInfo(), sound)
    assert beep_times(heard(open_frames(Path(name)))) == pytest.approx([4.8], abs=0.03)
    with av.open(name) as file:
        assert sum(frame.samples for frame in file.decode(audio=0)) / SAMPLE_RATE == pytest.approx(8, abs=0.03)


def stretch(samples, tempo):
    samples = np.float32(np.atleast_2d(samples))
    blocks = chain(np.array_split(samples, 7, 1), repeat(np.zeros_like(samples)))
    return np.concatenate(list(islice(stretched(blocks, tempo), round(samples.shape[1] / tempo / HOP))), 1)


@pytest.mark.parametrize("seed", range(8))
def test_stretched_sounds_are_within_milliseconds_of_their_time(seed):
    random, time = np.random.default_rng(seed), np.arange(SAMPLE_RATE // 4) / SAMPLE_RATE
    tempo, middle = [1 / 32, 1 / 8, 0.4, 1.5][seed // 2], random.uniform(0.1, 0.15)
    carrier = random.normal(size=len(time)) if seed % 2 else np.sin(random.uniform(1e3, 2e4) * time)
    power = stretch(carrier * (np.abs(time - middle) < 0.03), tempo)[0] ** 2
    assert np.average(np.arange(len(power)), weights=power) / SAMPLE_RATE * tempo == pytest.approx(middle, abs=0.003)


@pytest.mark.parametrize("tempo", [1 / 8, 0.5, 1.25, 4])
def test_stretching_keeps_pitch_level_and_balance(tempo):
    time = np.arange(SAMPLE_RATE) / SAMPLE_RATE
    chord = np.sin(2 * np.pi * 220 * time) + np.sin(2 * np.pi * 331 * time) / 2
    left, right = stretch([chord, -chord / 2], tempo)[:, round(2000 / tempo) + 2000 : -round(2000 / tempo) - 2000]
    phases = 2 * np.pi * np.outer(np.arange(len(left)) / SAMPLE_RATE, [220, 331])
    basis = np.hstack([np.sin(phases), np.cos(phases)])
    weights = np.linalg.lstsq(basis, left)[0]
    assert np.hypot(weights[:2], weights[2:]) == pytest.approx([1, 0.5], abs=0.02)
    assert (left - basis @ weights).std() < 0.02 and np.allclose(right, -left / 2, atol=1e-4)
