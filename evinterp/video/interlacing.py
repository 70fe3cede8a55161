"""Tells whether a video's fields show separate moments, and makes a whole frame of each."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, groupby

import av
import av.filter
import numpy as np

_SMALLEST_SIDE = 16  # the filters need a few lines of every plane
_SAMPLES, _SAMPLE_FRAMES = 8, 6
# Cameras flag progressive frames as interlaced too (PsF). The detector mistakes the odd one for interlaced.
_PROGRESSIVE_MAJORITY = 4


def sample_ranges(key_frames: np.ndarray, count: int) -> list[range]:
    """Short runs of frames from all over a video, each from a key frame so that it is quick to decode."""
    keys = np.union1d(key_frames, [0])
    starts = np.unique(keys[np.searchsorted(keys, np.linspace(0, count - 1, _SAMPLES), "right") - 1]).tolist()
    return [range(start, min(start + _SAMPLE_FRAMES * _SAMPLES // len(starts), count)) for start in starts]


def count_field_motion(frames: Iterable[av.VideoFrame]) -> Counter[str]:
    """FFmpeg's verdicts on the frames that are flagged as interlaced: tff, bff, progressive or undetermined."""
    verdicts: Counter[str] = Counter()
    for flagged, run in _runs(frames):
        if flagged:
            judged = [frame.metadata["lavfi.idet.single.current_frame"] for frame in _filtered(run, "idet", None)]
            verdicts["undetermined"] += 1
            verdicts.update(judged[1:-1])  # the verdict on the first and the last lacks a neighbour
    return verdicts


def is_really_progressive(verdicts: Counter[str]) -> bool:
    return verdicts["progressive"] > _PROGRESSIVE_MAJORITY * (verdicts["tff"] + verdicts["bff"])


def deinterlaced(frames: Iterable[av.VideoFrame], fields: int) -> Iterator[av.VideoFrame]:
    """For each frame, its first field or both as whole frames, in its own field order. Others are repeated to match.

    The result for a frame depends on the frames just before and after it.
    """
    for flagged, run in _runs(frames):
        if flagged:
            yield from _filtered(run, "bwdif", f"mode={'send_field' if fields == 2 else 'send_frame'}:parity=auto")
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
        flagged = frame.interlaced_frame and min(frame.width, frame.height) >= _SMALLEST_SIDE
        return flagged, frame.width, frame.height, frame.format.name

    return ((key[0], run) for key, run in groupby(frames, kind))


def _filtered(frames: Iterator[av.VideoFrame], name: str, options: str | None) -> Iterator[av.VideoFrame]:
    first, graph = next(frames), av.filter.Graph()
    source = graph.add_buffer(width=first.width, height=first.height, format=first.format, time_base=Fraction(1))
    graph.link_nodes(source, graph.add(name, options), graph.add("buffersink")).configure()
    for frame in chain([first], frames, [None]):
        if frame:
            frame.repeat_pict = 0  # the filter leaves frames with a repeated field whole, and gives only one for them
        graph.vpush(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield graph.vpull()
