"""An event sensor mounted beside a camera, as well or as badly as users mount them."""

import math

import torch
from torch import Tensor

from evinterp.ops.event_maps import EventBlock, SensorView
from evinterp.ops.imaging import pixel_grid, sample, smooth
from evinterp.simulation.rng import Rng
from evinterp.simulation.sensor import SensorSettings, record


def observe(
    rng: Rng, frames: Tensor, times: list[float], one_sensor: float = 0.5, flawed: float = 0.55
) -> tuple[EventBlock, SensorView]:
    """The events of a random sensor that watches square RGB frames, and where it is believed to look.

    `one_sensor` is the chance that it shares the frames' pixels, and `flawed` that it is far from ideal.
    """
    size = frames.shape[-1]
    settings = SensorSettings.draw(rng, flawed)
    colours = torch.tensor([0.299, 0.587, 0.114], device=rng.device)
    if settings.lag:  # a real sensor does not weigh colours as luma does
        colours = colours * (rng.normals(3) * 0.3).exp()
    lumas = torch.einsum("c,tchw->thw", colours / colours.sum(), frames)
    if rng.chance(one_sensor):
        events, view = record(settings, rng, lumas, times), SensorView((size, size), (size, size), rng.device)
    else:
        events, view = _second_camera(rng, settings, lumas, times)
        events = events._replace(time=events.time + rng.gauss(0, 0.02) * rng.chance(0.5))
    return (_block_part(rng, events, view) if rng.chance(0.12) else events), view


def _second_camera(
    rng: Rng, settings: SensorSettings, lumas: Tensor, times: list[float]
) -> tuple[EventBlock, SensorView]:
    size = lumas.shape[-1]
    density = rng.log_uniform(0.55, 1.4) if rng.chance(0.85) else rng.log_uniform(0.25, 0.55)
    side, angle = round(size * density * 1.04), rng.gauss(0, 0.03)
    cos, sin = density * math.cos(angle), density * math.sin(angle)
    to_sensor = torch.tensor([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    to_sensor[:2, 2] = (side - 1) / 2 - to_sensor[:2, :2].sum(1) * (size - 1) / 2
    back = to_sensor.inverse().to(rng.device)
    believed = torch.einsum("ij,bjhw->bihw", back[:2, :2], pixel_grid(side, side, rng.device)) + back[:2, 2, None, None]
    parallax = rng.log_uniform(1, 8) if rng.chance(0.12) else rng.log_uniform(0.03, 0.8)
    image = lumas[None]
    for _ in range(int(rng.random() * 1.5 + 0.3 / density**2)):
        image = smooth(image)
    events = record(settings, rng, sample(image, believed + rng.field(2, side, 2) * parallax)[0], times)
    if rng.chance(0.5):
        return events, SensorView((size, size), (side, side), rng.device, to_sensor)
    x, y = believed[0, :, events.y, events.x]
    seen = (torch.minimum(x, y) >= 0) & (torch.maximum(x, y) <= size - 1)
    events = EventBlock(events.time[seen], x[seen], y[seen], events.brighter[seen])
    return events, SensorView((size, size), (size, size), rng.device, pitch=rng.uniform(0.95, 1.05) / density)


def _block_part(rng: Rng, events: EventBlock, view: SensorView) -> EventBlock:
    """Removes the events beyond a line. The view usually knows of it."""
    height, width = view.size
    angle, reach = rng.uniform(0, 2 * math.pi), rng.uniform(-0.1, 0.4) * width

    def kept(x: Tensor, y: Tensor) -> Tensor:
        return (x - width / 2) * math.cos(angle) + (y - height / 2) * math.sin(angle) < reach

    if rng.chance(0.7):
        view.coverage = view.coverage * view.to_frames(kept(*pixel_grid(height, width, rng.device).split(1, 1)).float())
    keep = kept(events.x / view.cell, events.y / view.cell)
    return EventBlock(*(column[keep] for column in events))
