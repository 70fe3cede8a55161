"""Estimates a clip's shutter from its blur."""

import numpy as np
import torch

from evinterp.inference.frame import Frame, with_neighbours
from evinterp.inference.match import match
from evinterp.inference.pixels import decode
from evinterp.inference.runtime import Runtime
from evinterp.models.deblurrer.shutter import Moving, ShutterFeatures, ShutterReader, likeliest_share, shutter_features
from evinterp.recording.recording import Recording

SHUTTER_RUNS, SHUTTER_RUN = 5, 5  # how many stretches are looked at, and their frames


def measure_shutter(recording: Recording, network: ShutterReader) -> float:
    """The share of the frame period that the blur in some frames, spread over the recording, implies."""
    frames, runtime = recording.frames, Runtime(network.prior.device)
    times = frames.times_us / recording.timeline.period_us

    def features(*trio: Frame | None) -> ShutterFeatures:
        outlined = any(frame and frame.picture.alpha is not None for frame in trio)
        earlier, own, later = (moving(frame, outlined) if frame else None for frame in trio)
        assert own
        with torch.autocast(runtime.device.type, enabled=False):  # its fits are small differences of large sums
            return shutter_features(earlier, own, later)

    def moving(frame: Frame, outlined: bool) -> Moving:
        links = frame.backward, frame.forward
        backward, forward = (link.flow if link else None for link in links)
        before, after = (abs(float(times[link.to] - times[frame.index])) if link else 1.0 for link in links)
        image = frame.picture.with_outline() if outlined else frame.picture.colour
        return Moving(image, backward, forward, (before, after))

    run = len(frames) if len(frames) <= 2 * SHUTTER_RUN else SHUTTER_RUN
    firsts = np.linspace(0, len(frames) - run, min(SHUTTER_RUNS, len(frames) // run)).round().astype(int).tolist()
    inputs = []
    for first in firsts:
        linked = match(decode(frames, range(first, first + run), runtime), runtime, find_cuts=True)
        for before, frame, after in with_neighbours(linked):
            before, after = before if frame.backward else None, after if frame.forward else None
            if (before and after) or (run == 2 and (before or after)):
                inputs.append(runtime.run(features, before, frame, after))
    if not any(each.moving.any() for each in inputs):
        return 0.0
    return runtime.run(lambda: float(likeliest_share(network(ShutterFeatures.join(inputs)))))
