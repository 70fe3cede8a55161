"""Comparisons, regions, `view` and the plot of the event rate."""

from pathlib import Path

import cv2
import numpy as np
import pytest

import evinterp
from evinterp.api import rate_plot
from evinterp.api.demo import SIZE
from evinterp.api.pictures import BRIGHTER, DARKER
from evinterp.events import open_events
from tests import formats
from tests.conftest import psnr, read_video

COMMANDS = pytest.mark.parametrize("command", ["slowmo", "deblur"])
BALL = "96x96+16+80"


def panels(image, count):
    return [panel[22:, :-2] for panel in np.hsplit(image, count)]


@COMMANDS
def test_a_comparison_has_the_input_the_events_and_the_result(command, ball, run):
    job = command, ball, "--crop", BALL, "--factor", 2, "--end", 0.01
    run(*job, "-o", "plain/")
    run(*job, "--compare", "-o", "three/")
    assert "frames only" in run(*job, "--compare", "--no-events", "-o", "two/")
    given, events, result = panels(read_video(Path("three"))[1], 3)
    first = next(open_events(ball).source.frames.read(0, 1))[80:176, 16:112]
    np.testing.assert_array_equal(given, first)
    np.testing.assert_array_equal(result, read_video(Path("plain"))[1])
    rows, columns = np.nonzero(events.max(2) > 200)
    assert (columns.mean() + 16, rows.mean() + 80) == pytest.approx(
        (51, 124), abs=3
    )  # the ball, either side of a bounce
    given, without = panels(read_video(Path("two"))[1], 2)
    assert np.array_equal(given, first) and psnr([without], [result]) < 25


def test_no_events_does_not_read_them(clip, run):
    Path("e.raw").write_text("damaged")
    assert "frames only" in run("slowmo", clip, "--events", "e.raw", "--offset", 1, "--no-events", "--factor", 1)


def test_events_follow_a_crop_and_a_scale(ball):
    (whole,), (part,), (blind,) = (
        evinterp.slowmo_frames(ball, at=[0.02], **options)
        for options in ({}, {"crop": BALL, "scale": 0.5}, {"crop": BALL, "scale": "1/2", "use_events": False})
    )
    wanted = cv2.resize(whole[80:176, 16:112], (48, 48), interpolation=cv2.INTER_AREA)
    assert psnr([part], [wanted]) > psnr([blind], [wanted]) + 8


def test_scaling_keeps_hidden_colour_hidden():
    image = np.full((8, 8, 4), (255, 0, 0, 0), np.uint8)
    image[:, ::2] = 0, 200, 0, 255
    (small,) = evinterp.slowmo_frames([image], factor=1, scale=0.5)
    assert small.shape == (4, 4, 4) and (small == (0, 200, 0, 128)).all()


def test_view_draws_events_over_frames(ball, run):
    assert "Wrote 2 frames" in run("view", ball, "--speed", 1, "--fps", 50, "--end", 0.04, "-o", "view/")
    image = read_video(Path("view"))[0]
    assert image.shape == (*SIZE, 3) and (image == BRIGHTER).all(2).any() and (image == DARKER).all(2).any()
    assert np.median(np.ptp(image, axis=2)) == 0 and np.median(image) > 20


@pytest.fixture
def bursts():
    """Events at x = 10 and up for the first 40 ms, none until 60 ms, and half as many at x = 40 and up after it."""
    t = np.concatenate([np.arange(0, 40_000, 5), np.arange(60_000, 100_000, 10)])
    count = np.arange(len(t))
    np.savez("e.npz", t=t, x=np.where(t < 50_000, 10, 40) + count % 8, y=count // 8 % 48, p=t < 50_000)
    return "e.npz"


def test_view_needs_no_frames_and_slows_a_short_recording(bursts):
    result = evinterp.view(bursts, "view/", fps=10)
    first, *_, last = images = read_video(result.output)
    assert len(images) == 30 and result.speed == pytest.approx(1 / 30, rel=0.01) and not images[15].any()
    assert first[:, 10:18, 0].all() and not first[:, 18:].any() and last[:, 40:, 2].any() and not last[:, :40].any()


def test_the_plot_shows_the_rate_the_gaps_and_the_exposures(bursts, tmp_path, run):
    def chart(file):
        run("info", file, "--plot", "rate.png", "--overwrite")
        return cv2.imread("rate.png")[rate_plot.MARGIN : -rate_plot.MARGIN, rate_plot.MARGIN : -rate_plot.MARGIN, ::-1]

    drawn = chart(bursts)
    heights, gaps = (drawn == DARKER).all(2).sum(0), (drawn == rate_plot.GAP).all(2).any(0)
    assert [np.median(heights[at : at + 50]) for at in (100, 450, 800)] == pytest.approx([300, 0, 150], abs=20)
    assert np.flatnonzero(gaps)[[0, -1]] == pytest.approx([400, 600], abs=2)
    exposed = (chart(formats.hqf(tmp_path, exposures=True)) == rate_plot.EXPOSURE).all(2).any(0)
    assert np.count_nonzero(np.diff(np.int8(exposed), prepend=0) == 1) == len(formats.IMAGES)


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("slowmo CLIP --crop 10x10", "640x360+100+50"),
        ("deblur CLIP --crop 64x64+40+0", "outside the 96x64 frames"),
        ("deblur CLIP --scale 0", "0.01 to 4"),
        ("view CLIP", "not an event recording"),
        ("view e.npz --start 1", "no events between"),
        ("view e.npz --speed 0", "--speed"),
        ("info CLIP --plot a.png", "no events to plot"),
        ("info e.npz --plot a.pdf", ".png"),
        ("info e.npz --plot taken.png", "--overwrite"),
    ],
)
def test_refusals(arguments, cause, clip, bursts, refusal):
    Path("taken.png").write_text("mine")
    assert cause in refusal(*(clip if word == "CLIP" else word for word in arguments.split()))
