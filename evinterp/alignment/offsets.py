"""What a geometry leaves in one pair of frames, such as parallax, as a smooth field of offsets."""

from typing import NamedTuple

import cv2
import numpy as np

from evinterp.alignment.geometry import Geometry, mesh, pixel_centres, projected
from evinterp.alignment.matcher import Matcher
from evinterp.alignment.signals import EventGrid, FramePair, detail
from evinterp.events.stream import EventStream

_SIZE = 256  # cells along the sensor's longer side, at most
_MESH_NODES = 65
_BINS = 16  # per frame period
_SHUTTERS = 1 / _BINS, 0.25, 0.5, 0.75, 1  # in frame periods; the first is as good as instant
_BLUR_GAIN = 0.15  # blurred sums also match misplaced events a little better, so they must win by this `_gain`
_DELAY = 1 / _BINS  # about a dimly lit sensor's lag, and below what the alignment's clock is sure to correct
_PATCH, _SMOOTHING, _WINDOW = 12, 3.0, 5.0  # in cells: for the search, for its result, and for judging that
_NOISE = 0.02  # of the mean energy; places with less count as empty, not as matching
_FLOOR = 0.1  # added to every mismatch, so that a trifle gained on a near-perfect match does not count
_STRAIGHT = 0.15  # an edge is straight if less of its gradients' energy than this lies along it
# An offset fades in over each of these ranges. Laxer ones follow a real sensor's noise, and cost sharpness.
_MATCH = 0.55, 0.7  # the correlation around it
_GAIN = 0.15, 0.3  # the share of the mismatch there that it removes
_LENGTH = 0.3, 0.6  # in cells; events run late by about this much where nothing is misplaced
_SHARPNESS = 0.85, 0.95  # the correlation of the sums with and without blur; heavy blur shifts bright edges
_PAIR_GAIN = 0.03  # of the whole pair's mismatch; well-aligned pairs stay below it


class _Sums(NamedTuple):
    """The events' change over a pair. Blur and a sensor's lag both look like offsets, unless they are allowed for."""

    exposed: np.ndarray  # from the mean of one exposure to that of the next, at the shutter that fits best
    delayed: np.ndarray  # the same, a little later
    instant: np.ndarray  # with no blur


def offset_field(
    stream: EventStream, geometry: Geometry, pair: FramePair, frame_size: tuple[int, int], extent: tuple[int, int]
) -> np.ndarray | None:
    """What to add to the event coordinates of `mesh(extent)`; None unless that clearly helps.

    The pair's times are on the events' clock.
    """
    matcher = Matcher(stream, frame_size, [pair], geometry, _SIZE)
    if min(matcher.grid.size) < 3 * _PATCH:  # too few patches for a search over several scales
        return None
    warped, seen = matcher.warped(geometry)
    change = _normalised(warped[0] * seen)
    sums = _event_sums(matcher.grid, pair, change, seen)
    flow = _smooth_flow(change, sums.exposed)
    flow *= _trust(change, sums, flow)[..., None]
    before = max((change * each).mean() for each in (sums.exposed, sums.delayed))
    if _gain(before, (change * _normalised(_moved(sums.exposed, flow))).mean()) < _PAIR_GAIN:
        return None
    cells = projected(geometry.on_sensor(mesh(extent, _MESH_NODES)), matcher.grid.from_sensor)
    return cv2.remap(flow, cells, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) * matcher.grid.cell


def _event_sums(grid: EventGrid, pair: FramePair, change: np.ndarray, seen: np.ndarray) -> _Sums:
    edges = np.arange(-_BINS // 2, _BINS * 3 // 2 + 2) / _BINS
    bins, middles = grid.sums(pair.start_us + edges * (pair.end_us - pair.start_us)), (edges[1:] + edges[:-1]) / 2

    def between_exposures(shutter: float, delay: float = 0) -> np.ndarray:
        weights = ((0.5 - np.abs(middles - delay - 0.5)) / shutter + 0.5).clip(0, 1).astype(np.float32)
        return _normalised(detail(np.tensordot(weights, bins, 1)) * seen)

    by_shutter = {shutter: between_exposures(shutter) for shutter in _SHUTTERS}
    match, instant = {shutter: (change * sums).mean() for shutter, sums in by_shutter.items()}, _SHUTTERS[0]
    best = max(match, key=match.__getitem__)
    best = best if _gain(match[instant], match[best]) > _BLUR_GAIN else instant
    return _Sums(by_shutter[best], between_exposures(best, _DELAY), by_shutter[instant])


def _smooth_flow(change: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """From the frames' change to the events. Places that match well fill in for those that do not."""
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    search.setFinestScale(0)
    search.setPatchSize(_PATCH)
    search.setPatchStride(_PATCH // 3)
    search.setVariationalRefinementIterations(0)
    flow = search.calc(_even_contrast(change), _even_contrast(sums), np.zeros((*change.shape, 2), np.float32))
    weight = _correlation(change, _moved(sums, flow), _SMOOTHING).clip(0) ** 4 + 1e-6
    flow = _across_edges(flow, change) * weight[..., None]
    return _blurred(flow, _SMOOTHING) / _blurred(weight, _SMOOTHING)[..., None]


def _trust(change: np.ndarray, sums: _Sums, flow: np.ndarray) -> np.ndarray:
    """From 0 to 1, how clearly the flow helps at each place."""
    before = np.maximum(*(_correlation(change, each, _WINDOW) for each in (sums.exposed, sums.delayed)))
    after = _correlation(change, _moved(sums.exposed, flow), _WINDOW)
    tests = [
        (after, _MATCH),
        (_gain(before, after), _GAIN),
        (np.linalg.norm(flow, axis=2), _LENGTH),
        (_correlation(sums.exposed, sums.instant, _WINDOW), _SHARPNESS),
    ]
    passed = [((value - low) / (high - low)).clip(0, 1) for value, (low, high) in tests]
    return _blurred(np.prod(passed, 0), _SMOOTHING / 2)


def _gain(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The share of the mismatch that goes between two correlations."""
    return (after - before) / (1 + _FLOOR - before)


def _across_edges(flow: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Without the part that runs along straight edges, which the picture cannot tell."""
    down, across = np.gradient(image)
    xx, xy, yy = (_blurred(each, _WINDOW) for each in (across * across, across * down, down * down))
    strong = np.arctan2(2 * xy, xx - yy) / 2
    along = np.dstack([-np.sin(strong), np.cos(strong)])
    weak_share = 0.5 - np.hypot(xx - yy, 2 * xy) / (2 * (xx + yy) + 1e-9)
    unknown = (1 - weak_share / _STRAIGHT).clip(0, 1)
    return flow - along * ((flow * along).sum(2) * unknown)[..., None]


def _normalised(image: np.ndarray) -> np.ndarray:
    return image / np.float32(np.sqrt(np.square(image).mean()) + 1e-9)


def _even_contrast(image: np.ndarray) -> np.ndarray:
    """As bytes. The search compares levels, and a sensor's gain varies over the picture."""
    return (image / np.sqrt(_blurred(image * image, _WINDOW) + 5 * _NOISE) * 40 + 128).clip(0, 255).astype(np.uint8)


def _blurred(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _moved(image: np.ndarray, flow: np.ndarray) -> np.ndarray:
    return cv2.remap(image, pixel_centres(image.shape) + flow, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def _correlation(a: np.ndarray, b: np.ndarray, sigma: float) -> np.ndarray:
    return _blurred(a * b, sigma) / np.sqrt((_blurred(a * a, sigma) + _NOISE) * (_blurred(b * b, sigma) + _NOISE))
