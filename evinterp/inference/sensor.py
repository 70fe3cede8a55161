"""Measures the event sensor's response over a whole recording."""

import numpy as np
import torch

from evinterp.inference.exposures import Exposures
from evinterp.inference.runtime import Runtime
from evinterp.ops.response import Response
from evinterp.recording.recording import Recording
from evinterp.recording.tensors import EventTensors
from evinterp.timeline import Timeline

_LONGEST_SHARP = 0.1  # of the period; the blur of a longer exposure would pass for a lower threshold


def measure_response(recording: Recording) -> tuple[Response, bool]:
    """The response, and whether the frames tell it; if not, it is the usual one."""
    runtime, lengths = Runtime(torch.device("cpu")), recording.frames.exposures_us
    events = EventTensors(recording, runtime.device)
    if lengths is not None and np.median(lengths) > _LONGEST_SHARP * Timeline(recording.frames.times_us).period_us:
        events = Exposures(recording, lengths, events).events or events
    return runtime.run(events.responses.overall)
