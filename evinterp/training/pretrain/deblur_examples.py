"""Simulated examples for the deblurrer. Some come with a wrong shutter or wrong flows, as real frames do."""

from typing import NamedTuple

import torch
from torch import Tensor

from evinterp.models.deblurrer.exposure import PHASES, TIMED_PHASES, Exposure, Side, double_integral, frames_only
from evinterp.ops.blur import KNOTS, knot_phases
from evinterp.ops.event_maps import CONTEXT, EventBlock, event_maps
from evinterp.ops.imaging import halve, luma
from evinterp.ops.response import fit_response
from evinterp.simulation.filming import Take
from evinterp.simulation.rig import observe
from evinterp.simulation.rng import Rng
from evinterp.simulation.scene import FootageScene, Scene
from evinterp.training.pretrain.blurry_clips import MIDDLE, Clip, draw_shutters, film_clip, flow_between, layered_scene
from evinterp.training.pretrain.material import Material

EVENT_SHARE = 0.6


class Example(NamedTuple):
    exposure: Exposure
    sharp: Tensor  # at mid-exposure; highlights exceed 1
    knots: Tensor  # the luma at each
    trajectory: Tensor
    has_trajectory: Tensor
    gamma: Tensor


def make_examples(rng: Rng, material: Material, size: int) -> list[Example]:
    if material.clips and rng.chance(0.2):
        return film(rng, FootageScene(rng, rng.choice(material.clips), size, rng.choice([4, 6, 8])))
    return film(rng, layered_scene(rng, material, size, sway_share=0.33, soft_share=0.1))


def film(rng: Rng, scene: Scene) -> list[Example]:
    """Blurs a scene with a random camera."""
    shutter = 1.0 if rng.chance(0.2) else rng.uniform(0.35, 1) if rng.chance(0.88) else rng.uniform(0.01, 0.35)
    shutters, ghosted, count = draw_shutters(rng, shutter), rng.chance(0.25), rng.choice([5, 7, 7, 11])
    instants = [3, count, count, count, 3] if ghosted else [1, 7, 15, 7, 1]
    clip = film_clip(rng, scene, shutters, instants, ghosted)
    exposure = _believed(rng, scene, clip, shutters)
    take, phases = clip.takes[2], knot_phases(rng.device)
    knots, sharp = scene.render(MIDDLE + phases * shutter), take.instants[len(take.instants) // 2]
    if rng.chance(EVENT_SHARE):
        exposure = _add_events(rng, exposure, *_with_context(scene, take, shutter, knots))
    motion = scene.motion(torch.full_like(phases, MIDDLE), MIDDLE + phases * shutter)
    trajectory = torch.zeros_like(exposure.event_trajectory[0]) if motion is None else motion.flows.flatten(0, 1)
    return [
        Example(
            Exposure(*(plane[0] for plane in exposure)),
            sharp.clamp(max=1) if clip.gamma == 1 else sharp.clone(),
            luma(knots.clamp(max=1))[:, 0],
            trajectory,
            trajectory.new_tensor(motion is not None),
            trajectory.new_full((1, 1, 1), clip.gamma),
        )
    ]


def _believed(rng: Rng, scene: Scene, clip: Clip, shutters: list[float]) -> Exposure:
    """The middle frame as `deblur` would come to know it."""
    factor, wrong = 1 + rng.gauss(0, 0.09) * rng.chance(0.6), rng.uniform(0.15, 1)
    mistaken = rng.chance(0.06 if shutters[2] > 0.3 else 0.4)
    shutters = [wrong if mistaken else min(each * factor, 1) for each in shutters]
    missing, coarse = rng.choice([1, 3]) if rng.chance(0.22) else None, rng.chance(0.6)
    astray = rng.field(2, clip.frames[0].shape[-1] // 4, rng.randint(2, 5)) * rng.log_uniform(1, 8) * rng.chance(0.04)

    def side(index: int, beyond: int) -> Side:
        flow = flow_between(rng, scene, clip, 2, index, coarse) + astray * (index - 2)
        onward = flow_between(rng, scene, clip, index, beyond, True) if rng.chance(0.8) else None
        return Side(clip.frames[index], flow, shutters[index], onward=onward)

    sides = [None if index == missing else side(index, beyond) for index, beyond in ((1, 0), (3, 4))]
    return frames_only(clip.frames[2], sides, shutters[2])


def _with_context(scene: Scene, take: Take, shutter: float, knots: Tensor) -> tuple[Tensor, list[float]]:
    """All that was rendered of an exposure, and a picture on either side of it, in order, with their phases."""
    margins = take.phases.new_tensor([-0.5 - CONTEXT, 0.5 + CONTEXT])
    phases, order = torch.cat([take.phases, take.phases.new_tensor(KNOTS), margins]).sort()
    return torch.cat([take.instants, knots, scene.render(MIDDLE + margins * shutter)])[order], phases.tolist()


def _add_events(rng: Rng, exposure: Exposure, instants: Tensor, times: list[float]) -> Exposure:
    events, view = observe(rng, instants, times, one_sensor=0.7, flawed=0.5)
    if rng.chance(0.15):  # some cameras record events only while the shutter is open
        events = EventBlock(*(column[events.time.abs() < 0.5] for column in events))
    maps = event_maps([events], PHASES, view)
    # In use, the response is fitted to neighbouring exposures; this spares simulating their events.
    start, end = (halve(luma(instants[index, None]).clamp(max=1)) for index in (1, -2))
    response = fit_response(start, end, maps.rows(-1, None).since(maps.rows(0, 1)).each(halve), halve(view.coverage))
    response = response._replace(threshold=response.threshold * rng.gauss(1, 0.04 if rng.chance(0.85) else 0.15))
    return exposure.with_events(
        double_integral(luma(exposure.blurry), response.change(maps).transpose(0, 1), response),
        maps.timing()[[PHASES.index(phase) for phase in TIMED_PHASES]],
        view.coverage,
        response.threshold,
    )
