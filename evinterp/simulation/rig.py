"""An event sensor mounted beside a camera, as well or as badly as users mount them."""

import math

import torch
from torch import Tensor

from evinterp.models.event_maps import EventBlock, SensorView
from evinterp.models.imaging import pixel_grid, sample, smooth
from evinterp.simulation.dice import Dice
from evinterp.simulation.sensor import SensorSettings, record


def observe(
    dice: Dice, frames: Tensor, times: list[float], one_sensor: float = 0.5, flawed: float = 0.55
) -> tuple[EventBlock, SensorView]:
    """The events of a random sensor that watches square RGB frames, and where it is believed to look.

    `one_sensor` is the chance that it shares the frames' pixels, and `flawed` that it is far from ideal.
    """
    size = frames.shape[-1]
    settings = SensorSettings.draw(dice, flawed)
    colours = torch.tensor([0.299, 0.587, 0.114], device=dice.device)
    if settings.lag:  # a real sensor does not weigh colours as luma does
        colours = colours * (dice.normals(3) * 0.3).exp()
    lumas = torch.einsum("c,tchw->thw", colours / colours.sum(), frames)
    if dice.chance(one_sensor):
        events, view = record(settings, dice, lumas, times), SensorView((size, size), (size, size), dice.device)
    else:
        events, view = _second_camera(dice, settings, lumas, times)
        events = events._replace(time=events.time + dice.gauss(0, 0.02) * dice.chance(0.5))
    return (_block_part(dice, events, view) if dice.chance(0.12) else events), view


def _second_camera(
    dice: Dice, settings: SensorSettings, lumas: Tensor, times: list[float]
) -> tuple[EventBlock, SensorView]:
    size = lumas.shape[-1]
    density = dice.log_uniform(0.55, 1.4) if dice.chance(0.85) else dice.log_uniform(0.25, 0.55)
    side, angle = round(size * density * 1.04), dice.gauss(0, 0.03)
    cos, sin = density * math.cos(angle), density * math.sin(angle)
    to_sensor = torch.tensor([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    to_sensor[:2, 2] = (side - 1) / 2 - to_sensor[:2, :2].sum(1) * (size - 1) / 2
    back = to_sensor.inverse().to(dice.device)
    believed = (
        torch.einsum("ij,bjhw->bihw", back[:2, :2], pixel_grid(side, side, dice.device)) + back[:2, 2, None, None]
    )
    parallax = dice.log_uniform(1, 8) if dice.chance(0.12) else dice.log_uniform(0.03, 0.8)
    image = lumas[None]
    for _ in range(int(dice.random() * 1.5 + 0.3 / density**2)):
        image = smooth(image)
    events = record(settings, dice, sample(image, believed + dice.field(2, side, 2) * parallax)[0], times)
    if dice.chance(0.5):
        return events, SensorView((size, size), (side, side), dice.device, to_sensor)
    x, y = believed[0, :, events.y, events.x]
    seen = (torch.minimum(x, y) >= 0) & (torch.maximum(x, y) <= size - 1)
    events = EventBlock(events.time[seen], x[seen], y[seen], events.brighter[seen])
    return events, SensorView((size, size), (size, size), dice.device, pitch=dice.uniform(0.95, 1.05) / density)


def _block_part(dice: Dice, events: EventBlock, view: SensorView) -> EventBlock:
    """Removes the events beyond a line. The view usually knows of it."""
    height, width = view.size
    angle, reach = dice.uniform(0, 2 * math.pi), dice.uniform(-0.1, 0.4) * width

    def kept(x: Tensor, y: Tensor) -> Tensor:
        return (x - width / 2) * math.cos(angle) + (y - height / 2) * math.sin(angle) < reach

    if dice.chance(0.7):
        view.coverage = view.coverage * view.to_frames(
            kept(*pixel_grid(height, width, dice.device).split(1, 1)).float()
        )
    keep = kept(events.x / view.cell, events.y / view.cell)
    return EventBlock(*(column[keep] for column in events))
