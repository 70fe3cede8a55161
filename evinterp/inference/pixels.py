"""The first and the last stage: integers become floats, and floats become integers, once each."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from evinterp.inference.frame import Frame, Picture
from evinterp.inference.repeats import REPEAT_CONTEXT, without_repeats
from evinterp.inference.runtime import Runtime
from evinterp.media import Frames
from evinterp.ops.imaging import luma
from evinterp.recording.tensors import alpha_tensor, to_images, to_tensor
from evinterp.threads import prefetch

Numbered = tuple[int, np.ndarray]


def decode(
    source: Frames, wanted: range, runtime: Runtime, neighbours: int = 0, drop_repeats: bool = False
) -> Iterator[Frame]:
    """The input frames that span `wanted`, and as many `neighbours` on either side as the clip has."""
    margin = neighbours + (neighbours + 1) * REPEAT_CONTEXT * drop_repeats
    first, stop = max(wanted.start - margin, 0), min(wanted.stop + margin, len(source))
    images: Iterator[Numbered] = enumerate(source.read(first, stop), first)
    if drop_repeats:
        images = _spanning(without_repeats(images), wanted, neighbours)

    def upload(index: int, pixels: np.ndarray) -> Frame:
        return Frame(index, Picture(to_tensor(pixels, runtime.device), alpha_tensor(pixels, runtime.device)), pixels)

    for index, pixels in prefetch(images):
        yield runtime.run(upload, index, pixels)


def without_colour(frame: Frame) -> Frame:
    """For an input frame that waits, or serves as a neighbour. Its luma takes a third of the memory."""
    return replace(frame, picture=frame.picture._replace(colour=luma(frame.picture.colour)))


def with_colour(frame: Frame) -> Frame:
    colour = to_tensor(frame.recorded, frame.picture.colour.device)
    return replace(frame, picture=frame.picture._replace(colour=colour))


def _spanning(images: Iterator[Numbered], wanted: range, neighbours: int) -> Iterator[Numbered]:
    """Where indices have gaps: from the last frame not after `wanted`'s start to the first not before its end."""
    leading, following, beyond = deque[Numbered](maxlen=neighbours + 1), [], 0
    for image in images:
        if image[0] > wanted.start:
            following.append(image)
            break
        leading.append(image)
    for image in chain((leading.popleft() for _ in range(len(leading))), following, images):
        yield image
        beyond += image[0] >= wanted[-1]
        if beyond > neighbours:
            return


def encode(frame: Frame, runtime: Runtime) -> np.ndarray:
    """An array like the input's. Unchanged frames are the decoded arrays themselves."""
    if not frame.changed:
        return frame.recorded
    return runtime.run(to_images, frame.picture.colour, frame.recorded, frame.picture.alpha)[0]
