"""Flicker that the frames do not show stays out of the result; the scene's own changes stay in."""

from dataclasses import replace

import numpy as np
import pytest

import evinterp
from evinterp.api.comparing import EventSums
from evinterp.events.flicker import find_flicker
from evinterp.events.source import Source
from evinterp.events.stream import EventStream
from evinterp.media import Events
from evinterp.recording.inputs import Inputs
from evinterp.recording.opening import open_recording
from evinterp.recording.steady_events import SteadyEvents
from tests.conftest import psnr
from tests.lights import CLEAN, PERIOD_US, ROUGH, SIZE, as_bytes, film, lamp, mains, pan, vibration, wall
from tests.test_stages import assert_ranges_join

ONE_SIDE = np.linspace(-0.3, 1.5, SIZE[1]).clip(0, 1)[:, None]


def score(path, scene, make=evinterp.slowmo_frames, factor=3):
    frames = list(make(path, factor=factor, grain=False))
    new = [index for index in range(3 * factor) if index % factor]
    return psnr([frames[index] for index in new], [as_bytes(scene(index / factor)) for index in new])


def events_of(path):
    recording = open_recording(Inputs(path))
    return recording.events, recording.frames


@pytest.mark.parametrize(
    "light, exposure, speed, sensor",
    [
        (mains(4), 0.25, 2, CLEAN),
        (mains(2.4, 0.45), 1 / 2.4, 8, CLEAN),
        (mains(4, 0.4), 0.25, 2, ROUGH),
        (mains(2, 0.35 * ONE_SIDE), 0.5, 2, CLEAN),
        (lambda time: 1 + 0.3 * np.sign(np.sin(8 * np.pi * time + 0.1)), 0.25, 2, CLEAN),
    ],
    ids=["mains", "deep and fast", "rough sensor", "on one side", "pulsed"],
)
def test_slow_motion_is_nearly_as_good_as_in_steady_light(light, exposure, speed, sensor):
    steady = score(film(pan(speed), exposure=exposure, sensor=sensor), pan(speed))
    assert score(film(pan(speed), light, exposure, sensor=sensor), pan(speed)) > steady - 3


@pytest.mark.parametrize("cycles, exposure", [(4, 0.5), (2.5, 0.8)])
def test_deblurring_is_nearly_as_good_as_in_steady_light(cycles, exposure):
    steady, flickering = (
        score(film(pan(6), mains(cycles, depth), exposure), pan(6), evinterp.deblur_frames, 5) for depth in (0, 0.35)
    )
    assert flickering > steady - 3


@pytest.mark.parametrize("depth", [0.12, 0.15, 0.3])
def test_a_still_scene_stays_still(depth):
    assert score(film(pan(0), mains(4, depth), 0.25), pan(0)) > 50


def test_a_small_lamp_blinks_under_flicker():
    frames = list(evinterp.slowmo_frames(film(lamp, mains(4), 0.25), factor=3, grain=False))
    assert frames[4][30:34, 38:42].mean() > 120 and psnr([frames[4][:20]], [as_bytes(wall())[:20]]) > 38


def test_a_fade_goes_on_under_flicker():
    def fade(time):
        return wall(2 * time) * (1 - 0.15 * time)

    steady, flickering = (score(film(fade, mains(4, depth), 0.25), fade) for depth in (0, 0.3))
    assert flickering > steady - 1


@pytest.mark.parametrize(
    "scene, light",
    [
        (lambda time: lamp(4 * time), mains(0, 0)),
        (lambda time: vibration(2.3 * time), mains(0, 0)),
        (pan(2), lambda time: 1 - 0.2 * time),
        (pan(2), lambda time: 1 + 0.8 * (0.7 < time < 1.3)),
        (pan(2), lambda time: 1 + 0.8 * (1.4 < time < 1.6)),
        (pan(2), mains(0.3)),
    ],
    ids=["lamp", "vibration", "fade", "flash", "flash between frames", "slow pulse"],
)
def test_other_changes_keep_their_events(scene, light):
    stream, _ = events_of(film(scene, light, frames=6, steps=24))
    assert find_flicker(stream, *stream.facts.span_us, PERIOD_US).flicker is None


def test_flicker_that_a_fast_camera_shows_is_kept():
    stream, _ = events_of(film(pan(0), mains(4)))
    flicker = find_flicker(stream, *stream.facts.span_us, PERIOD_US).flicker
    assert flicker.cycle_us == pytest.approx(PERIOD_US / 4, rel=0.005)
    assert find_flicker(stream, *stream.facts.span_us, PERIOD_US / 10).flicker is None


@pytest.mark.parametrize("scale", [1, 1.3])
def test_removal_does_not_depend_on_the_blocks_or_the_coordinates(scale):
    stream, frames = events_of(film(pan(0), mains(4), 0.25))
    times = frames.times_us
    events = Events.join(list(stream.between(*stream.facts.span_us)))
    events = replace(events, x=events.x * np.float32(scale), y=events.y * np.float32(scale))
    left = []
    for size in len(events), 1000:
        chunks = [events[first : first + size] for first in range(0, len(events), size)]
        steady = SteadyEvents(EventStream(Source(stream.path, "test", chunks)), frames)
        left.append(sum(map(len, steady.between(*times[1:3]))))
    assert left[0] == left[1] < 0.03 * sum(map(len, stream.between(*times[1:3])))


def test_pictures_of_the_events_show_the_flicker():
    recording = open_recording(Inputs(film(pan(0), mains(4), 0.25)))
    peak_us = recording.frames.times_us[1] + PERIOD_US / 44
    assert EventSums(recording).between(peak_us, peak_us + PERIOD_US / 8).mean() < -1


def test_ranges_join_as_a_light_is_switched_on():
    path = film(pan(1), lambda time: mains(2)(time) if time > 6 else 1, 0.5, frames=14, steps=16)
    assert_ranges_join(evinterp.slowmo_frames, [0.2, 0.4], frames=path, factor=2)
