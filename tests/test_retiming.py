"""Speeds, ramps and listed times, and the times that results state."""

import csv
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import evinterp
from evinterp.errors import EvinterpError
from evinterp.retiming import parse_speed
from evinterp.timeline import Positions, parse_time
from evinterp.video.reader import open_frames
from tests.conftest import read_video
from tests.pans import moments, scene
from tests.rigs import write_video
from tests.test_sound import beep_times, heard, with_beeps

COMMANDS = pytest.mark.parametrize("command", [["slowmo", "--frames"], ["deblur", "--shutter", 0]], ids=lambda c: c[0])


@pytest.fixture
def pan():
    """Frame k shows moment 4k."""
    return write_video(Path("pan.mkv"), map(scene, range(0, 20, 4)), 25, "ffv1")


def saved_times(name="t.csv"):
    with open(name) as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("seed", range(10))
def test_clock_times(seed):
    hours, minutes, hundredths = np.random.default_rng(seed).integers([30, 60, 6000]).tolist()
    seconds = hundredths / 100
    for text in f"{hours}:{minutes:02}:{seconds:05.2f}", f"{60 * hours + minutes}:{seconds}":
        assert parse_time("--end", text) == pytest.approx(3600 * hours + 60 * minutes + seconds)


@pytest.mark.parametrize(
    "text", ["", "1:60", "1:61:00", "1:", ":5", "1.5:00", "1:2:3:4", "-1", "nan", "inf", "9" * 400]
)
def test_bad_times(text):
    with pytest.raises(EvinterpError, match="1:02.5"):
        parse_time("--end", text)


@pytest.mark.parametrize("seed", range(10))
def test_a_ramp_has_the_speed_asked_for_at_every_input_time(seed):
    random = np.random.default_rng(seed)
    times, speeds = np.cumsum(random.uniform(0.1, 40, 4)).round(2), (10 ** random.uniform(-2, 1, 4)).round(3)
    ramp = parse_speed(",".join(f"{int(t // 60)}:{t % 60:.2f}:{s}" for t, s in zip(times, speeds, strict=True)))
    for time in random.uniform(-1, times[-1] + 5, 30):
        played = ramp.output_time(time)
        assert ramp.input_time(played) == pytest.approx(time)
        speed = (ramp.input_time(played + 1e-6) - ramp.input_time(played - 1e-6)) / 2e-6
        assert speed == pytest.approx(np.interp(time, times, speeds), rel=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_runs_end_exactly_at_long_steps(seed):
    values = np.cumsum(np.random.default_rng(seed).exponential(4, 60))
    runs = list(Positions(values.__getitem__, range(60), 0).runs(range(3, 57), 8))
    ends = [3, *(index for index in range(4, 57) if values[index] - values[index - 1] > 8), 57]
    assert runs == [range(*pair) for pair in pairwise(ends)]


@COMMANDS
@pytest.mark.parametrize("fps, shown", [(20, [0, 5, 10, 15]), (50, [0, 2, 4, 6, 8, 10, 12, 14, 16])])
def test_a_rate_is_converted_at_the_same_speed(command, fps, shown, pan, run):
    assert "Speed: 1x" in run(*command, pan, "--speed", 1, "--fps", fps, "-o", "a.avi", "--save-times", "t.csv")
    images = read_video(Path("a.avi"))
    assert len(images) == fps // 5 and moments(images)[: len(shown)] == shown
    assert [float(row["seconds"]) for row in saved_times()] == pytest.approx(np.arange(len(images)) / fps)
    assert {row["event_us"] for row in saved_times()} == {""}


@COMMANDS
def test_a_ramp_shows_the_times_that_it_states_and_they_can_be_drawn_again(command, pan, run):
    run(*command, pan, "--speed", "0:00.04:1,0.08:0.5", "-o", "a/", "--save-times", "t.csv")
    times, images = np.array([float(row["seconds"]) for row in saved_times()]), read_video(Path("a"))
    assert np.diff(times)[[0, -1]] == pytest.approx([0.04, 0.02]) and 0.18 <= times[-1] < 0.2
    assert moments(images[:-2]) == pytest.approx(times[:-2] * 100, abs=1)
    run(*command, pan, "--at", "t.csv", "-o", "b/")
    assert np.abs(np.subtract(read_video(Path("b")), images, dtype=int)).mean() < 0.05


def test_ranges_of_a_ramp_join(pan):
    whole, *parts = (
        evinterp.slowmo_frames(pan, speed=[(0, 1), (0.1, 0.3)], **span).times
        for span in ({}, {"end": "0:00.08"}, {"start": "0:00.08"})
    )
    np.testing.assert_array_equal(np.concatenate(parts), whole)


@pytest.mark.parametrize("text", ["0.01\n0.08\n1.13\n", "0.01\n0:00.08 # here\n0:1.13", "t_ms\n10\n80\n1130"])
def test_listed_times(text):
    Path("at.txt").write_text(text)
    frames = evinterp.slowmo_frames(write_video("long.mkv", map(scene, range(0, 120, 4)), 25, "ffv1"), at="at.txt")
    assert frames.times == pytest.approx([0.01, 0.08, 1.13]) and frames.event_times_us is None
    assert moments(frames) == [1, 8, 113]


def test_times_are_on_both_clocks(ball):
    summary = evinterp.deblur(ball, output="a/", start=0.04, end=0.1, save_times="t.csv")
    stamps = evinterp.info(ball)["frames"]["start_us"] + np.array([40_000, 80_000])
    assert summary.times == pytest.approx([0.04, 0.08]) and summary.event_times_us.tolist() == stamps.tolist()
    assert [(int(row["frame"]), int(row["event_us"])) for row in saved_times()] == list(enumerate(stamps))


def test_sound_follows_a_ramp():
    clip = with_beeps("a.mp4", 25, [0.2, 0.8], "aac")
    summary = evinterp.slowmo(clip, speed="0.3:1,0.5:0.5", fps=5)
    assert summary.fps == Fraction(5) and 0.5 < summary.speed < 1
    expected = [0.2, 0.3 + 0.4 * np.log(2) + 0.6]
    assert beep_times(heard(open_frames(summary.output), seconds=1.4)) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    "options, cause",
    [
        ("--speed 1 --factor 2", "only one"),
        ("--speed 1 --at at.txt", "only one"),
        ("--speed 0", "0.001 to 1000"),
        ("--speed 0:1,1:0", "0.001 to 1000"),
        ("--speed 1:1,0.5:2", "in order"),
        ("--speed 0:1,2", "a time and a speed"),
        ("--speed 0.001 --fps 50", "over 1000 frames"),
        ("--at at.txt", "5 s is outside"),
        ("--at pan.mkv", "pan.mkv"),
        ("--at none.txt", "no such file"),
        ("--start 1:75", "1:02.5"),
        ("--save-times at.txt", "another --save-times"),
        ("--save-times at.txt --at at.txt --overwrite", "replace the input"),
        ("--save-times a.mp4 -o a.mp4", "both"),
    ],
)
@COMMANDS
def test_refusals(command, options, cause, pan, refusal):
    Path("at.txt").write_text("0.1\n5\n")
    assert cause in refusal(*command, pan, *options.split())


def test_help_is_grouped(run):
    text = run("slowmo", "--help")
    assert text.index("Time:") < text.index("--speed") < text.index("Output:") < text.index("--codec")
