"""Classical motion estimates, which the networks correct instead of learning flow from nothing."""

import cv2
import numpy as np
import torch
from torch import Tensor

from evinterp.models.imaging import gradient, luma, shrink, smooth, smooth_widely

FLOW_SCALE = 4  # dense flows are kept at a quarter of the frame's size, in full-size pixels
SMALLEST_MATCHED = 64  # DIS needs room for a pyramid of patches


def dense_flow(start: Tensor, end: Tensor) -> Tensor:
    """DIS flow (Kroeger et al. 2016) between two [1, C, H, W] images, as [1, 2, H/4, W/4]."""
    height, width = start.shape[-2:]
    growth = (0, max(0, SMALLEST_MATCHED - height)), (0, max(0, SMALLEST_MATCHED - width))
    greys = [
        np.pad((luma(image)[0, 0].detach() * 255).round().clamp(0, 255).byte().cpu().numpy(), growth, "edge")
        for image in (start, end)
    ]
    matcher = cv2.DISOpticalFlow.create(cv2.DISOpticalFlow_PRESET_MEDIUM)
    matcher.setGradientDescentIterations(16)
    matcher.setVariationalRefinementIterations(3)
    flow = matcher.calc(greys[0], greys[1], None)[:height, :width]  # type: ignore[call-overload]
    small = cv2.resize(flow, (width // FLOW_SCALE, height // FLOW_SCALE), interpolation=cv2.INTER_AREA)
    return torch.from_numpy(small).permute(2, 0, 1)[None].contiguous().to(start.device)


def lucas_kanade(image: Tensor, errors: Tensor) -> tuple[Tensor, Tensor]:
    """The shifts of `image` that would best remove each channel of `errors`, at half their size.

    Returns shifts [batch, window, error, 2, h, w] for a narrow and a wide window, in the image's
    pixels, and how much texture each window had to go on, [batch, window, h, w].
    """
    slope = gradient(image)
    across, down = slope.split(1, 1)
    # Occluded pixels, whose errors no shift explains, would otherwise dominate the sums.
    weight = 1 / (1 + 100 * (errors * errors).sum(1, keepdim=True))
    weighted = slope * weight
    products = [weighted * across, weighted[:, 1:] * down, (weighted[:, None] * errors[:, :, None]).flatten(1, 2)]
    sums = shrink(torch.cat(products, 1), 2)
    windows = torch.stack([smooth(sums), smooth_widely(sums, 4)], 1)
    xx, xy, yy = windows[:, :, :3].split(1, 2)
    damping = 0.03 * (xx + yy) + 2e-5
    xx, yy = xx + damping, yy + damping
    along_x, along_y = windows[:, :, 3::2], windows[:, :, 4::2]
    determinant = xx * yy - xy * xy
    shifts = torch.stack([yy * along_x - xy * along_y, xx * along_y - xy * along_x], 3) / determinant[:, :, :, None]
    return shifts.clamp(-3, 3), (determinant[:, :, 0].log() + 16) / 4
