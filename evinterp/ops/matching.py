"""Classical motion estimates, which the networks correct instead of learning flow from nothing."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch
from torch import Tensor

from evinterp.ops.imaging import gradient, luma, shrink, smooth, smooth_widely

FLOW_SCALE = 4  # dense flows are kept at a quarter of the frame's size, in full-size pixels
SMALLEST_MATCHED = 64  # DIS needs room for a pyramid of patches


def host_flow(start: np.ndarray, end: np.ndarray, coarse: bool = False) -> np.ndarray:
    """The one dense flow estimator: DIS (Kroeger et al. 2016) between 8-bit grey images, as [H/4, W/4, 2].

    It takes and gives host arrays, so any thread may run it. `coarse` matches at quarter size, not half,
    in a third of the time.
    """
    height, width = start.shape
    growth = (0, max(0, SMALLEST_MATCHED - height)), (0, max(0, SMALLEST_MATCHED - width))
    matcher = cv2.DISOpticalFlow.create(cv2.DISOpticalFlow_PRESET_MEDIUM)
    matcher.setFinestScale(2 if coarse else 1)
    matcher.setGradientDescentIterations(16)
    matcher.setVariationalRefinementIterations(3)
    flow = matcher.calc(np.pad(start, growth, "edge"), np.pad(end, growth, "edge"), None)  # type: ignore[call-overload]
    return cv2.resize(flow[:height, :width], (width // FLOW_SCALE, height // FLOW_SCALE), interpolation=cv2.INTER_AREA)


def host_grey(image: Tensor) -> np.ndarray:
    """A [1, C, H, W] image as `host_flow` takes it."""
    return (luma(image)[0, 0].detach() * 255).round().clamp(0, 255).byte().cpu().numpy()


def flow_tensor(flow: np.ndarray, device: torch.device) -> Tensor:
    """What `host_flow` gives, as [1, 2, H/4, W/4]."""
    return torch.from_numpy(flow).permute(2, 0, 1)[None].contiguous().to(device)


def dense_flow(start: Tensor, end: Tensor, coarse: bool = False) -> Tensor:
    return flow_tensor(host_flow(host_grey(start), host_grey(end), coarse), start.device)


def dense_flows(start: Tensor, ends: Sequence[Tensor], coarse: bool = False) -> list[Tensor]:
    """`dense_flow` to several images, side by side."""
    own, others = host_grey(start), [host_grey(end) for end in ends]
    with ThreadPoolExecutor(min(len(ends), torch.get_num_threads())) as pool:
        flows = list(pool.map(lambda other: host_flow(own, other, coarse), others))
    return [flow_tensor(flow, start.device) for flow in flows]


def lucas_kanade(image: Tensor, errors: Tensor) -> tuple[Tensor, Tensor]:
    """The shifts of `image` that would best remove each channel of `errors`, at half their size.

    Returns shifts [batch, window, error, 2, h, w] for a narrow and a wide window, in the image's
    pixels, and how much texture each window had to go on, [batch, window, h, w].
    """
    slope = gradient(image)
    # Occluded pixels, whose errors no shift explains, would otherwise dominate the sums.
    weight = 1 / (1 + 100 * (errors * errors).sum(1, keepdim=True))
    sums = normal_equations(slope, errors, weight, 2)
    return solve_shifts(torch.stack([smooth(sums), smooth_widely(sums, 4)], 1))


def normal_equations(slope: Tensor, errors: Tensor, weight: Tensor, block: int) -> Tensor:
    """Block means of the products that a least-squares shift needs; smoothing them widens its window."""
    weighted = slope * weight
    products = (
        weighted * slope[:, :1],
        weighted[:, 1:] * slope[:, 1:],
        (weighted[:, None] * errors[:, :, None]).flatten(1, 2),
    )
    return torch.cat([shrink(product, block) for product in products], 1)


def solve_shifts(windows: Tensor, least_texture: float = 2e-5) -> tuple[Tensor, Tensor]:
    """The shifts and the texture, from normal equations [batch, window, product, h, w]."""
    xx, xy, yy = windows[:, :, :3].split(1, 2)
    damping = 0.03 * (xx + yy) + least_texture
    xx, yy = xx + damping, yy + damping
    along_x, along_y = windows[:, :, 3::2], windows[:, :, 4::2]
    determinant = xx * yy - xy * xy
    shifts = torch.stack([yy * along_x - xy * along_y, xx * along_y - xy * along_x], 3) / determinant[:, :, :, None]
    return shifts.clamp(-3, 3), (determinant[:, :, 0].log() + 16) / 4
