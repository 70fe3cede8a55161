"""An event sensor: per-pixel thresholds on log brightness, with a real sensor's flaws."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from evinterp.ops.event_maps import EventBlock
from evinterp.simulation.rng import Rng


@dataclass(frozen=True)
class SensorSettings:
    """Times and rates are in the unit of the times given to `Sensor`."""

    threshold: float = 0.2
    negative_ratio: float = 1.0  # the threshold for darkening over that for brightening
    mismatch: float = 0.05  # spread of the thresholds between pixels
    dark: float = 0.02  # the luma below which the response stops being logarithmic
    lag: float = 0.0  # the photoreceptor's time constant, at mid grey
    refractory: float = 0.0
    shot_noise: float = 0.0  # noise in the log brightness that is compared with the threshold
    noise_rate: float = 0.0  # background events per pixel
    hot_pixels: int = 0
    hot_rate: float = 30.0
    flicker: float = 0.0  # amplitude in log brightness
    flicker_rate: float = 3.3
    loss: float = 0.0  # the share of events that the readout drops
    readout_rate: float = math.inf  # the most events per pixel that it passes on; a burst loses the rest

    @classmethod
    def draw(cls, rng: Rng, flawed: float) -> "SensorSettings":
        """A sensor from near ideal to poor, with time in frame periods. `flawed` is the chance of a poor one."""
        rough = rng.chance(flawed)
        threshold = rng.log_uniform(0.12, 0.4) if rng.chance(0.7) else rng.log_uniform(0.05, 1)
        return cls(
            threshold=threshold,
            negative_ratio=rng.log_uniform(0.7, 1.4) if rough else rng.uniform(0.85, 1.15),
            mismatch=rng.uniform(0.05, 0.35) if rough else rng.uniform(0.02, 0.12),
            dark=rng.log_uniform(0.01, 0.4) if rough else rng.log_uniform(0.008, 0.05),
            lag=rng.log_uniform(0.003, 0.08) * rough,
            refractory=rng.log_uniform(0.002, 0.06) * (rough and rng.chance(0.5)),
            shot_noise=threshold * rng.log_uniform(0.03, 0.3) * rough,
            noise_rate=rng.log_uniform(0.002, 0.2 if rough else 0.04),
            hot_pixels=rng.choice([0, 0, 0, 1, 3]),
            flicker=rng.log_uniform(0.01, 0.1) * (rough and rng.chance(0.1)),
            flicker_rate=rng.uniform(1, 4),
            loss=rng.uniform(0, 0.4) * (rough and rng.chance(0.4)),
            readout_rate=rng.log_uniform(0.5, 5) if rough and rng.chance(0.15) else math.inf,
        )


class Sensor:
    """Watches a sequence of luma images [height, width], taking log brightness as linear between them."""

    def __init__(self, settings: SensorSettings, rng: Rng, luma: Tensor, time: float) -> None:
        self.settings, self._rng, self._time, self._width = settings, rng, time, luma.shape[1]
        area = luma.numel()
        self._rise = settings.threshold * (rng.normals(area) * settings.mismatch).exp()
        self._fall = self._rise * settings.negative_ratio * (rng.normals(area) * settings.mismatch / 2).exp()
        self._filtered = self._seen = self._log(luma, time)
        self._level = self._seen + (rng.uniforms(area) - 0.5) * self._rise * 1.4
        self._hot = rng.indices(area, settings.hot_pixels)

    def _log(self, luma: Tensor, time: float) -> Tensor:
        flicker = self.settings.flicker * math.sin(2 * math.pi * self.settings.flicker_rate * time)
        return (luma.flatten() + self.settings.dark).log() + flicker

    def advance(self, luma: Tensor, time: float) -> EventBlock:
        """The events up to `time`, with their times as fractions of this step."""
        settings, step = self.settings, time - self._time
        target = self._log(luma, time)
        if settings.lag:  # dim pixels respond more slowly
            lag = settings.lag * 0.6 / (luma.flatten() + 0.1)
            target = torch.lerp(self._filtered, target, step / (step + lag))
        self._filtered = target
        if settings.shot_noise:
            target = target + self._rng.normals(len(target)) * settings.shot_noise
        parts = [self._crossings(target, step), self._noise(step)]
        phase, pixel, brighter = (torch.cat(column) for column in zip(*parts, strict=True))
        self._seen, self._time = target, time
        order = phase.argsort()
        loss = max(settings.loss, 1 - settings.readout_rate * step * len(target) / max(len(order), 1))
        if loss:
            order = order[self._rng.uniforms(len(order)) > loss]
        pixel = pixel[order]
        return EventBlock(phase[order], pixel % self._width, pixel // self._width, brighter[order])

    def _crossings(self, target: Tensor, step: float) -> tuple[Tensor, Tensor, Tensor]:
        change = target - self._seen
        # Whatever change falls in the dead time after an event is lost, as if the threshold were higher.
        missed = change.abs() * (self.settings.refractory / step)
        stride = torch.where(target > self._level, self._rise + missed, -self._fall - missed)
        count = ((target - self._level) / stride).long()
        pixel = torch.repeat_interleave(count)
        nth = torch.arange(1, len(pixel) + 1, device=pixel.device) - (count.cumsum(0) - count)[pixel]
        phase = ((self._level - self._seen)[pixel] + nth * stride[pixel]) / change[pixel]
        self._level = self._level + count * stride
        return phase.nan_to_num().clamp(0, 1), pixel, stride[pixel] > 0

    def _noise(self, step: float) -> tuple[Tensor, Tensor, Tensor]:
        rng, area = self._rng, len(self._level)
        background = rng.indices(area, int(self.settings.noise_rate * step * area + rng.random()))
        pixel = torch.cat([background, self._hot.repeat(int(self.settings.hot_rate * step + rng.random()))])
        return rng.uniforms(len(pixel)), pixel, rng.uniforms(len(pixel)) < 0.6


def record(settings: SensorSettings, rng: Rng, lumas: Tensor, times: list[float]) -> EventBlock:
    """All the events of a short sequence [time, height, width]."""
    sensor = Sensor(settings, rng, lumas[0], times[0])
    blocks = []
    for luma, start, end in zip(lumas[1:], times, times[1:], strict=False):
        block = sensor.advance(luma, end)
        blocks.append(block._replace(time=block.time * (end - start) + start))
    return EventBlock(*(torch.cat(column) for column in zip(*blocks, strict=True)))
