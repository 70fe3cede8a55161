"""Training examples cut from users' recordings, read a few frames at a time from where things move."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from evinterp.alignment.signals import VideoSignal
from evinterp.inference.pairs import key_frame
from evinterp.models.interpolator.adapter import BIN_EDGES, BINS
from evinterp.models.interpolator.chain import STEPS, TIMES, integrated_frames
from evinterp.models.interpolator.pair import KeyFrame, Window
from evinterp.ops.event_maps import EventMaps
from evinterp.ops.imaging import luma, pad, shrink, smooth_widely
from evinterp.ops.matching import FLOW_SCALE, dense_flow
from evinterp.ops.response import NO_RESPONSE, Response
from evinterp.recording.recording import Recording
from evinterp.recording.tensors import EventTensors, padded_size, to_tensor
from evinterp.simulation.rng import Rng
from evinterp.training.examples import MARGIN, Example, PairRecord

HELD_OUT_SHARE = 0.15


@dataclass(frozen=True)
class Part:
    """A stretch of a recording."""

    recording: Recording
    events: EventTensors | None
    device: torch.device

    @cached_property
    def activity(self) -> list[float]:
        """How much each pair of frames differs; never zero, so that any can be drawn."""
        frames = self.recording.frames
        return list((VideoSignal(frames, frames.times_us).activity + 1e-6).tolist())

    def images(self, start: int, stop: int) -> list[Tensor]:
        return [to_tensor(image, self.device) for image in self.recording.frames.read(start, stop)]

    def flow(self, image: Tensor, index: int) -> Tensor | None:
        """From an image to a frame, if the part has that one."""
        return dense_flow(image, self.images(index, index + 1)[0]) if 0 <= index < len(self.recording.frames) else None


def split(recording: Recording, device: torch.device, shortest: int) -> tuple[list[Part], Part]:
    """Parts to train on, and one from the middle, sharing only its end frames with them, to validate on."""
    count, events = len(recording.frames), EventTensors(recording, device) if recording.events else None
    held = max(shortest, round(count * HELD_OUT_SHARE))
    first = max((count - held) // 2, shortest - 1)
    stretches = [range(first + 1), range(first + held - 1, count), range(first, first + held)]
    *training, held_out = (Part(recording.select(stretch), events, device) for stretch in stretches)
    return [part for part in training if len(part.recording.frames) >= shortest], held_out


def draw_place(rng: Rng, parts: Sequence[Part], span: int) -> tuple[Part, int]:
    """A part and the first of `span` + 1 frames in it, the likelier the more they move."""
    part = rng.choices(parts, [sum(part.activity) for part in parts])[0]
    weights = np.convolve(part.activity, np.ones(span), "valid")
    return part, rng.choices(range(len(weights)), weights.tolist())[0]


def draw_windows(rng: Rng, first: Tensor, second: Tensor, side: int, count: int) -> list[Window]:
    """Squares within two images, the likelier the more these differ there."""
    change = smooth_widely(shrink((luma(first) - luma(second)).abs(), 16), 2)[0, 0]
    cells = rng.choices(range(change.numel()), (change.flatten() + 0.002).tolist(), k=count)
    corners = [
        [
            min(max(16 * at + 8 - side // 2, 0), extent - side) // 16 * 16
            for at, extent in zip(divmod(cell, change.shape[1]), first.shape[2:], strict=True)
        ]
        for cell in cells
    ]
    return [Window(top, left, side, side) for top, left in corners]


def crop_side(parts: Sequence[Part], wanted: int) -> int:
    return min(wanted, *(min(padded_size(part.recording.frames.size)) for part in parts))


class RealExample(NamedTuple):
    """The response comes from whole frames, as it does in use. `example.truth` is known only in a triplet."""

    example: Example
    counts: Tensor  # for the adapter


class RealPair:
    """Two frames of a part, and a moment between them: the frame that they skip, or one of no known look."""

    def __init__(self, part: Part, first: int, span: int, bin_period_us: float, time: float = 0.5) -> None:
        images, times = (
            part.images(first, first + span + 1),
            part.recording.frames.times_us[first : first + span + 1].tolist(),
        )
        self.time = (times[1] - times[0]) / (times[2] - times[0]) if span == 2 else time
        self.truth = images[span // 2]
        self.keys = [
            key_frame(images[0], dense_flow(images[0], images[-1]), part.flow(images[0], first - span)),
            key_frame(images[-1], dense_flow(images[-1], images[0]), part.flow(images[-1], first + 2 * span)),
        ]
        lumas = luma(images[0]), luma(images[-1])
        if part.events and part.events.stream.covers(times[0], times[-1]):
            duration = times[-1] - times[0]
            # Timing maps fade by the period, which is one frame's in use.
            self.maps = part.events.maps(times[0], duration / span, [time * span for time in (*TIMES, self.time)])
            self.counts = part.events.counts(times[0] + round(self.time * duration), bin_period_us, BIN_EDGES)
            self.coverage = part.events.view.coverage
            self.response = part.events.response(lumas, self._ends, times[0], times[-1])
        else:
            self.coverage = torch.zeros_like(images[0][:, :1])
            self.maps = EventMaps.blank(self.coverage.expand(len(TIMES) + 1, -1, -1, -1))
            self.counts = self.coverage.expand(-1, BINS, -1, -1)
            self.response = Response.of(NO_RESPONSE, part.device)
        self.integrated = integrated_frames(lumas, self._ends, [self.maps.rows(1, STEPS)], self.coverage, self.response)

    @property
    def _ends(self) -> tuple[EventMaps, EventMaps]:
        return self.maps.rows(0, 1), self.maps.rows(STEPS, STEPS + 1)

    def crops(self, rng: Rng, side: int, count: int) -> list[RealExample]:
        padded = [_padded(key) for key in self.keys]
        return [
            self._crop(padded, window)
            for window in draw_windows(rng, self.keys[0].image, self.keys[1].image, side, count)
        ]

    def _crop(self, padded: list[KeyFrame], window: Window) -> RealExample:
        def own(image: Tensor, where: Window = window, scale: int = 1) -> Tensor:
            return where.crop(image, scale).clone()

        wide = Window(window.top, window.left, window.height + 2 * MARGIN, window.width + 2 * MARGIN)
        start, end = (
            KeyFrame(
                own(key.image[0], wide).expand(3, -1, -1),
                own(key.inward[0], wide, FLOW_SCALE),
                own(key.outward[0], wide, FLOW_SCALE),
                key.has_neighbour[0],
            )
            for key in padded
        )
        first, second, target = (EventMaps(*(own(plane[row]) for plane in self.maps)) for row in (0, STEPS, -1))
        truth, zero = own(self.truth[0]).expand(3, -1, -1), self.truth.new_zeros(())
        response = Response(*(value[0] for value in self.response))
        events = PairRecord((first, second), own(self.integrated[0], scale=2), own(self.coverage[0]), response)
        return RealExample(
            Example(start, end, events, target, zero.view(1, 1, 1) + self.time, truth), own(self.counts[0])
        )


def _padded(key: KeyFrame) -> KeyFrame:
    return KeyFrame(
        pad(key.image, MARGIN),
        pad(key.inward, MARGIN // FLOW_SCALE),
        pad(key.outward, MARGIN // FLOW_SCALE),
        key.has_neighbour,
    )
