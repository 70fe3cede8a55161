"""The stage that has the reconciler revise the frames drawn around each exposure, against what was recorded of it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from evinterp.inference.exposures import Exposures
from evinterp.inference.frame import Frame
from evinterp.inference.groups import ExposureGroup, exposure_groups
from evinterp.inference.restore import MEMORY_RATIO
from evinterp.inference.runtime import Runtime
from evinterp.inference.tiles import tiled
from evinterp.models.deblurrer.reconciler import Draft, Reconciler
from evinterp.ops.response import Response
from evinterp.recording.tensors import to_tensor

_FRAMES_PER_TILE = 4  # with more frames than this, tiles shrink


def revise(
    frames: Iterable[Frame], step_us: float, exposures: Exposures, network: Reconciler, runtime: Runtime
) -> Iterator[Frame]:
    """`frames` are `step_us` apart."""
    pixels = MEMORY_RATIO * math.prod(exposures.recording.frames.size)
    work = partial(_revise, exposures, network, runtime)
    return chain.from_iterable(runtime.map(work, grouped(frames, step_us, exposures), pixels))


def grouped(frames: Iterable[Frame], step_us: float, exposures: Exposures) -> Iterator[ExposureGroup[Frame]]:
    recording, events = exposures.recording, exposures.events
    timeline = recording.timeline
    middles = (recording.frames.times_us - recording.frames.times_us[0]).astype(np.float64)[:, None]
    exposed = middles + exposures.lengths_us[:, None] * (-0.5, 0.5)
    # Events also speak for the frames between exposures, which would otherwise stand out as softer.
    spans = middles + timeline.period_us * np.array((-0.5, 0.5))
    for index, (start, end) in enumerate(spans + recording.frames.times_us[0]):
        if not (events and events.stream.covers(start, end, share=0.99)):
            spans[index] = exposed[index]
    timed = ((timeline.elapsed_us(frame.position), frame) for frame in frames)
    return exposure_groups(timed, step_us, exposed, spans, math.prod(recording.frames.size))


def _revise(exposures: Exposures, network: Reconciler, runtime: Runtime, group: ExposureGroup[Frame]) -> list[Frame]:
    draft = draft_of(group, exposures)
    if draft is None:
        return group.frames[group.own]
    for row, frame in enumerate(group.frames):  # so that nothing is held twice
        group.frames[row] = replace(frame, picture=frame.picture._replace(colour=draft.frames[row, None]), events=None)
    most_pixels = runtime.budget.tile * _FRAMES_PER_TILE // max(len(draft.frames), _FRAMES_PER_TILE)
    revised = tiled(lambda window: network(draft.crop(*window))[group.own], draft.blurry.shape, most_pixels)
    return [
        replace(frame, picture=frame.picture._replace(colour=colour), changed=True)
        for frame, colour in zip(group.frames[group.own], revised.split(1), strict=True)
    ]


def draft_of(group: ExposureGroup[Frame], exposures: Exposures) -> Draft | None:
    """What the reconciler takes, or None if the frames are to stand as they are."""
    key = next((key for frame in group.frames for key in frame.keys if key.index == group.exposure), None)
    # A frame that is only partly within the exposure may show the other side of a cut.
    if key is None or ((key.cut_before or key.cut_after) and min(group.shares) < 0.98 * max(group.shares)):
        return None
    assert key.restoration
    length_us, trajectory, motion_mask, response, *_ = key.restoration
    blurry = to_tensor(key.recorded, motion_mask.device)
    frames = torch.cat([frame.picture.colour for frame in group.frames])
    if exposures.events is None or response is None:
        coverage, sensor = torch.zeros_like(blurry[:, :1]), blurry.new_zeros(1, 3, 1, 1)
        events = coverage.expand(len(frames), 4, -1, -1)
    else:
        coverage = exposures.events.view.coverage
        sensor = torch.cat([response.dark, response.threshold, response.fit], 1)
        events = blurry.new_empty(len(frames), 4, *blurry.shape[2:], dtype=torch.half)
        for row, planes in zip(events, _event_planes(group, key, response, exposures), strict=True):
            for plane, values in zip(row, planes, strict=True):
                plane.copy_(values[0, 0])
    middle = exposures.recording.timeline.elapsed_us(key.index)
    shares = blurry.new_tensor(group.shares).view(-1, 1, 1, 1)
    phases = blurry.new_tensor([(time - middle) / length_us for time in group.times]).view_as(shares)
    return Draft(frames, shares, phases, blurry, trajectory.flatten(1, 2), motion_mask, events, coverage, sensor)


def _event_planes(
    group: ExposureGroup[Frame], key: Frame, response: Response, exposures: Exposures
) -> Iterator[tuple[Tensor, ...]]:
    """`Draft.events` for each frame: those that it was drawn from or, if any frame lacks them, binned anew."""
    if all(frame.events is not None and key in frame.keys for frame in group.frames):
        for frame in group.frames:
            assert frame.events is not None
            planes = frame.events.split(1, 1)
            yield planes[frame.keys.index(key)], *planes[2:]
        return
    assert exposures.events
    period_us, origin_us = exposures.recording.timeline.period_us, exposures.recording.frames.times_us[0]
    times = [(time - group.times[0]) / period_us for time in group.times]
    for maps in exposures.events.maps_in_turn(int(origin_us + group.times[0]), period_us, times):
        yield response.change(maps), *maps[2:]
