import errno
import os
import tempfile
import tracemalloc

import h5py
import numpy as np
import pytest

import evinterp
from evinterp import EvinterpError
from evinterp.events import open_events
from evinterp.events.source import Source
from evinterp.events.stream import EventStream
from evinterp.media import Events
from tests import formats
from tests.formats import FRAME_TIMES, HEIGHT, IMAGES, WIDTH, P, T, X, Y


def everything(stream, start=0, end=2**62):
    return Events.join(list(stream.between(start, end)))


def stream_of(tmp_path, *chunks, size=(HEIGHT, WIDTH)):
    return EventStream(Source(tmp_path / "events", "test", chunks, size))


@pytest.mark.parametrize("name", formats.ALL)
def test_every_layout_gives_the_same_recording(name, tmp_path):
    path = formats.ALL[name](tmp_path)
    if path.is_file() and name != "rpg":
        path = path.rename(tmp_path / "Tâke 1.BIN")
    stream = open_events(path)
    events = everything(stream)
    for found, expected in zip((events.t, events.x, events.y, events.p), (T, X, Y, P), strict=True):
        np.testing.assert_array_equal(found, expected)
    assert stream.facts.size == (HEIGHT, WIDTH) and not stream.notes
    for start, end in np.sort(np.random.default_rng(1).choice(T[::7], (5, 2), replace=False)):
        np.testing.assert_array_equal(everything(stream, start, end).t, T[(start <= T) & (end > T)])
    frames = stream.source.frames
    assert (frames is not None) == (name in formats.WITH_FRAMES)
    if frames:
        np.testing.assert_array_equal(frames.times_us, FRAME_TIMES)
        for image, expected in zip(frames.read(1, 3), IMAGES[1:], strict=True):
            np.testing.assert_array_equal(image[..., 0] >> 8 * (image.itemsize - 1), expected)
        assert (frames.exposures_us is not None) == name.startswith(("aedat", "reblur", "ddd", "bag"))


