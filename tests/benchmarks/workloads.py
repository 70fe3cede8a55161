"""Makes the benchmark's recordings: a hand-held view of a textured wall, with a disc moving in front."""

from functools import cache
from pathlib import Path

import h5py
import numpy as np
import torch

from evinterp.api.simulate import START_US, watch
from evinterp.events import open_events
from evinterp.events.writers import Shot, write_recording
from evinterp.media import Events
from evinterp.simulation.rng import Rng
from evinterp.simulation.sensor import SensorSettings
from tests.rigs import World, write_video

SIZES = {"346x260": (260, 346), "640x480": (480, 640), "720p": (720, 1280), "1080p": (1080, 1920), "4k": (2160, 3840)}
THRESHOLDS = {"sparse": 0.6, "dense": 0.15}
PERIOD_US = 40_000
_STEPS = 2


class Workloads:
    """Files are made when first asked for, and reused from `folder` if they are there."""

    def __init__(self, folder: Path, frames: int):
        self.folder, self.frames = folder, frames
        folder.mkdir(parents=True, exist_ok=True)

    def _made(self, name, write):
        path = self.folder / f"{self.frames}-{name}"
        if not path.exists():
            write(path)
        return path

    def video(self, size):
        return self._made(f"{size}.mp4", lambda path: write_video(path, map(_world(size).at, range(self.frames)), 25))

    def recording(self, size, density, suffix="h5"):
        """Frames and events of one sensor, with the exposures stated."""

        def write(path):
            steps = range(_STEPS * (self.frames - 1) + 1)
            shots = (Shot(START_US + step * PERIOD_US // _STEPS, 100, _world(size).at(step / _STEPS)) for step in steps)
            settings = SensorSettings(THRESHOLDS[density])
            write_recording(path, SIZES[size], watch(shots, settings, Rng(0, torch.device("cpu")), _STEPS))

        return self._made(f"{size}-{density}.{suffix}", write)

    def events_only(self, size, density, suffix):
        """The same events as plain HDF5 columns, EVT 2.0, text or npz."""

        def write(path):
            events = Events.join(list(open_events(self.recording(size, density)).between(0, 2**62)))
            t, x, y, p = (
                events.t - START_US,
                events.x.astype(np.int64),
                events.y.astype(np.int64),
                events.p.astype(np.int64),
            )
            if suffix == "raw":
                words = np.stack([8 << 28 | t >> 6, p << 28 | (t & 63) << 22 | x << 11 | y], 1).astype("<u4")
                path.write_bytes(b"% evt 2.0\n% end\n" + words.tobytes())
            elif suffix == "txt":
                np.savetxt(path, np.stack([t, x, y, p], 1)[:1_000_000], "%d")
            elif suffix == "npz":
                np.savez(path, t=t, x=events.x, y=events.y, p=events.p)
            else:
                with h5py.File(path, "w") as file:
                    file.update({"t": t, "x": events.x, "y": events.y, "p": events.p.view(np.uint8)})

        return self._made(f"{size}-{density}-events.{suffix}", write)


@cache
def _world(size):
    return World(7, SIZES[size], speed=2)
