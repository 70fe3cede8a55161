"""A recording's frames and events as the tensors that the networks take, and the way back."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from evinterp.media import Events, is_transparent
from evinterp.models.interpolator.pair import SIZE_MULTIPLE
from evinterp.ops.event_maps import CONTEXT, EventBlock, EventMaps, SensorView, binned_counts, event_maps
from evinterp.ops.imaging import luma
from evinterp.ops.response import PairFit, Response, fit_pair
from evinterp.recording.offsets import PairOffsets
from evinterp.recording.read_ahead import ReadAhead
from evinterp.recording.recording import Recording
from evinterp.recording.response_pool import ResponsePool
from evinterp.recording.steady_events import SteadyEvents

_MAP_PIXELS = 16_000_000
_MOST_EVENTS_AHEAD = 2**23  # in one pair; a larger burst is read in pieces, so that memory stays flat

Columns = tuple[np.ndarray, ...]  # an `EventBlock` on the host


class _Window(NamedTuple):
    """`start` and `end` count periods from `origin_us`."""

    origin_us: int
    period_us: float
    start: float
    end: float

    def span_us(self) -> tuple[int, int]:
        return self.origin_us + round(self.start * self.period_us), self.origin_us + round(self.end * self.period_us)


def padded_size(size: Sequence[int]) -> tuple[int, int]:
    return size[0] + -size[0] % SIZE_MULTIPLE, size[1] + -size[1] % SIZE_MULTIPLE


def to_tensor(image: np.ndarray, device: torch.device) -> Tensor:
    """[1, 1 or 3, height, width] in [0, 1], with the last row and column repeated up to `padded_size`.

    Colour is premultiplied by alpha, if there is any.
    """
    planes = _planes(image, device)
    return planes[:, :3] * planes[:, 3:] if image.shape[2] == 4 else planes


def alpha_tensor(image: np.ndarray, device: torch.device) -> Tensor | None:
    """As `to_tensor`; None for an opaque image."""
    return _planes(image[..., 3:], device) if is_transparent(image) else None


def _planes(image: np.ndarray, device: torch.device) -> Tensor:
    planes = torch.tensor(
        image.transpose(2, 0, 1).astype(np.uint8 if image.dtype == np.uint8 else np.float32, "C"), device=device
    )
    height, width = padded_size(image.shape)
    return F.pad(
        planes[None] / np.iinfo(image.dtype).max, (0, width - image.shape[1], 0, height - image.shape[0]), "replicate"
    )


def to_images(tensor: Tensor, like: np.ndarray, alpha: Tensor | None = None) -> list[np.ndarray]:
    """Arrays with the size and type of `like`. If that has alpha, theirs is straight."""
    top = np.iinfo(like.dtype).max
    if like.shape[2] == 4:
        alpha = torch.ones_like(tensor[:, :1]) if alpha is None else alpha
        tensor = torch.cat([tensor / alpha.clamp(min=0.5 / top) * (alpha >= 0.5 / top), alpha], 1)
    scaled = (tensor[..., : like.shape[0], : like.shape[1]] * top).add_(0.5).clamp_(0, top)
    planes = scaled.to(torch.uint8 if top == 255 else torch.int32).cpu().numpy().astype(like.dtype, copy=False)
    return [cv2.merge(list(each)).reshape(like.shape) for each in planes]


class EventTensors:
    """A recording's events, without flicker, as maps on its padded frames; and the sensor's response."""

    def __init__(self, recording: Recording, device: torch.device, keep_flicker: bool = False) -> None:
        assert recording.events is not None
        self.stream, self.device, self._inverted = recording.events, device, recording.geometry.inverted
        self._recording = recording
        self.steady = SteadyEvents(self.stream, recording.frames, self._inverted)
        self._source = self.stream if keep_flicker else self.steady
        self.responses = ResponsePool(recording.frames.times_us, self._fit_pair)
        facts, size = self.stream.facts, recording.frames.size
        to_sensor = recording.geometry.to_sensor
        same_grid = to_sensor is None and facts.pitch is None and facts.size == size
        matrix, distortion = (
            None if each is None else torch.tensor(each, dtype=torch.float32)
            for each in (to_sensor, recording.geometry.distortion(padded_size(size)))
        )
        self.view = SensorView(
            padded_size(size), padded_size(size) if same_grid else facts.size, device, matrix, facts.pitch, distortion
        )
        if facts.pitch is not None:  # remapped events may fill only part of the frame
            outline = cv2.convexHull(np.argwhere(facts.activity)[:, ::-1].astype(np.int32))
            outline = np.rint(recording.geometry.in_frame(outline.astype(np.float32))).astype(np.int32)
            seen = cv2.fillConvexPoly(np.zeros(padded_size(size), np.uint8), outline, 1)
            self.view.coverage *= torch.tensor(seen, device=device)
        self.view.coverage[..., size[0] :, :] = 0
        self.view.coverage[..., size[1] :] = 0
        self._offsets = PairOffsets(recording, padded_size(size))
        self._ahead = None if device.type == "cpu" else ReadAhead(self._read_pair, len(recording.frames) - 1)

    def view_at(self, time_us: int) -> SensorView:
        """`view`, with the offsets of the frame pair at that time if it has any."""
        offsets = self._offsets.at(time_us)
        return self.view if offsets is None else self.view.shifted(torch.from_numpy(offsets))

    def with_responses(self, responses: ResponsePool) -> "EventTensors":
        """The same events, for frames that need another kind of fit."""
        other = copy(self)
        other.responses = responses
        return other

    def response(self, lumas: Sequence[Tensor], ends: Sequence[EventMaps], start_us: int, end_us: int) -> Response:
        """For two sharp frames, with the maps at their times."""
        own = fit_pair(lumas, ends, self.view.coverage, self.steady.faint_flicker(start_us, end_us))
        return self.responses.settle(own, start_us)

    def _fit_pair(self, index: int) -> PairFit | None:
        if not self._recording.has_events_between(index, index + 1):
            return None
        frames = self._recording.frames
        start_us, end_us = frames.times_us[index : index + 2].tolist()
        lumas = [luma(to_tensor(image, self.device)) for image in frames.read(index, index + 2)]
        maps = self.maps(start_us, end_us - start_us, [0, 1])
        return fit_pair(lumas, (maps.rows(0, 1), maps.rows(1, 2)), self.view.coverage)

    def maps(
        self, origin_us: int, period_us: float, times: Sequence[float], reach: tuple[float, float] | None = None
    ) -> EventMaps:
        """The maps at `times`, which count periods from `origin_us`. `reach` is as for `event_maps`."""
        first, last = reach or (min(times), max(times))
        blocks = self._blocks(_Window(origin_us, period_us, first - CONTEXT, last + CONTEXT))
        return event_maps(blocks, times, self.view_at(origin_us), reach)

    def maps_in_turn(self, origin_us: int, period_us: float, times: list[float]) -> Iterator[EventMaps]:
        """As `maps`, one time after another, so that large frames need little memory."""
        step = max(1, _MAP_PIXELS // self.view.coverage.numel())
        for first in range(0, len(times), step):
            maps = self.maps(origin_us, period_us, times[first : first + step], (min(times), max(times)))
            for row in range(len(maps.positive)):
                view = maps.rows(row, row + 1)
                yield view if len(times) <= step else view.each(torch.clone)  # a view keeps all the rows alive
            del maps, view  # before the next are made

    def counts(self, origin_us: int, period_us: float, edges: Sequence[float]) -> Tensor:
        """The events in bins whose `edges` count periods from `origin_us`."""
        blocks = self._blocks(_Window(origin_us, period_us, edges[0], edges[-1]))
        return binned_counts(blocks, edges, self.view_at(origin_us))

    def _blocks(self, window: _Window) -> Iterable[EventBlock]:
        times_us, ready = self._recording.frames.times_us, None
        index = int(np.searchsorted(times_us, window.origin_us))
        if self._ahead and index < len(times_us) - 1 and window == self._pair_window(index):
            ready = self._ahead.at(index)
        blocks = ready or (self._columns(events, window) for events in self._source.between(*window.span_us()))
        return (EventBlock(*(torch.from_numpy(column).to(self.device) for column in block)) for block in blocks)

    def _columns(self, events: Events, window: _Window) -> Columns:
        time = (events.t - window.origin_us).astype(np.float32)
        time /= np.float32(window.period_us)
        return time, events.x, events.y, events.p != self._inverted

    def _pair_window(self, index: int) -> _Window:
        start_us, end_us = self._recording.frames.times_us[index : index + 2].tolist()
        return _Window(start_us, end_us - start_us, -CONTEXT, 1 + CONTEXT)

    def _read_pair(self, index: int) -> list[Columns] | None:
        """A pair's events as one block, since the device is waited for once a block. Its offsets are found too."""
        window, parts = self._pair_window(index), []
        self._offsets.at(window.origin_us)
        for events in self._source.between(*window.span_us()):
            parts.append(events)
            if sum(map(len, parts)) > _MOST_EVENTS_AHEAD:
                return None
        return [self._columns(Events.in_order(parts), window)] if parts else None
