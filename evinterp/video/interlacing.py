"""Tells whether a video's fields show separate moments, and makes a whole frame of each."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, groupby, pairwise

import av
import av.filter
import numpy as np

_SMALLEST_SIDE = 16  # the filter needs a few lines of every plane
_SAMPLES, _SAMPLE_FRAMES = 8, 6
_NOISE = 16  # grey levels; a larger change is motion
_LEAST_MOVING = 1e-4  # of the pixels
_LEAST_COMBING = 0.5  # footage gives about 0.85 when interlaced, and 0.1 to 0.3 when not


def is_flagged(frame: av.VideoFrame) -> bool:
    return frame.interlaced_frame and min(frame.width, frame.height) >= _SMALLEST_SIDE


def sample_ranges(key_frames: np.ndarray, count: int) -> list[range]:
    """Short runs of frames from all over a video, each from a key frame so that it is quick to decode."""
    keys = np.union1d(key_frames, [0])
    starts = np.unique(keys[np.searchsorted(keys, np.linspace(0, count - 1, _SAMPLES), "right") - 1]).tolist()
    return [range(start, min(start + _SAMPLE_FRAMES * _SAMPLES // len(starts), count)) for start in starts]


def combing(frames: Iterable[av.VideoFrame]) -> Iterator[float]:
    """For each two flagged frames with motion: how badly their own fields fit, against the two fields between them.

    It is near 1 if all fields are equally far apart in time, and lower if each frame is one moment. Only what moves is
    measured, where FFmpeg's idet takes the whole picture and so cannot tell on a steady shot.
    """
    for flagged, run in _runs(frames):
        lumas = (frame.to_ndarray(format="gray").astype(np.int16) for frame in run)
        for before, after in pairwise(lumas) if flagged else ():
            moving = np.abs(after - before)[1:-1] > _NOISE
            if moving.mean() < _LEAST_MOVING:
                continue
            own = (_misfit(before, before, moving) + _misfit(after, after, moving)).sum() / 2
            across = _misfit(before, after, moving) + _misfit(after, before, moving)[::-1]
            yield float(own / max(across.min(), 1))


def _misfit(outer: np.ndarray, inner: np.ndarray, where: np.ndarray) -> np.ndarray:
    """How far one picture's even and odd lines are from the other's lines around them."""
    errors = (np.abs(outer[:-2] + outer[2:] - 2 * inner[1:-1]) * where).sum(1)
    return np.array([errors[0::2].sum(), errors[1::2].sum()])


def is_really_progressive(samples: Iterable[list[float]]) -> bool:
    """Cameras also store progressive frames flagged as interlaced (PsF). Without motion, the flag is believed."""
    worst = sorted((float(np.median(combings)) for combings in samples if combings), reverse=True) or [1]
    return worst[len(worst) > _SAMPLES / 2] < _LEAST_COMBING  # one sample of many may show only noise


def deinterlaced(frames: Iterable[av.VideoFrame], fields: int) -> Iterator[av.VideoFrame]:
    """For each frame, its first field or both as whole frames, in its own field order. Others are repeated to match.

    The result for a frame depends on the frames just before and after it.
    """
    for flagged, run in _runs(frames):
        if flagged:
            yield from _bwdif(run, "send_field" if fields == 2 else "send_frame")
        else:
            yield from (frame for frame in run for _ in range(fields))


def field_times(times_us: np.ndarray, rate: Fraction) -> np.ndarray:
    """The time of each field from that of each frame. A dropout does not delay a field; `rate` is for a lone frame."""
    steps = np.diff(times_us)
    usual = np.median(steps) if len(steps) else float(1e6 / rate)
    delays = np.rint(np.append(np.minimum(steps, usual), usual) / 2).astype(np.int64)
    return np.column_stack([times_us, times_us + delays]).ravel()


def _runs(frames: Iterable[av.VideoFrame]) -> Iterator[tuple[bool, Iterator[av.VideoFrame]]]:
    """Runs of frames that one filter can take, and whether they are flagged as interlaced."""

    def kind(frame: av.VideoFrame) -> tuple[bool, int, int, str]:
        return is_flagged(frame), frame.width, frame.height, frame.format.name

    return ((key[0], run) for key, run in groupby(frames, kind))


def _bwdif(frames: Iterator[av.VideoFrame], mode: str) -> Iterator[av.VideoFrame]:
    first, graph = next(frames), av.filter.Graph()
    source = graph.add_buffer(width=first.width, height=first.height, format=first.format, time_base=Fraction(1))
    graph.link_nodes(source, graph.add("bwdif", mode=mode, parity="auto"), graph.add("buffersink")).configure()
    for frame in chain([first], frames, [None]):
        if frame:
            frame.repeat_pict = 0  # the filter leaves frames with a repeated field whole, and gives only one for them
        graph.vpush(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield graph.vpull()
