"""Every frame of a video is found, at its time, from any starting point."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import evinterp
from evinterp import EvinterpError
from evinterp.timeline import Timeline
from evinterp.video import pictures, stamps
from evinterp.video.reader import open_frames
from tests.videos import assert_any_range_matches, encode, join, moments, packet_spans, remux, scene

ORDINARY = [
    ("a.mp4", "libx264", {}),
    ("a.mp4", "libx264", {"muxer": {"movflags": "frag_keyframe+empty_moov"}}),
    ("a.mp4", "libx265", {}),
    ("a.mkv", "libx264", {"x264-params": "open-gop=1"}),
    ("a.mkv", "libx264", {"x264-params": "intra-refresh=1"}),
    ("a.mkv", "libx264", {"muxer": {"live": "1"}}),
    ("a.webm", "libvpx", {}),
    ("a.webm", "libvpx-vp9", {"cpu-used": "8"}),
    ("a.ts", "libx264", {}),
    ("a.m2ts", "libx264", {}),
    ("a.ts", "mpeg2video", {"bf": "2"}),
    ("a.mpg", "mpeg2video", {"bf": "2"}),
    ("a.avi", "libx264", {}),
    ("a.avi", "mpeg4", {"bf": "2"}),
    ("a.avi", "mjpeg", {}),
    ("a.flv", "libx264", {}),
    ("a.wmv", "wmv2", {}),
    ("a.h264", "libx264", {}),
    ("a.y4m", "wrapped_avframe", {}),
]


def elapsed_ms(frames):
    return (frames.times_us - frames.times_us[0]) / 1e3


@pytest.mark.parametrize("name, codec, options", ORDINARY)
def test_ordinary_files_are_read_whole_with_no_notes(name, codec, options):
    frames, images = assert_any_range_matches(encode(name, map(scene, range(30)), codec, **options))
    assert moments(images) == list(range(30)) and frames.notes == [] and frames.rate == 25
    np.testing.assert_allclose(elapsed_ms(frames), np.arange(30) * 40, atol=0.002)


@pytest.mark.parametrize(
    "suffix, codec, muxers",
    [
        ("ts", "libx264", [{}, {}, {}]),
        ("ts", "mpeg2video", [{"output_ts_offset": "500"}, {}, {"output_ts_offset": "90"}]),
        ("ts", "libx264", [{}, {"mpegts_start_pid": "400"}, {}]),
        ("m2ts", "libx265", [{}, {}, {}]),
        ("mpg", "mpeg2video", [{"packetsize": "200"}] * 3),
    ],
)
def test_joined_parts_follow_one_another(suffix, codec, muxers):
    spans = range(20), range(20, 27), range(27, 50)
    parts = [
        encode(f"{span[0]}.{suffix}", map(scene, span), codec, muxer=muxer, bf="2", qmax="2")
        for span, muxer in zip(spans, muxers, strict=True)
    ]
    frames, images = assert_any_range_matches(join(f"a.{suffix}", *parts), trials=16)
    assert moments(images) == list(range(50))
    np.testing.assert_allclose(elapsed_ms(frames), np.arange(50) * 40, atol=0.002)
    assert len(frames.notes) == 1 and "3 parts" in frames.notes[0]


def test_segments_of_one_stream_are_one_part_without_damage():
    first, second = (encode(f"{n}.ts", map(scene, range(n, n + 9)), stamps=range(n, n + 9)) for n in (10, 19))
    frames, images = assert_any_range_matches(join("a.ts", first, second))
    assert moments(images) == list(range(10, 28)) and frames.notes == []


def test_a_stream_may_start_anywhere_and_its_clock_may_wrap():
    wrap = {"output_ts_offset": str(2**33 / 90_000 - 0.8)}
    whole = encode("whole.ts", map(scene, range(40)), "mpeg2video", bf="2", muxer=wrap)
    Path("a.ts").write_bytes(whole.read_bytes()[packet_spans(whole)[2][0] :])
    frames, images = assert_any_range_matches(Path("a.ts"))
    assert moments(images) == list(range(6, 40)) and (np.diff(frames.times_us) == 40_000).all() and not frames.notes


def test_a_recorded_live_stream_whose_clock_restarts():
    first, second = (encode(f"{n}.flv", map(scene, range(n, n + 9))) for n in (0, 9))
    Path("a.flv").write_bytes(first.read_bytes() + second.read_bytes()[13:])  # without the file header
    frames, images = assert_any_range_matches(Path("a.flv"))
    assert moments(images) == list(range(18)) and (np.diff(frames.times_us) == 40_000).all()


def test_a_stamp_that_slips_in_a_program_stream_loses_no_frame():
    frames, images = assert_any_range_matches(encode("a.mpg", map(scene, range(27, 50)), "mpeg2video", bf="2"))
    assert moments(images) == list(range(27, 50)) and not frames.notes


@pytest.mark.parametrize("suffix, codecs", [("ts", ["libx264", "mpeg2video"]), ("mkv", ["libx264"] * 3)])
def test_joins_that_cannot_be_read_whole_are_refused(suffix, codecs):
    parts = (encode(f"{codec}.{suffix}", map(scene, range(12)), codec) for codec in codecs)
    with pytest.raises(EvinterpError, match="pass each by itself"):
        open_frames(join(f"a.{suffix}", *parts))


@pytest.mark.parametrize(
    "name, codec", [("a.avi", "mjpeg"), ("a.avi", "mpeg4"), ("a.avi", "libx264"), ("a.ts", "libx264")]
)
def test_dropped_frames_keep_their_time(name, codec):
    kept = [*range(8), *range(13, 20), *range(21, 30)]
    frames, images = assert_any_range_matches(encode(name, map(scene, kept), codec, stamps=kept))
    assert moments(images) == kept and not frames.notes
    np.testing.assert_allclose(elapsed_ms(frames), np.multiply(kept, 40))


@pytest.mark.parametrize("codec", ["libx264", "ffv1"])
@pytest.mark.parametrize("rate", [960, 1500, 2000, 10_000])
def test_frames_that_matroska_stamps_alike_are_all_kept(rate, codec):
    frames, images = assert_any_range_matches(encode("a.mkv", map(scene, range(40)), codec, rate=rate))
    assert moments(images) == list(range(40)) and not frames.notes
    timeline = Timeline(frames.times_us, frames.rate)
    assert timeline.even and timeline.rate == pytest.approx(rate, rel=1e-4)


def test_exact_stamps_are_not_moved_to_the_mean_rate():
    kept = [moment for moment in range(30) if moment % 4 != 3]
    path = encode("a.mp4", map(scene, kept), stamps=kept, muxer={"video_track_timescale": "25"})
    np.testing.assert_allclose(elapsed_ms(open_frames(path)), np.multiply(kept, 40))


def test_b_frames_stamped_in_decoding_order():
    def in_order(number, packet):
        packet.pts = packet.dts = number * packet.duration
        return packet

    frames, images = assert_any_range_matches(remux(encode("a.mp4", map(scene, range(20))), "b.mp4", in_order))
    assert moments(images) == list(range(20)) and not frames.notes


def test_frames_that_an_edit_list_hides_stay_hidden():
    frames, images = assert_any_range_matches(encode("a.mp4", map(scene, range(30)), stamps=range(-4, 26)))
    assert moments(images) == list(range(4, 30)) and not frames.notes


@pytest.mark.parametrize(
    "name, codec, muxer",
    [
        ("a.mkv", "libx264", {}),
        ("a.mp4", "libx264", {"movflags": "faststart"}),
        ("a.mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.avi", "mjpeg", {}),
        ("a.ts", "libx264", {}),
        ("a.flv", "libx264", {}),
    ],
)
def test_a_cut_file_gives_what_it_holds_and_says_so(name, codec, muxer):
    path = encode(name, map(scene, range(30)), codec, muxer=muxer, bf="0")
    offset, size = packet_spans(path)[20]
    path.write_bytes(path.read_bytes()[: offset + size // 2 + 15])
    frames, images = assert_any_range_matches(path)
    assert moments(images)[:20] == list(range(20)) and len(images) <= 21 and "cut short" in frames.notes[0]


def test_sound_that_outlasts_the_pictures_and_appended_data_are_no_cut():
    for name in "a.mp4", "a.mkv", "a.avi":
        path = encode(name, map(scene, range(5)), sound=("aac", 48_000, "mono", np.zeros(96_000)))
        path.write_bytes(path.read_bytes() + b"a phone's own trailer")
        assert open_frames(path).notes == []


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video", "mjpeg"])
@pytest.mark.parametrize("packet, whole", [(12, False), (12, True), (13, False), (13, True)])
def test_damage_is_reported_and_later_frames_keep_their_place(codec, packet, whole):
    path = encode("a.mov", map(scene, range(30)), codec, bf="0")
    (offset, size), data = packet_spans(path)[packet], bytearray(path.read_bytes())
    start = offset if whole or codec == "mjpeg" else offset + size // 2
    data[start : offset + size] = bytes(offset + size - start)
    path.write_bytes(data)
    frames, images = assert_any_range_matches(path, trials=20)
    seen = moments(images)
    assert seen[:12] == list(range(12)) and seen[18:] == list(range(18, 30))
    (note,) = frames.notes
    assert "damaged frame" in note and f"{packet * 0.04:.2f} s" in note
    assert note in evinterp.slowmo(path, factor=1).notes


def test_a_long_loss_is_an_error_only_where_it_is_read(monkeypatch):
    monkeypatch.setattr(pictures, "LONGEST_LOSS", 5)
    path = encode("a.mov", map(scene, range(30)), "mjpeg")
    spans, data = packet_spans(path), bytearray(path.read_bytes())
    data[spans[10][0] : spans[20][0]] = bytes(spans[20][0] - spans[10][0])
    path.write_bytes(data)
    frames = open_frames(path)
    assert moments([*frames.read(0, 10), *frames.read(20, 30)]) == [*range(10), *range(20, 30)]
    with pytest.raises(EvinterpError, match=r"cannot be decoded at 0\.40 s"):
        list(frames.read(0, 30))


def test_a_skipped_stretch_of_matroska_is_reported():
    path = encode("a.mkv", map(scene, range(30)), "mjpeg", muxer={"cluster_time_limit": "200"})
    offset, data = packet_spans(path)[13][0], bytearray(path.read_bytes())
    data[offset - 4 : offset + 4] = bytes(8)
    path.write_bytes(data)
    frames, images = assert_any_range_matches(path)
    assert 20 < len(images) < 30 and "damaged" in frames.notes[0]
    np.testing.assert_allclose(elapsed_ms(frames), np.multiply(moments(images), 40))


def test_lost_transport_packets_are_reported():
    path = encode("a.ts", map(scene, range(30)), "libx265", g="30")
    offset, data = packet_spans(path)[10][0], path.read_bytes()
    path.write_bytes(data[:offset] + data[packet_spans(path)[11][0] :])
    assert "damaged" in open_frames(path).notes[0]


@pytest.mark.parametrize(
    "name, codec", [("a.ts", "libx264"), ("a.mpg", "mpeg2video"), ("a.avi", "mpeg4"), ("a.mkv", "libx264")]
)
def test_random_damage_ends_in_the_same_frames_from_any_start_or_a_clear_error(name, codec):
    intact, random = encode(name, map(scene, range(24)), codec, bf="2").read_bytes(), np.random.default_rng(1)
    for trial in range(12):
        data, where = bytearray(intact), int(random.integers(len(intact)))
        data[where : where + 300] = [b"", bytes(300), random.bytes(300)][trial % 3]
        Path(name).write_bytes(data)
        try:
            assert_any_range_matches(Path(name), trials=3)
        except EvinterpError as error:
            assert name in str(error)


@pytest.mark.parametrize("seed", range(20))
def test_stamp_arithmetic(seed):
    random = np.random.default_rng(seed)
    period, slots = random.uniform(0.05, 3.9), np.flatnonzero(random.random(200) > 0.1 * (seed % 2))
    true = random.uniform(0, 50) + slots * period
    exact = stamps.unrounded(random.choice([np.rint, np.floor])(true), period)
    assert (np.diff(exact) > 0.999 * period).all() and np.abs(exact - true).max() <= 2
    assert seed % 2 or np.allclose(np.diff(exact), period)

    holed = np.where(random.random(len(true)) < 0.3, np.nan, np.rint(true))
    filled = stamps.filled(holed, period)
    assert (np.diff(filled) > 0).all() and np.isin(holed[~np.isnan(holed)], filled).all()

    lengths = random.integers(5, 30, 4)
    dts = np.concatenate(
        [(random.integers(3) + 1000 * (n % 2)) * 40.0 + np.arange(k) * 40 for n, k in enumerate(lengths)]
    )
    dts[2] = random.choice([-1e6, 1e6])
    repaired = np.where(stamps.stray_stamps(dts), np.nan, dts)
    assert [
        len(run) for run in stamps.split_at_jumps(repaired, np.zeros(len(dts), bool), Fraction(1, 1000))
    ] == lengths.tolist()
