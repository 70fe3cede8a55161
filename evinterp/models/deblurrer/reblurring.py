"""What each recorded frame says is wrong with a sharp estimate. None of this is learned."""

import torch
from torch import Tensor

from evinterp.models.deblurrer.exposure import Exposure
from evinterp.ops.blur import Deconvolver, SteppedBlur, extent, knot_phases
from evinterp.ops.imaging import length, luma, shrink, smooth_widely, squash

DAMPINGS = (0.006, 0.05)
JOINT_DAMPING = 0.015
BRIGHTEST = 2.5  # a highlight's value may exceed white, where the camera clipped it


def neighbour_trajectories(exposure: Exposure) -> list[Tensor]:
    """The motion within the previous and the next exposure, on this frame's grid."""
    inner, outer = (flows.unflatten(1, (2, 1, 2)) for flows in (exposure.flows, exposure.outer_flows))
    times = knot_phases(inner.device).view(1, 1, -1, 1, 1, 1) * exposure.side_shutters[:, :, None, None]
    straight, bent = (outer + inner) / 2 * times, (outer - inner) / 2 * times**2
    return [bent[:, 0] - straight[:, 0], bent[:, 1] + straight[:, 1]]


def neighbour_gains(exposure: Exposure) -> Tensor:
    """What evens out a change of light or of gain between the frames, at quarter size."""
    own, others = shrink(luma(exposure.blurry), 4), shrink(exposure.neighbours, 4)
    weight = exposure.visible / (1 + 400 * (others - own).square())  # large differences are occlusions
    return (smooth_widely(own * weight, 8) + 0.01) / (smooth_widely(others * weight, 8) + 0.01)


def describe(trajectory: Tensor) -> Tensor:
    """A blur's length and axis, as three channels. It has no direction, so the angle is doubled."""
    chord = trajectory[:, -1] - trajectory[:, 0]
    x, y = (chord / (length(chord) + 1)).split(1, 1)
    return torch.cat([x * x - y * y, 2 * x * y, squash(extent(trajectory), 8)], 1)


def expose(blur: SteppedBlur, sharp: Tensor, gamma: Tensor) -> Tensor:
    """What a camera records that adds up value ** gamma and clips at white. `blur` may hold several for each sample."""
    light = sharp.clamp(1e-3, BRIGHTEST).log_().mul_(gamma).exp_()
    blurred = blur(light.repeat(blur.batch // len(light), 1, 1, 1)).unflatten(0, (-1, len(light)))
    return blurred.log_().div_(gamma).clamp_(max=0).exp_()


def to_chroma(image: Tensor) -> Tensor:
    """Red and blue less the luma."""
    return image[:, ::2] - luma(image)


def from_chroma(chroma: Tensor) -> Tensor:
    """The RGB, with no luma, that has this chroma."""
    red, blue = chroma.split(1, 1)
    return torch.cat([red, red * (-0.299 / 0.587) - blue * (0.114 / 0.587), blue], 1)


def wiener_steps(filters: Deconvolver, errors: Tensor, chroma_error: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """Changes that would remove errors [view, batch, 1, h, w]: seven to the luma, and one to the chroma.

    The views are this frame, its two neighbours, and this frame with a shorter and a longer blur. The first three
    are also solved jointly, since each is blurred its own way and keeps frequencies that the others lost.
    """
    views, batch = errors.shape[:2]
    kernel, power = filters.kernel.unflatten(0, (views, batch)), filters.power.unflatten(0, (views, batch))
    matched = (filters.patches.spectra(errors.flatten(0, 1)) * filters.kernel.conj()).unflatten(0, (views, batch))
    damped = filters.roughness * JOINT_DAMPING
    joint = power[0] + (power[1:3] * known.transpose(0, 1)[..., None, None, None]).sum(0) + damped
    steps = [matched[0] * (power[0] + damping * filters.roughness).reciprocal_() for damping in DAMPINGS]
    steps += [*(matched[:3] * joint.reciprocal_()), *(matched[3:] * (power[3:] + damped).reciprocal_())]
    steps.append(filters.patches.spectra(chroma_error) * (kernel[0].conj() * (power[0] + 2 * damped).reciprocal_()))
    changes = filters.patches.image(torch.cat(steps, 1))
    return changes[:, :-2], changes[:, -2:]
