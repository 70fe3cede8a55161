"""All that decides a job's frames, so that segments of different jobs are never joined."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import av
import numpy as np

from evinterp.api.request import Request
from evinterp.files import as_paths, is_path
from evinterp.recording.recording import Recording
from evinterp.version import __version__
from evinterp.video.writer import Destination


def fingerprint(request: Request, recording: Recording, destination: Destination) -> dict[str, str]:
    """A digest of each thing, under the name that a message gives it. The device is free to change."""
    inputs, drawing = request.inputs, request.drawing
    options = {
        **{name: value for name, value in vars(inputs).items() if name not in ("frames", "events", "timestamps")},
        **{name: value for name, value in vars(drawing).items() if name != "timing"},
        **vars(drawing.timing),
        **vars(request.region),
        **request.command.options,
        **dict(zip(("start", "end"), inputs.span_s, strict=True)),
        "calibration": inputs.calibration and _stamps(as_paths(inputs.calibration)),
        "timestamps": _stamps([Path(given)]) if is_path(given := inputs.timestamps) else np.asarray(given).tolist(),
        "weights": [_digest([path.read_bytes()]) for path in request.networks.paths.values()],
        "no_events": not request.use_events,
        "compare": request.compare,
        "codec": destination.codec,
        "crf": destination.crf,
    }
    described = {f"--{name.replace('_', '-')}": value for name, value in options.items()} | {
        "the command": request.command.label,
        "the kind of output": destination.output.folder,
        "the version of evinterp or PyAV": (__version__, av.__version__),
        "the input": (_stamps([*recording.files, *recording.image_files]), _arrays(request, recording)),
    }
    return {name: _digest([repr(value).encode()]) for name, value in described.items()}


def _stamps(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    """Without their folders, which machines may mount in different places. Reading them whole would take too long."""
    return sorted({(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths if path.is_file()})


def _arrays(request: Request, recording: Recording) -> list[str]:
    digests, frames, stream = [], recording.frames, recording.events
    if request.inputs.frames is not None and not is_path(request.inputs.frames):
        digests.append(_digest(image.tobytes() for image in frames.read(0, len(frames))))
    if stream and request.inputs.events is not None and not is_path(request.inputs.events):
        blocks = stream.between(stream.facts.span_us[0], stream.facts.span_us[1] + 1)
        digests.append(_digest(column.tobytes() for block in blocks for column in vars(block).values()))
    return digests


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:16]
