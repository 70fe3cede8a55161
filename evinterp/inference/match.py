"""The stage that links each input frame to its neighbours by flow, and finds scene cuts."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise, starmap

import numpy as np
import torch

from evinterp.inference.cuts import is_cut
from evinterp.inference.frame import Frame, Link, Picture
from evinterp.inference.runtime import Runtime
from evinterp.ops.matching import flow_tensor, host_flow, host_grey
from evinterp.threads import on_host

_MOST_WORKERS = 16
_PIXELS_AHEAD = 20_000_000  # frames wait for their flows
_CORES_PER_WORKER_ON_CPU = 4  # the networks need the rest

Arrays = tuple[np.ndarray, np.ndarray]


def match(
    frames: Iterable[Frame],
    runtime: Runtime,
    coarse: bool = False,
    find_cuts: bool = False,
    flow: Callable[[np.ndarray, np.ndarray, bool], np.ndarray] = host_flow,
) -> Iterator[Frame]:
    """Sets `forward` and `backward`, or marks a cut. Cuts that are already marked stay."""

    def download(before: Frame, frame: Frame) -> tuple[Frame, Arrays | None]:
        return frame, None if before.cut_after else runtime.run(greys, before.picture, frame.picture)

    def estimate(job: tuple[Frame, Arrays | None]) -> tuple[Frame, Arrays | None]:
        frame, images = job
        if images is None:
            return frame, None
        flows = flow(*images, coarse), flow(*images[::-1], coarse)
        return frame, None if find_cuts and is_cut(*images, *flows) else flows

    rest = iter(frames)
    previous = next(rest)
    cores = torch.get_num_threads() // (_CORES_PER_WORKER_ON_CPU if runtime.device.type == "cpu" else 1)
    pixels = previous.picture.colour[0, 0].numel()
    workers = max(min(cores, _MOST_WORKERS, _PIXELS_AHEAD // pixels), 1)
    jobs = starmap(download, pairwise(_prepended(previous, rest)))
    # A large frame that waits for its turn costs much memory, and on a CPU its flow is little of the time.
    in_turn = runtime.device.type == "cpu" and runtime.budget.is_large(pixels)
    for frame, flows in map(estimate, jobs) if in_turn else on_host(estimate, jobs, workers):
        if flows is None:
            yield replace(previous, forward=None, cut_after=True)
            previous = replace(frame, backward=None, cut_before=True)
        else:
            forward, backward = (runtime.run(flow_tensor, each, runtime.device) for each in flows)
            yield replace(previous, forward=Link(frame.index, forward))
            previous = replace(frame, backward=Link(previous.index, backward))
    yield previous


def _prepended(first: Frame, rest: Iterator[Frame]) -> Iterator[Frame]:
    """Unlike `chain`, this lets go of the first frame."""
    yield first
    del first
    yield from rest


def greys(first: Picture, second: Picture) -> Arrays:
    """Two pictures as the flow estimator takes them."""
    if first.alpha is None and second.alpha is None:
        return host_grey(first.colour), host_grey(second.colour)
    return host_grey(first.with_outline()), host_grey(second.with_outline())
