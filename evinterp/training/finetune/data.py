"""What the tuning of both networks shares: crops, held-out places and textures to replay."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch.utils.data import default_collate

from evinterp.ops.imaging import resize
from evinterp.simulation.patterns import dead_leaves
from evinterp.simulation.rng import Rng
from evinterp.training.finetune.real_pairs import Part, draw_place
from evinterp.training.pretrain.material import Material

Example = TypeVar("Example")

SIDE = 128
CROPS = 8  # from each place read
VALIDATION_PLACES = 8
CYCLE_WEIGHT, REPLAY_WEIGHT = 0.3, 0.5


def replay_material(rng: Rng, parts: Sequence[Part], own_frames: bool) -> Material:
    """Textures for replayed scenes, which remind the network of what exact supervision taught it."""
    photos = [torch.from_numpy(dead_leaves(rng.randrange(2**31), 256, 256)).permute(2, 0, 1) for _ in range(4)]
    for _ in range(12 * own_frames):
        part, index = draw_place(rng, parts, 1)
        image = part.images(index, index + 1)[0].expand(1, 3, -1, -1)
        scale = min(1, 720 / min(image.shape[2:]))
        photos.append(
            (resize(image, (round(image.shape[2] * scale), round(image.shape[3] * scale)))[0] * 255).byte().cpu()
        )
    return Material(photos, [])


def spread_places(parts: Sequence[Part], span: int) -> Iterator[tuple[Part, int]]:
    """Evenly spaced places in each part."""
    for part in parts:
        last = len(part.recording.frames) - 1 - span
        for index in np.unique(np.linspace(0, last, max(2, VALIDATION_PLACES // len(parts))).astype(int)).tolist():
            yield part, index


def in_batches(examples: list[Example]) -> Iterator[Example]:
    return (default_collate(examples[first : first + CROPS]) for first in range(0, len(examples), CROPS))
