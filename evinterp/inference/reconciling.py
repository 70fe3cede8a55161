"""Hands the reconciler the frames drawn around each exposure, with what was recorded of it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from evinterp.inference.between import Renderer
from evinterp.inference.exposures import Exposures
from evinterp.inference.tiles import tiled
from evinterp.inference.turns import Timed, Turn, turns
from evinterp.models.deblurrer.reconciler import Draft, Reconciler
from evinterp.ops.response import Response
from evinterp.recording.tensors import to_images, to_tensor

_FRAMES_PER_TILE = 4  # with more frames than this, tiles shrink


class Witness(NamedTuple):
    """A recorded frame, and what restoring it showed."""

    blurry: np.ndarray
    trajectory: Tensor
    motion_mask: Tensor
    response: Response | None
    beside_cut: bool


class Hearing(NamedTuple):
    turn: Turn
    witness: Witness | None  # None: the frames stand as they are


class Reconciling:
    def __init__(self, exposures: Exposures) -> None:
        self.recording, self.events, self._lengths_us = exposures.recording, exposures.events, exposures.lengths_us
        self.witnesses: dict[int, Witness] = {}  # each must be here before its exposure's frames are

    def hearings(self, frames: Iterable[Timed], step_us: float) -> Iterator[Hearing]:
        timeline = self.recording.timeline
        middles = np.array([timeline.elapsed_us(index) for index in range(len(self.recording.frames))])
        exposures = middles[:, None] + self._lengths_us[:, None] * (-0.5, 0.5)
        # Events also speak for the frames between exposures, which would otherwise stand out as softer.
        spans = middles[:, None] + timeline.period_us * np.array((-0.5, 0.5))
        for index, (start, end) in enumerate(spans + self.recording.frames.times_us[0]):
            if not (self.events and self.events.stream.covers(start, end, share=0.99)):
                spans[index] = exposures[index]
        for turn in turns(frames, step_us, exposures, spans):
            witness = None if turn.exposure is None else self.witnesses[turn.exposure]
            # A frame that is only partly within the exposure may show the other side of a cut.
            astride = witness and witness.beside_cut and min(turn.shares) < 0.98 * max(turn.shares)
            for index in [index for index in list(self.witnesses) if spans[index, 1] < turn.times[0]]:
                del self.witnesses[index]
            yield Hearing(turn, None if astride else witness)

    def draft(self, turn: Turn, witness: Witness) -> Draft:
        device, response = witness.motion_mask.device, witness.response
        blurry = to_tensor(witness.blurry, device)
        frames = blurry.new_empty(len(turn.frames), *blurry.shape[1:])
        for row, frame in zip(frames, turn.frames, strict=True):
            row.copy_(to_tensor(frame, device)[0])
        if self.events is None or response is None:
            coverage, sensor = torch.zeros_like(blurry[:, :1]), blurry.new_zeros(1, 3, 1, 1)
            events = coverage.expand(len(frames), 4, -1, -1)
        else:
            coverage = self.events.view.coverage
            sensor = torch.cat([response.dark, response.threshold, response.fit], 1)
            events = blurry.new_empty(len(frames), 4, *blurry.shape[2:], dtype=torch.half)
            period, origin = self.recording.timeline.period_us, int(self.recording.frames.times_us[0] + turn.times[0])
            times = [(time - turn.times[0]) / period for time in turn.times]
            for row, maps in zip(events, self.events.maps_in_turn(origin, period, times), strict=True):
                for plane, values in zip(row, (response.change(maps), *maps[2:]), strict=True):
                    plane.copy_(values[0, 0])
        shares = blurry.new_tensor(turn.shares).view(-1, 1, 1, 1)
        assert turn.exposure is not None
        middle, length = self.recording.timeline.elapsed_us(turn.exposure), self._lengths_us[turn.exposure]
        phases = blurry.new_tensor([(time - middle) / length for time in turn.times]).view_as(shares)
        return Draft(
            frames,
            shares,
            phases,
            blurry,
            witness.trajectory.flatten(1, 2),
            witness.motion_mask,
            events,
            coverage,
            sensor,
        )

    @torch.inference_mode()
    def revise(self, network: Reconciler, renderer: Renderer, hearing: Hearing) -> list[np.ndarray]:
        turn, witness = hearing
        if witness is None:
            return turn.frames[turn.own]
        draft = self.draft(turn, witness)
        most_pixels = renderer.budget.tile * _FRAMES_PER_TILE // max(len(draft.frames), _FRAMES_PER_TILE)
        revised = tiled(lambda window: network(draft.crop(*window))[turn.own], draft.blurry.shape, most_pixels)
        return [to_images(frame, witness.blurry)[0] for frame in revised.split(1)]