@pytest.mark.parametrize("name", formats.ALL)
def test_corruption_ends_in_a_result_or_a_clear_error(name, tmp_path):
    path = formats.ALL[name](tmp_path)
    victim = (
        path
        if path.is_file()
        else next(file for pattern in ("3.npz", "*.db3", "*.mcap") for file in path.rglob(pattern))
    )
    intact, random = victim.read_bytes(), np.random.default_rng(len(name))
    for trial in range(18):
        data, where = bytearray(intact), int(random.integers(len(intact) if trial % 2 else min(len(intact), 2000)))
        if trial % 3 == 0:
            del data[where:]
        elif trial % 3 == 1:
            data[where : where + 3000] = bytes(len(data[where : where + 3000]))
        else:
            for place in [where, *random.integers(len(data), size=8)]:
                data[place] ^= 1 << int(random.integers(8))
        victim.unlink()
        victim.write_bytes(data)
        try:
            assert evinterp.info(path)["streams"]
        except EvinterpError as error:
            assert str(tmp_path) in str(error) and "\n" not in str(error)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_aedat4_frames_in_colour_and_16_bits(dtype, tmp_path):
    images = [
        np.dstack([image, image // 2, image // 3]) if dtype == np.uint8 else image * np.uint16(257) for image in IMAGES
    ]
    image = next(open_events(formats.aedat4(tmp_path, images=images)).source.frames.read(0, 1))
    np.testing.assert_array_equal(image, np.atleast_3d(images[0])[..., ::-1])


def test_cut_or_zeroed_aedat4_gives_its_intact_part_and_says_so(tmp_path):
    path = formats.aedat4(tmp_path)
    data = path.read_bytes()
    for damaged in (data[: len(data) // 2], data[: len(data) // 2] + bytes(200) + data[len(data) // 2 + 200 :]):
        path.write_bytes(damaged)
        stream = open_events(path)
        assert 1000 < stream.facts.count <= len(T) and (stream.facts.count == len(T) or "damaged" in stream.notes[0])
        np.testing.assert_array_equal(everything(stream).t[:1000], T[:1000])


def test_triggers(tmp_path):
    for write in (formats.aedat4, formats.evt2):
        assert open_events(write(tmp_path, triggers=FRAME_TIMES.tolist())).source.triggers.channels == {
            0: FRAME_TIMES.tolist()
        }


def test_several_cameras_are_never_chosen_silently(tmp_path):
    configs = [formats.dv.io.MonoCameraWriter.EventOnlyConfig(name, (WIDTH, HEIGHT)) for name in ("left", "right")]
    writer = formats.dv.io.StereoCameraWriter(str(tmp_path / "two.aedat4"), *configs)
    writer.left.writeEvents(formats.store())
    writer.right.writeEvents(formats.store(slice(100)))
    del writer
    right = {name: values[:100] for name, values in formats.columns("prophesee/right/").items()}
    for path in (tmp_path / "two.aedat4", formats.hdf5(tmp_path, formats.columns("prophesee/left/") | right)):
        with pytest.raises(EvinterpError, match="--camera.*left.*right"):
            open_events(path)
        assert open_events(path, "RIGHT").facts.count == 100


def test_unknown_layouts_and_codecs_are_named(tmp_path):
    with pytest.raises(EvinterpError, match="images, voxels; use the data set's raw edition"):
        open_events(formats.hdf5(tmp_path, {"voxels": [1], "images": [2]}))
    with h5py.File(tmp_path / "odd.h5", "w") as file:
        kind = [(name, "i4") for name in "xypt"]
        events = file.create_dataset("CD/events", (4,), kind, chunks=(4,), compression=40000, allow_unknown_filter=True)
        events.id.write_direct_chunk((0,), bytes(20))
    with pytest.raises(EvinterpError, match="codec 40000; save it again"):
        open_events(tmp_path / "odd.h5")


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "events.npz", t=np.array([{}]), x=[1], y=[1], p=[1])
    with pytest.raises(EvinterpError, match="allow_pickle"):
        open_events(tmp_path / "events.npz")


@pytest.mark.parametrize("seed", range(5))
def test_disorder_wraps_and_strays_are_repaired_and_reported(seed, tmp_path):
    random = np.random.default_rng(seed)
    true = T + 2**32 - int(random.choice(T)) + random.integers(-40, 40, len(T))
    x = np.where(np.arange(len(T)) == 77, 5000, X)
    events, cut = Events(true % 2**32, x, Y, P > 0), int(random.integers(100, len(T) - 100))
    stream = stream_of(tmp_path, lambda: events[:cut], lambda: events[cut:])
    np.testing.assert_array_equal(np.sort(everything(stream).t), np.sort(np.delete(true, 77)))
    assert all((np.diff(block.t) >= 0).all() for block in stream.between(0, 2**62))
    assert all(words in " ".join(stream.notes) for words in ("out of order", "dropped 1 events outside", "clock wrap"))


def test_a_clock_reset_is_refused(tmp_path):
    with pytest.raises(EvinterpError, match="jumps back"):
        stream_of(tmp_path, Events(T + 10**7, X, Y, P > 0), Events(T, X, Y, P > 0))


def test_hot_pixels_and_gaps(tmp_path):
    hot = np.arange(len(T)) % 10 == 0
    stream = stream_of(tmp_path, Events(T + (T > 1_060_000) * 50_000, np.where(hot, 7, X), np.where(hot, 9, Y), P > 0))
    events = everything(stream)
    assert stream.facts.hot_count == 1 and not ((events.x == 7) & (events.y == 9)).any()
    assert len(stream.facts.gaps_us) == 1
    assert (
        stream.covers(1_010_000, 1_050_000) and not stream.covers(1_050_000, 1_090_000) and not stream.covers(0, 1000)
    )


@pytest.mark.parametrize("burst, jitter, side", [(1, 0, 1), (2, 0, 1), (5, 0.4, 1), (12, 0.4, 1), (1, 0.4, 2)])
def test_a_small_blinking_light_is_not_a_hot_pixel(burst, jitter, side, tmp_path):
    random = np.random.default_rng(burst)
    edges = T[0] + 1200 * (np.arange(96) + random.uniform(-jitter, jitter, 96))
    times, on = (edges[:, None] + np.arange(burst)).astype(int).ravel(), np.repeat(np.arange(96) % 2 == 0, burst)
    pixels = [(times, 20 + x, 30 + y, on) for x, y in np.ndindex(side, side)]
    noise = np.sort(random.integers(T[0], T[-1], 300))
    pixels += [(noise, 50, 9, True), (noise, 60, 9, np.arange(300) % 2 == 0), (noise, 70, 9, random.random(300) < 0.5)]
    events = Events.join([Events(T, X, Y, P > 0), *(Events(*np.broadcast_arrays(*pixel)) for pixel in pixels)])
    events = events[np.argsort(events.t, kind="stable")]
    stream = stream_of(tmp_path, *(events[first : first + 1000] for first in range(0, len(events), 1000)))
    assert np.argwhere(stream.facts.hot).tolist() == [[9, 50], [9, 60], [9, 70]]
    kept = everything(stream)
    assert np.count_nonzero((kept.x == 20) & (kept.y == 30)) >= len(times)


def test_a_full_temporary_disk_is_not_blamed_on_the_input(tmp_path, monkeypatch):
    class Full(tempfile.SpooledTemporaryFile):
        def write(self, data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(tempfile, "TemporaryFile", Full)
    with pytest.raises(EvinterpError, match="working copy of events.raw .No space left.*TMPDIR"):
        open_events(formats.evt3(tmp_path))


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("take.evt", bytes(range(256)) * 9, "neither events in a known format nor a video"),
        ("take.csv", b"a,b\n1,2\n", "neither events in a known format nor a video"),
        ("take.mp4", bytes(range(256)) * 9, "not a readable video"),
        ("take.aedat", b"#!AER-DAT1.0\r\n" + bytes(60), "not of version 2, 3 or 4"),
        ("take.raw", b"% format EVT4;height=720;width=1280\n% end\n" + bytes(60), "EVT4"),
        ("take.mat", b"MATLAB 5.0 MAT-file" + bytes(200), "-v7.3"),
    ],
)
def test_unknown_files_are_named_as_such(name, content, cause, tmp_path, refusal):
    (tmp_path / name).write_bytes(content)
    assert cause in refusal("info", name) and cause in refusal("slowmo", "--frames", name)


@pytest.mark.parametrize("name", ["evt2", "evt2.1", "evt3", "dat", "v2e-aedat2", "aedat3.1", "csv", "npy", "bag"])
def test_memory_does_not_grow_with_the_file(name, tmp_path, monkeypatch):
    for module in ("aedat2", "aedat3", "columns", "prophesee", "rosbag"):
        monkeypatch.setattr(f"evinterp.events.{module}.CHUNK_EVENTS", 2000)
    monkeypatch.setattr("evinterp.events.evt.BLOCK_BYTES", 2**14)
    monkeypatch.setattr("evinterp.tables._BLOCK_CHARACTERS", 2**15)
    monkeypatch.setattr(formats, "FRAME_TIMES", FRAME_TIMES[:0])
    writers = formats.ALL | {
        "npy": lambda folder: formats.npy(folder, np.stack([getattr(formats, column) for column in "TXYP"], 1)),
        "aedat3.1": lambda folder: formats.aedat3(folder, images=()),
        "bag": lambda folder: formats.bag(folder, "db3", "mono"),
    }
    peaks = []
    for repeats in (2, 20):
        count, random = repeats * len(T), np.random.default_rng(0)
        monkeypatch.setattr(formats, "T", T[0] + 20 * np.arange(count))
        for column, limit in zip("XYP", (WIDTH, HEIGHT, 2), strict=True):
            monkeypatch.setattr(formats, column, random.integers(limit, size=count))
        (folder := tmp_path / str(repeats)).mkdir()
        path = writers[name](folder)
        tracemalloc.start()
        assert open_events(path).facts.count == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 5 * 18 * len(T)  # an event takes 13 bytes


def test_header_limits(tmp_path):
    with pytest.raises(EvinterpError, match="8192"):
        stream_of(tmp_path, Events(T, X, Y, P > 0), size=(60_000, 60_000))
    for count, written in ((10**13, 0), (10**10, 1000)):
        with h5py.File(tmp_path / f"{count}.h5", "w") as file:
            for name in "txyp":
                file.create_dataset(name, (count,), "i8", chunks=(1000,))[:written] = 1
        with pytest.raises(EvinterpError, match=f"claims {count:,} rows"):
            open_events(tmp_path / f"{count}.h5")


@pytest.mark.parametrize("unit", ["ms", np.bytes_(b"ms"), np.array([b"ms"]), "Milliseconds", "minutes"])
def test_a_stated_hdf5_unit_is_used_or_refused(unit, tmp_path):
    path = formats.hdf5(tmp_path, formats.columns("", T // 1000))
    with h5py.File(path, "a") as file:
        file["t"].attrs["units"] = unit
    if isinstance(unit, str) and unit == "minutes":
        with pytest.raises(EvinterpError, match="unit 'minutes'"):
            open_events(path)
    else:
        np.testing.assert_array_equal(everything(open_events(path)).t, T // 1000 * 1000)


def test_polarities_without_an_off_value_are_refused(tmp_path):
    with pytest.raises(EvinterpError, match="events.h5: its polarities include 2"):
        open_events(formats.hdf5(tmp_path, formats.columns("") | {"p": P + 1}))


def test_a_resolution_stated_width_first_loses_no_events(tmp_path):
    path = formats.hdf5(tmp_path, formats.columns("events/"))
    with h5py.File(path, "a") as file:
        file.attrs["sensor_resolution"] = WIDTH, HEIGHT
    facts = open_events(path).facts
    assert (facts.size, facts.count) == ((HEIGHT, WIDTH), len(T))
