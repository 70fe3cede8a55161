"""At the input's own speed, the output keeps its other tracks and its tags."""

import os
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from av.subtitles.subtitle import SubtitleSet

import evinterp
from evinterp.video.reader import open_frames
from evinterp.video.timecode import moved_timecode
from tests.rigs import write_video
from tests.test_sound import beep_times, beeps, heard
from tests.videos import scene

DATE = "2021-03-04T05:06:07.000000Z"
HEADER = b"[Script Info]\nScriptType: v4.00+\n\n[Events]\nFormat: Layer, Start, End, Style, Name, Text\n"


def master(name):
    """A second of video, with AAC and PCM sound, two subtitles, a timecode and a date."""
    with av.open(name, "w") as file:
        file.metadata.update(creation_time=DATE, timecode="01:02:03:20")
        video = file.add_stream("libx264", 25, width=64, height=48)
        sounds = [file.add_stream(codec, 48_000, layout="mono") for codec in ("aac", "pcm_s16le")]
        text = file.add_stream("mov_text" if name.endswith(".mov") else "subrip")
        text.codec_context.subtitle_header = HEADER
        text.time_base = text.codec_context.time_base = Fraction(1, 1000)
        sounds[1].metadata["language"] = text.metadata["language"] = "fra"
        packets = [p for k in range(25) for p in video.encode(av.VideoFrame.from_ndarray(scene(k), "rgb24"))]
        for track in sounds:
            for first, block in enumerate(np.float32(beeps(1, [0.6])).reshape(-1, 1, 1000)):
                frame = av.AudioFrame.from_ndarray(block, "fltp", "mono")
                frame.sample_rate, frame.pts = 48_000, 1000 * first
                packets += track.encode(frame)
        for start, words in (40, "gone"), (600, "déjà vu"):
            line = SubtitleSet.create(f"0,0,Default,,0,0,0,,{words}".encode(), 0, 120)
            packet = text.codec_context.encode_subtitle(line)
            packet.stream, packet.time_base, packet.pts, packet.dts, packet.duration = (
                text,
                text.time_base,
                start,
                start,
                120,
            )
            packets.append(packet)
        packets += [packet for track in (video, *sounds) for packet in track.encode()]
        file.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return Path(name)


def packets_of(path, **track):
    with av.open(str(path)) as file:
        return [(float(p.pts * p.time_base), bytes(p)) for p in file.demux(**track) if p.size > 2]


@pytest.mark.parametrize(
    "source, name, codecs",
    [
        ("a.mov", "b.mov", ["aac", "pcm_s16le"]),
        ("a.mov", "b.mkv", ["aac", "pcm_s16le"]),
        ("a.mkv", "b.mp4", ["aac", "aac"]),
    ],
)
def test_tracks_and_tags_are_kept(source, name, codecs):
    assert not evinterp.slowmo(master(source), output=name, speed=1, start=0.4).notes
    with av.open(name) as file:
        tags = {key.lower(): value for each in (file, file.streams.video[0]) for key, value in each.metadata.items()}
        assert (tags["creation_time"], tags["timecode"]) == (DATE, "01:02:04:05")
        assert [track.codec_context.name for track in file.streams.audio] == codecs
        assert file.streams.audio[1].language == file.streams.subtitles[0].language == "fra"
    original, copied = ([data for _, data in packets_of(each, audio=0)] for each in (source, name))
    assert len(copied) > 25 and b"".join(copied) in b"".join(original)
    frames, ((time, words),) = open_frames(Path(name)), packets_of(name, subtitles=0)
    assert time - frames.times_us[0] / 1e6 == pytest.approx(0.2, abs=0.002) and "déjà vu".encode() in words
    assert frames.times_us[0] < 25_000  # a packet of sound at most
    assert beep_times(heard(frames)) == pytest.approx([0.2], abs=0.003)


def test_what_is_not_kept():
    source = master("a.mov")
    assert "subtitle track 3 is left out" in evinterp.slowmo(source, output="b.avi", factor=1).notes[0]
    evinterp.deblur(source, output="silent.mp4", shutter=0, end=0.1, audio=False)
    evinterp.slowmo(source, output="slow.mp4", factor=1, fps=5)
    with av.open("silent.mp4") as silent, av.open("slow.mp4") as slow:
        assert not silent.streams.audio and silent.streams.subtitles
        assert [track.type for track in slow.streams] == ["video", "audio"]


@pytest.mark.parametrize("seed", range(5))
def test_drop_frame_timecode_counts_every_frame(seed):
    rate, (first, second) = Fraction(30000, 1001), np.random.default_rng(seed).integers(500_000, size=2).tolist()

    def after(timecode, frames):
        return moved_timecode(timecode, rate, float(frames / rate), rate)

    assert after(after("00:00:00;00", first), second) == after("00:00:00;00", first + second)
    assert [after("00:00:59;29", 1), after("00:09:59;29", 1)] == ["00:01:00;02", "00:10:00;00"]
    assert moved_timecode("23:59:59:20", Fraction(25), 0.4, Fraction(50)) == "00:00:00:10"


@pytest.mark.skipif(sys.platform != "linux", reason="the policy is read from /proc")
def test_av1_leaves_the_scheduling_policy_alone():
    usual, policies = os.sched_getscheduler(0), set()

    def images():
        yield scene(0)
        policies.update(os.sched_getscheduler(int(thread)) for thread in os.listdir("/proc/self/task"))

    write_video("a.mp4", images(), codec="av1")
    assert policies == {usual} == {os.sched_getscheduler(0)}
