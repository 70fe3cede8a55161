"""Finds where anything happens in a pair or an exposure. Before a still camera, the rest needs no network."""

from torch import Tensor

from evinterp.inference.regions import enclosing
from evinterp.models.deblurrer.exposure import Exposure
from evinterp.models.deblurrer.restoration import motion_mask
from evinterp.models.interpolator.pair import Window
from evinterp.ops.blur import extent
from evinterp.ops.imaging import halve, luma, shrink, smooth

_LARGEST_SHARE = 0.85  # of the frame; above it there is little to save
_FAINTEST_CHANGE = 0.008, 0.03  # in black and added in white: just above what a codec leaves in still parts
_FAINTEST_SHIFT = 0.4  # of the fine detail: what a shift by a quarter of a pixel changes, which a blend draws well
_FAINTEST_EVENTS = 0.1  # in log luma, above the sensor's noise
_MOST_LENGTHENING = 1.4  # restoring corrects a blur's length, and may find that a slight one counts


def moving_region(start: Tensor, end: Tensor, fired: Tensor | None) -> Window | None:
    """None if nothing happens.

    `fired` is the log change that the events between the frames add up to, regardless of sign.
    """
    grey = halve(luma(start))
    tolerance = _FAINTEST_CHANGE[0] + _FAINTEST_CHANGE[1] * grey + _FAINTEST_SHIFT * (grey - smooth(grey)).abs_()
    active = halve(halve(start - end).abs_().amax(1, keepdim=True) - tolerance) > 0
    if fired is not None:
        fired = smooth(shrink(fired, 4))
        active |= fired > _FAINTEST_EVENTS + 2 * fired.clamp(max=_FAINTEST_EVENTS).mean()
    return enclosing(active, start[0, 0].numel(), _LARGEST_SHARE)


def blurred_region(exposure: Exposure, trajectory: Tensor) -> Window | None:
    """Around all that the deblurrer would change, with room for the longest blur."""
    cells = motion_mask(exposure, trajectory * _MOST_LENGTHENING) > 0
    return enclosing(cells, exposure.coverage.numel(), _LARGEST_SHARE, round(float(extent(trajectory).max())))
