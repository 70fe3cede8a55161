"""Sharp frames from a blurry recording: each mid-exposure restored, and the times around them drawn."""

import math
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import tee
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from evinterp.inference.between import Renderer
from evinterp.inference.exposures import Exposures, with_neighbours
from evinterp.inference.keys import Key, key_frame, linked_keys
from evinterp.inference.prefetch import prefetch
from evinterp.inference.reconciling import Hearing, Reconciling, Witness
from evinterp.inference.slow_motion import Positions, SlowMotion
from evinterp.inference.tiles import tiled
from evinterp.inference.workers import in_parallel, worker_count
from evinterp.models.deblurrer.exposure import Exposure
from evinterp.models.deblurrer.network import Deblurrer, motion_mask
from evinterp.models.deblurrer.reconciler import Reconciler
from evinterp.models.interpolator.pair import Pair, Window
from evinterp.ops.matching import FLOW_SCALE, dense_flow
from evinterp.ops.response import Response
from evinterp.recording.recording import Recording
from evinterp.recording.tensors import to_images

_MEMORY_RATIO = 3  # restoring a pixel takes about this much more memory than interpolating one


class _Restored(NamedTuple):
    exposure: Exposure
    trajectory: Tensor
    sharp: Tensor


class Deblurring(SlowMotion):
    """Slow motion whose key frames are the restored ones.

    Between two mid-exposures the interpolator draws on both, which averages their errors and leaves
    no jump where one exposure hands over to the next. It extrapolates at the ends. An exposure's own
    latent frames serve for a lone frame, at cuts, and where events were recorded only during exposures.
    """

    keys_as_recorded = False

    def __init__(
        self,
        recording: Recording,
        lengths_us: np.ndarray,
        network: Deblurrer,
        renderer: Renderer,
        find_cuts: bool = True,
    ) -> None:
        super().__init__(recording, renderer, find_cuts)
        self.network, self.exposures = network, Exposures(recording, lengths_us, self.events)
        self.with_events = sum(map(self.exposures.has_events, range(len(recording.frames))))
        self._restored = WeakKeyDictionary[Key, _Restored]()  # each lasts as long as its key is in use
        self.reconciling = Reconciling(self.exposures)
        self._workers = worker_count(renderer.device, _MEMORY_RATIO * math.prod(recording.frames.size))

    def frames_at(self, positions: Iterable[float], factor: Fraction, reconciler: Reconciler) -> Iterator[np.ndarray]:
        """The frames at positions that are a period over `factor` apart."""
        revise = partial(self.renderer.retrying, partial(self.reconciling.revise, reconciler, self.renderer))
        with closing(self.turns(positions, factor)) as each:
            for frames in in_parallel(revise, each, self._workers):
                yield from frames

    def turns(self, positions: Iterable[float], factor: Fraction) -> Generator[Hearing, None, None]:
        """Those frames as first drawn, an exposure's at a time."""
        timeline, (drawn, timed) = self.recording.timeline, tee(positions)
        with closing(self.frames(drawn, extrapolate=True)) as frames:
            stream = zip(map(timeline.elapsed_us, timed), frames, strict=True)
            yield from self.reconciling.hearings(stream, float(timeline.period_us / factor))

    def middles(self) -> Iterator[np.ndarray]:
        """One sharp frame for each input frame."""
        return map(lambda each: each[0].array, self._restore_all())  # noqa: C417  (a loop would hold the last exposure)

    def _restore_all(self, witnesses: dict[int, Witness] | None = None) -> Generator[tuple[Key, _Restored], None, None]:
        frames = self.recording.frames
        images, coarse = enumerate(frames.read(0, len(frames))), self.with_events > 0.9 * len(frames)
        blurry = linked_keys(
            images, self.renderer.device, self._find_cuts, coarse
        )  # events give the trajectory's detail

        @torch.inference_mode()
        def restore(setting: tuple[Key | None, Key, Key | None, Response | None]) -> tuple[Key, _Restored]:
            before, key, after, response = setting
            restored = self.renderer.retrying(self._restore, self.exposures.of(*setting))
            beside_cut = (key.backward is None and before is not None) or (key.forward is None and after is not None)
            if witnesses is not None:
                motion = restored.trajectory, motion_mask(restored.exposure, restored.trajectory)
                witnesses[key.index] = Witness(key.array, *motion, response, beside_cut)
            return replace(key, array=to_images(restored.sharp, key.array)[0], image=restored.sharp), restored

        settings = ((*trio, self.exposures.response(*trio)) for trio in with_neighbours(blurry))
        with closing(prefetch(settings, 1)) as each:
            yield from in_parallel(restore, each, self._workers)

    def _restore(self, exposure: Exposure) -> _Restored:
        trajectory = self.network.motion(exposure)

        def draw(window: Window) -> Tensor:
            return self.network(exposure.crop(*window), window.crop(trajectory, FLOW_SCALE)).image

        sharp = (
            tiled(draw, exposure.blurry.shape, self.renderer.budget.tile // _MEMORY_RATIO)
            if exposure.shutter > 0
            else exposure.blurry
        )
        return _Restored(exposure, trajectory, sharp.clamp(0, 1))

    def _keys(self) -> Generator[Key, None, None]:
        """Flows are found anew between the sharp frames; the cuts are those found between the blurry ones."""
        waiting: dict[int, tuple[bool, bool, _Restored | None]] = {}

        def set_aside(result: tuple[Key, _Restored]) -> tuple[int, np.ndarray]:
            key, restored = result
            opens, closes = key.backward is None, key.forward is None
            draws_latents = opens or closes or self._gap_after(key.index - 1) or self._gap_after(key.index)
            waiting[key.index] = opens, closes, restored if draws_latents else None
            return key.index, key.array

        def completed(key: Key) -> Key:
            opens, closes, restored = waiting.pop(key.index)
            key.backward, key.forward = None if opens else key.backward, None if closes else key.forward
            if restored:
                self._restored[key] = restored
            return key

        with closing(self._restore_all(self.reconciling.witnesses)) as results:
            yield from map(
                completed, linked_keys(map(set_aside, results), self.renderer.device, find_cuts=False, coarse=True)
            )

    def _gap_after(self, index: int) -> bool:
        """Whether events were recorded during this exposure and the next, but not between them."""
        times = self.recording.frames.times_us
        if (
            self.events is None
            or not 0 <= index < len(times) - 1
            or self.events.stream.covers(*times[index : index + 2])
        ):
            return False
        return self.exposures.has_events(index) and self.exposures.has_events(index + 1)

    def _phase(self, key: Key, position: float) -> float:
        elapsed = self.recording.timeline.elapsed_us
        return (elapsed(position) - elapsed(key.index)) / max(float(self.exposures.lengths_us[key.index]), 1)

    @torch.inference_mode()
    def _latent(self, key: Key, phase: float) -> Tensor:
        """The frame at a phase of one exposure; beyond its ends, the frame there."""
        exposure, trajectory, sharp = self._restored[key]
        within = sharp.new_full((1, 1, 1, 1), min(max(phase, -0.5), 0.5))

        def draw(window: Window) -> Tensor:
            return self.network.latent(
                exposure.crop(*window), window.crop(trajectory, FLOW_SCALE), window.crop(sharp), within
            )

        return tiled(draw, sharp.shape, self.renderer.budget.tile)

    def _latents(self, key: Key, positions: list[float]) -> Iterator[np.ndarray]:
        for position in positions:
            yield (
                key.array
                if position == key.index
                else to_images(self._latent(key, self._phase(key, position)), key.array)[0]
            )

    def _can_extrapolate(self, start: Key, key: Key, position: float) -> bool:
        """Whether the pair from `start` leads as far as a position beyond `key`, which is one of its ends."""
        if start.forward is None or self._gap_after(start.index):
            return False
        timeline, origin = self.recording.timeline, self.recording.frames.times_us[0]
        reach = sorted(origin + timeline.elapsed_us(each) for each in (key.index, position))
        return self.events is None or self.events.stream.covers(*reach)

    def _lead_in(self, first: Key, queue: Positions) -> Iterator[np.ndarray]:
        if not self._can_extrapolate(first, first, queue.coming or 0):
            yield from self._latents(first, queue.before(0))
        if first.forward is not None and not self._gap_after(0):
            del self._restored[first]

    def _continuation(self, before: Key | None, last: Key, positions: list[float]) -> Iterator[np.ndarray]:
        if before and positions and self._can_extrapolate(before, last, positions[-1]):
            return super()._continuation(before, last, positions)
        return self._latents(last, positions)

    def _stretch(self, start: Key, end: Key, positions: list[float]) -> Iterator[np.ndarray]:
        if start.forward is None:
            halfway = (start.index + end.index) / 2
            yield from self._latents(start, [position for position in positions if position <= halfway])
            yield from self._latents(end, [position for position in positions if position > halfway])
        elif self._gap_after(start.index):
            early = [position for position in positions if self._phase(start, position) <= 0.5]
            late = [position for position in positions[len(early) :] if self._phase(end, position) >= -0.5]
            yield from self._latents(start, early)
            yield from self._across_gap(start, end, positions[len(early) : len(positions) - len(late)])
            yield from self._latents(end, late)
        else:
            yield from super()._stretch(start, end, positions)

    def _across_gap(self, start: Key, end: Key, positions: list[float]) -> Iterator[np.ndarray]:
        """From the end of one exposure to the start of the next."""
        if not positions:
            return
        first, second = self._latent(start, 0.5).clamp(0, 1), self._latent(end, -0.5).clamp(0, 1)
        pair = Pair(
            key_frame(first, dense_flow(first, second), None), key_frame(second, dense_flow(second, first), None)
        )
        lengths = self.exposures.lengths_us[[start.index, end.index]].tolist()
        waits = [
            ((self._phase(start, each) - 0.5) * lengths[0], (-0.5 - self._phase(end, each)) * lengths[1])
            for each in positions
        ]
        for batch in self.renderer.frames(pair, [since / (since + until) for since, until in waits], None):
            yield from to_images(batch, start.array)
