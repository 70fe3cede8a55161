"""Frames, events and timestamps that a program holds in memory, as the readers of files give them."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from evinterp.errors import PARSE_ERRORS, EvinterpError, reading
from evinterp.events.columns import Columns
from evinterp.events.source import Source
from evinterp.media import Frames, all_alike, is_transparent
from evinterp.timestamps import TimeList
from evinterp.video.images import untimed_frames

FrameArrays = np.ndarray | Sequence[np.ndarray]
EventArrays = np.ndarray | Mapping[str, ArrayLike]
TimeArray = np.ndarray | Sequence[float]

# What messages call them, in place of a file's name.
_FRAMES, _EVENTS, _TIMESTAMPS = Path("<frames>"), Path("<events>"), Path("<timestamps>")
_LAYOUT = "pass [n, height, width] or [n, height, width, 1, 3 or 4], or a list of such images"


def array_frames(images: FrameArrays) -> Frames:
    """Images are taken one at a time, so a memory map or an HDF5 data set is never loaded whole."""
    try:
        first = np.asarray(images[0])
    except PARSE_ERRORS as error:
        raise EvinterpError(f"{_FRAMES}: no first image; {_LAYOUT}") from error
    # A single colour image would otherwise pass for grey frames that are three pixels wide.
    if first.shape[2:] not in ((), (1,), (3,), (4,)) or first.ndim < 2 or first.shape[1:] in ((3,), (4,)):
        raise EvinterpError(f"{_FRAMES}: images of shape {first.shape}; {_LAYOUT}")
    if first.dtype not in (np.uint8, np.uint16):
        raise EvinterpError(f"{_FRAMES}: images of type {first.dtype}; scale them to uint8 or uint16")

    def stored(index: int) -> np.ndarray:
        image = np.atleast_3d(np.asarray(images[index]))
        if image.dtype != first.dtype:
            raise EvinterpError(f"{_FRAMES}: frame {index} is {image.dtype}, not {first.dtype}; make them all alike")
        return image

    shape = stored(0).shape
    alpha = shape[2] == 4 and any(map(is_transparent, map(stored, range(len(images)))))

    def read(start: int, stop: int) -> Iterator[np.ndarray]:
        for image in all_alike(_FRAMES, map(stored, range(start, min(stop, len(images)))), start, shape):
            yield np.ascontiguousarray(image if alpha else image[..., :3])

    return untimed_frames(_FRAMES, (shape[0], shape[1]), len(images), read, alpha)


def array_source(events: EventArrays) -> Source:
    remedy = "pass a mapping or a structured array with t, x, y and p"
    with reading(_EVENTS):
        if hasattr(events, "keys"):  # a data frame is no Mapping
            named = {str(name): np.asarray(events[name]) for name in events.keys()}  # noqa: SIM118
            columns = Columns.of_arrays(named)
        else:
            columns = Columns.of_table(np.atleast_1d(events))
        if columns is None:
            raise EvinterpError(f"{_EVENTS}: no time, x, y and polarity found; {remedy}")
        whole = columns.read(slice(None))
        if len({len(column) for column in whole}) > 1 or any(column.dtype.kind not in "biuf" for column in whole):
            raise EvinterpError(f"{_EVENTS}: the columns are not numbers of one length; {remedy}")
        return Source(_EVENTS, "arrays", columns.chunks(columns.unit_us()))


def array_times(timestamps: TimeArray) -> TimeList:
    # Kept apart as Python numbers, since a float cannot hold a date in nanoseconds.
    values = np.asarray(timestamps, object)
    numbers = values.ndim == 1 and all(isinstance(each, int | float | np.integer | np.floating) for each in values)
    if not numbers or not np.isfinite(values.astype(float)).all():
        raise EvinterpError(f"{_TIMESTAMPS}: not a list of finite numbers; give one time per frame")
    times = [Decimal(str(each.item() if isinstance(each, np.generic) else each + 0)) for each in values]
    if len(falls := np.flatnonzero(values[1:] <= values[:-1])):
        raise EvinterpError(f"{_TIMESTAMPS}: {times[falls[0] + 1]} is not later than the time before it; correct them")
    return TimeList(_TIMESTAMPS, times)
