"""The record that every stage passes on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

if TYPE_CHECKING:
    from evinterp.inference.instants import Instants


class Picture(NamedTuple):
    """[1, channel, height, width] in [0, 1], padded, on the device. Colour is premultiplied by alpha."""

    colour: Tensor
    alpha: Tensor | None = None  # None: opaque

    def opacity(self) -> Tensor:
        return torch.ones_like(self.colour[:, :1]) if self.alpha is None else self.alpha

    def with_outline(self) -> Tensor:
        """Colour and alpha mixed, so that a shape of any colour stands out and its motion can be found."""
        return (self.colour + self.opacity()) / 2


class Link(NamedTuple):
    """The flow to a neighbouring input frame."""

    to: int
    flow: Tensor


class Restoration(NamedTuple):
    """What deblurring learned about an input frame's exposure."""

    length_us: float
    gap_after: bool  # events were recorded during this exposure and the next, but not between them
    instants: "Instants | None"  # unless the frame was sharp, or only its middle is needed


@dataclass(frozen=True, eq=False)
class Frame:
    position: float  # the time, in input frames
    picture: Picture
    recorded: np.ndarray  # the input frame as decoded; for a new frame, a neighbour's, which gives size and type
    changed: bool = False  # whether `picture` differs from `recorded`

    # Input frames, from `match` and `restore`:
    backward: Link | None = None
    forward: Link | None = None
    cut_before: bool = False
    cut_after: bool = False
    restoration: Restoration | None = None

    # Output frames, from `interpolate`:
    keys: tuple["Frame", ...] = ()  # the two input frames that it belongs between, or a clip's only one
    used_events: bool = False

    @property
    def index(self) -> int:
        """An input frame's number."""
        return round(self.position)


def with_neighbours(frames: Iterable[Frame]) -> Iterator[tuple[Frame | None, Frame, Frame | None]]:
    before, frame = None, None
    for after in chain(frames, [None]):
        if frame is not None:
            yield before, frame, after
        before, frame = frame, after
