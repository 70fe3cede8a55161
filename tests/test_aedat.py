from datetime import timedelta

import dv_processing as dv
import numpy as np
import pytest

from evinterp import EvinterpError
from evinterp.events import open_events
from evinterp.recording.inputs import Inputs
from evinterp.recording.opening import open_recording
from tests import formats
from tests.formats import FRAME_TIMES, HEIGHT, IMAGES, WIDTH, P, T, X, Y
from tests.test_event_readers import everything

WINDOWS = [np.ascontiguousarray(image[:100, :120]) for image in IMAGES]


def aedat4(folder, images, position=(0, 0), source=dv.FrameSource.SENSOR, step=0):
    writer = dv.io.MonoCameraWriter(str(folder / "a.aedat4"), dv.io.MonoCameraWriter.DAVISConfig("a", (WIDTH, HEIGHT)))
    writer.writeEvents(formats.store())
    for index, (time, image) in enumerate(zip(FRAME_TIMES.tolist(), images, strict=True)):
        frame = dv.Frame(time - 1000, 0, position[0] + index * step, position[1], image, source)
        frame.exposure = timedelta(microseconds=2000)
        writer.writeFrame(frame)
    return folder / "a.aedat4"


@pytest.mark.parametrize("position", [(0, 0), (40, 25)])
@pytest.mark.parametrize("write", [aedat4, formats.aedat2, formats.aedat3, formats.WITH_FRAMES["aedat3.0"]])
def test_frames_from_a_window_of_the_sensor_keep_their_place(write, position, tmp_path):
    recording = open_recording(Inputs(write(tmp_path, images=WINDOWS, position=position)))
    np.testing.assert_array_equal(recording.geometry.matrix @ [7, 9, 1], [7 + position[0], 9 + position[1], 1])
    np.testing.assert_array_equal(recording.frames.times_us, FRAME_TIMES)
    assert recording.frames.size == (100, 120) and recording.events.facts.size == (HEIGHT, WIDTH)


@pytest.mark.parametrize(
    "options, cause",
    [({"source": dv.FrameSource.VISUALIZATION}, "drawn from its events"), ({"step": 3}, "move about the sensor")],
)
def test_frames_that_cannot_stand_for_the_camera_are_left_out(options, cause, tmp_path):
    path = aedat4(tmp_path, WINDOWS, **options)
    assert open_events(path).facts.count == len(T)
    with pytest.raises(EvinterpError, match=cause):
        open_recording(Inputs(path))


def test_aedat2_triggers_and_frames_follow_the_clock_through_its_wrap(tmp_path, monkeypatch):
    monkeypatch.setattr("evinterp.events.aedat2.CHUNK_EVENTS", 5000)
    later, imu = 2**32 - 1_030_000, (1 << 31 | 3 << 10, 1_020_000)
    edges = [(1 << 10 | 3, 1_060_000), (1 << 10 | 2, 1_061_000)]
    stream = open_events(formats.aedat2(tmp_path, images=WINDOWS, more=[imu, *edges], later=later))
    np.testing.assert_array_equal(everything(stream).t, T + later)
    np.testing.assert_array_equal(stream.source.frames.times_us, FRAME_TIMES + later)
    np.testing.assert_array_equal(next(stream.source.frames.read(2, 3))[..., 0] >> 8, WINDOWS[2])
    assert stream.source.triggers.channels == {0: [1_060_000 + later]}


def test_aedat2_that_starts_and_ends_within_frames(tmp_path):
    path = formats.aedat2(tmp_path, images=WINDOWS)
    header, _, data = path.read_bytes().partition(b"346B\r\n")
    path.write_bytes(header + b"346B\r\n" + data[8 * 3000 : -8 * 5000 + 3])
    assert open_events(path).source.frames.times_us.tolist() == [FRAME_TIMES[1]]


def test_aedat2_with_a_rolling_shutter(tmp_path):
    x, y = np.indices((120, 100)).reshape(2, -1)
    places, level = 1 << 31 | HEIGHT - 1 - y << 22 | x << 12, 1023 - 4 * WINDOWS[0][y, x].astype(int)
    more = np.stack([[places | 1023, 1_020_000 + 50 * x], [places | 1 << 10 | level, 1_022_000 + 50 * x]]).swapaxes(
        1, 2
    )
    frames = open_events(formats.aedat2(tmp_path, images=(), more=more)).source.frames
    assert (frames.times_us.tolist(), frames.exposures_us.tolist()) == ([1_021_000 + 25 * 119], [2000])
    np.testing.assert_array_equal(next(frames.read(0, 1))[..., 0] >> 8, WINDOWS[0])


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("chip", ["DVS128", "DVS640"])
def test_aedat2_from_chips_without_frames(chip, named, tmp_path):
    x, y = X % 128, Y % 128
    addresses = 127 - y << 8 | 127 - x << 1 | 1 - P if chip == "DVS128" else 479 - y << 11 | 639 - x << 1 | P
    header = "#!AER-DAT2.0\r\n" + f"# AEChip: ch.unizh.ini.jaer.chip.retina.{chip}\r\n" * named
    events = everything(open_events(formats.raw(tmp_path, header, np.stack([addresses, T], 1).astype(">u4"))))
    np.testing.assert_array_equal([events.t, events.x, events.y, events.p], [T, x, y, P])


def test_aedat2_whose_first_event_looks_like_a_comment(tmp_path):
    records = np.array([[ord("#") << 24 | 5 << 12, ord("\n")], [1 << 22, 20]], ">u4")
    assert open_events(formats.raw(tmp_path, "#!AER-DAT2.0\r\n# AEChip: DAVIS240C\r\n", records)).facts.count == 2


def test_aedat3_colour_triggers_and_a_cut(tmp_path):
    images = [np.dstack([image, image // 2, image // 3]) for image in WINDOWS]
    path = formats.aedat3(tmp_path, images=images, specials=[(2, 100), (3, 150), (6, 200), (14, 250), (2, 300)])
    source = open_events(path).source
    np.testing.assert_array_equal(next(source.frames.read(1, 2)) >> 8, images[1])
    assert source.triggers.channels == {0: [100, 300], 1: [200]}
    path.write_bytes(path.read_bytes()[:20_000])
    stream = open_events(path)
    np.testing.assert_array_equal(everything(stream).t, T[:2000])
    assert "cut off" in stream.notes[0]
