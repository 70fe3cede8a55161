"""Arrays are taken wherever files are."""

import numpy as np
import pytest

import evinterp
from evinterp.errors import EvinterpError
from evinterp.events import open_events
from evinterp.media import Events
from tests.pans import moments, scene

IMAGES = np.array([scene(0), scene(4), scene(8)])
COLUMNS = {"t": np.arange(900) * 100, "x": np.arange(900) % 64, "y": np.arange(900) % 47, "p": np.arange(900) % 2}


@pytest.mark.parametrize("draw, options", [(evinterp.slowmo_frames, {}), (evinterp.deblur_frames, {"exposure": 0.1})])
def test_arrays_give_what_their_file_gives(draw, options, ball):
    stream = open_events(ball)
    frames, events = stream.source.frames, Events.join(list(stream.between(0, 2**62)))
    if draw is evinterp.slowmo_frames:
        given = list(frames.read(0, 4)), vars(events)
    else:
        given = np.array(list(frames.read(0, 4))), np.rec.fromarrays(list(vars(events).values()), names="t,x,y,p")
    ours = draw(*given, timestamps=frames.times_us / 1e6, align=False, at=[0.05], **options)
    assert ours.times == pytest.approx([0.05]) and ours.event_times_us.tolist() == [frames.times_us[0] + 50_000]
    np.testing.assert_array_equal(list(ours), list(draw(ball, at=[0.05], **options)))


@pytest.mark.parametrize("images", [IMAGES[..., 0], IMAGES.astype(np.uint16) * 257, np.insert(IMAGES, 3, 255, 3)])
def test_layouts_pass_through(images):
    np.testing.assert_array_equal(
        list(evinterp.slowmo_frames(images, factor=1)), images.reshape(3, 48, 64, -1)[..., :3]
    )


def test_timestamps_are_the_clock_of_arrays():
    frames = evinterp.slowmo_frames(IMAGES, timestamps=[7.0, 7.5, 8.0], start=0.5, at=[0.25, 0.75])
    assert frames.times == pytest.approx([0.75]) and moments(frames) == [6]


def test_nanosecond_dates_stay_exact():
    origin = 1_700_000_000_123_456_000
    events = COLUMNS | {"t": origin + 1000 * COLUMNS["t"]}
    frames = evinterp.slowmo_frames(
        IMAGES, events, timestamps=origin + np.arange(3) * 40_001_000, align=False, factor=1
    )
    assert (frames.event_times_us - origin // 1000).tolist() == [0, 40_001, 80_002]


def test_arrays_are_written_and_scored():
    assert evinterp.slowmo(IMAGES, factor=1).output.name == "frames-slowmo.mp4"
    assert evinterp.evaluate(IMAGES).scores["without events"]["psnr"] > 30


@pytest.mark.parametrize(
    "given, cause",
    [
        ({"frames": IMAGES[:0]}, "no first image"),
        ({"frames": IMAGES[0]}, r"shape \(64, 3\)"),
        ({"frames": IMAGES.transpose(0, 3, 1, 2)}, "shape"),
        ({"frames": IMAGES / 255}, "uint8"),
        ({"frames": [IMAGES[0], IMAGES[1, 1:]]}, "frame 1 differs"),
        ({"frames": [IMAGES[0], IMAGES[1] / 2]}, "frame 1 is float64"),
        ({"frames": None, "events": COLUMNS}, "no frames"),
        ({"events": {"t": [1], "x": [1]}}, "t, x, y and p"),
        ({"events": COLUMNS | {"x": [1, 2]}}, "one length"),
        ({"timestamps": [0, 1]}, "2 times for the 3 frames"),
        ({"timestamps": [0, 2, 1]}, "not later"),
        ({"timestamps": [0, 1, np.nan]}, "finite"),
        ({"at": []}, "no times"),
        ({"at": [0.02, 0.01]}, "in order"),
    ],
)
def test_refusals(given, cause):
    with pytest.raises(EvinterpError, match=cause):
        list(evinterp.slowmo_frames(**{"frames": IMAGES} | given))
