import cv2
import numpy as np
import pytest

from evinterp import EvinterpError
from evinterp.events import open_events
from evinterp.recording.inputs import Inputs
from evinterp.recording.opening import open_recording
from evinterp.recording.takes import takes_in
from tests import formats
from tests.bags import SENSOR_START_US, Bag
from tests.formats import FRAME_TIMES, HEIGHT, IMAGES, WIDTH, P, T, X, Y
from tests.test_event_readers import everything

EVENTS, SIZE = (T[:600], X[:600], Y[:600], P[:600]), (HEIGHT, WIDTH)
RGB = np.full((8, 6, 3), (200, 100, 50), np.uint8)


@pytest.mark.parametrize(
    "encoding, stored, expected",
    [
        ("rgb8", RGB, RGB),
        ("bgra8", np.dstack([RGB[..., ::-1], RGB[..., 0]]), RGB),
        ("mono16", (RGB[..., 0] * np.uint16(250)).astype(">u2"), RGB[..., :1] * np.uint16(250)),
        ("bayer_rggb8", np.tile(np.uint8([[200, 100], [100, 50]]), (4, 3)), RGB),
        ("bayer_grbg8", np.tile(np.uint8([[100, 200], [50, 100]]), (4, 3)), RGB),
        ("yuv422", np.full((8, 6, 2), (128, 235), np.uint8), np.full((8, 6, 3), 255)),
        ("png", cv2.imencode(".png", RGB[..., ::-1])[1], RGB),
    ],
)
def test_image_encodings(encoding, stored, expected, tmp_path):
    with Bag(tmp_path, "mcap") as bag:
        if encoding == "png":
            bag.compressed_image("/cam/image_raw/compressed", 10**6, stored)
        else:
            bag.image("/cam/image_raw", 10**6, stored, encoding, padding=2)
    np.testing.assert_array_equal(next(open_recording(Inputs(bag.path)).frames.read(0, 1)), expected)


@pytest.mark.parametrize("storage", ["bag", "db3", "mcap"])
def test_frames_in_any_order_with_their_own_exposures(storage, tmp_path):
    with Bag(tmp_path, storage) as bag:
        bag.events("/dvs/events", "libcaer", EVENTS, SIZE)
        for index, time in enumerate(FRAME_TIMES.tolist()):
            bag.image("/dvs/image_raw", time, IMAGES[index])
            bag.number("/dvs/exposure", time + 50, 1000 + index)
            bag.image("/dvs_rendering", time, RGB, "bgr8")
            bag.image("/cam/image_raw", time, RGB, "rgb8")
    source = open_events(bag.path).source
    for index in (2, 0, 1, 1):
        np.testing.assert_array_equal(next(source.frames.read(index, 3))[..., 0], IMAGES[index])
    assert source.one_sensor and source.frames.exposures_us.tolist() == [1000, 1001, 1002]


def test_cameras_are_chosen_by_their_topics(tmp_path):
    with Bag(tmp_path, "bag") as bag:
        bag.events("/left/events", "evt3", EVENTS, SIZE)
        bag.events("/right/events", "evt3", [each[:100] for each in EVENTS], SIZE)
        bag.image("/left/image_raw", 10**6, RGB // 200 * 255, "bgr8")  # event_camera_renderer's
        bag.image("/depth/image", 10**6, np.zeros((8, 6), "f4"), "32FC1")
        bag.image("/cam0/image_raw", 10**6, RGB, "rgb8")
        bag.image("/cam1/image_raw", 10**6, RGB[:4], "rgb8")
    with pytest.raises(EvinterpError, match="--camera with one of /left/events, /right/events"):
        open_events(bag.path)
    with pytest.raises(EvinterpError, match=r"--camera must name one \(/cam0/image_raw, /cam1/image_raw\)"):
        open_recording(Inputs(bag.path, camera="left"))
    stream = open_events(bag.path, "right,cam1")
    assert (stream.facts.count, stream.source.frames.size, stream.source.one_sensor) == (100, (4, 6), False)


@pytest.mark.parametrize("encoding", ["evt3", "mono"])
def test_triggers_are_on_the_ros_clock(encoding, tmp_path):
    sensor_us = 1_100_000 - SENSOR_START_US
    with Bag(tmp_path, "mcap") as bag:
        bag.events("/cam/events", encoding, EVENTS, SIZE)
        if encoding == "evt3":
            words = np.array([8 << 12 | sensor_us >> 12, 6 << 12 | sensor_us & 4095, 0xA001, 0xA000], "<u2")
            bag.packet("/cam/events", "evt3", 1_103_000, SIZE, 0, words)
        else:
            bag.packet("/cam/trigger", "trigger", 1_103_000, SIZE, sensor_us, np.array([1 << 63, 5000], "<u8"))
    assert open_events(bag.path).source.triggers.channels == {0: [1_100_000]}


def test_a_libcaer_clock_that_overflows_within_a_packet(tmp_path):
    with Bag(tmp_path, "bag") as bag:
        bag.packet("/cam/events", "libcaer", 10**6, SIZE, 5, np.array([[1, 2**31 - 2], [1, 3]], "<u4"))
    assert everything(open_events(bag.path)).t.tolist() == [2**31 + 3, 2**31 + 8]


def test_train_collects_bags_and_aedat_files_from_a_folder(tmp_path):
    takes = [formats.aedat2(tmp_path, images=()).rename(tmp_path / "a.AEDAT")]
    takes += [formats.bag(tmp_path, storage, "mono") for storage in ("db3", "bag")]
    (tmp_path / "notes.txt").write_text("not a take")
    assert takes_in(tmp_path) == takes


def test_refusals_name_the_remedy(tmp_path):
    path = formats.bag(tmp_path, "bag", "mono")
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(EvinterpError, match="rosbag reindex"):
        open_events(path)
    with Bag(tmp_path, "db3") as bag:
        bag.number("/speed", 10**6, 1)
    with pytest.raises(EvinterpError, match=r"no events or images among its topics \(/speed\)"):
        open_events(bag.path)
