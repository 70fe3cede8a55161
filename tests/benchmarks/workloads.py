"""Makes the benchmark's videos and recordings of a scene."""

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
from tests.benchmarks.scenes import open_scene
from tests.rigs import write_video

SIZES = {"346x260": (260, 346), "640x480": (480, 640), "720p": (720, 1280), "1080p": (1080, 1920), "4k": (2160, 3840)}
THRESHOLDS = {"sparse": 0.6, "dense": 0.15}
EVENT_FORMATS = "aedat4", "h5", "evt2.raw", "evt3.raw", "npz", "txt"
PERIOD_US = 40_000
_STEPS = 2
_MOST_LINES = 2_000_000


class Workloads:
    """Files are made when first asked for, and reused from `folder` if they are there."""

    def __init__(self, folder: Path, frames: int, scene: str = "moving"):
        self.folder, self.frames, self.scene, self.name = folder, frames, scene, Path(scene).stem
        folder.mkdir(parents=True, exist_ok=True)

    def _made(self, name, write):
        path = self.folder / f"{self.name}-{self.frames}-{name}"
        if not path.exists():
            draft = path.with_name(f"draft-{path.name}")  # so that an interrupted run leaves nothing to reuse
            write(draft)
            draft.replace(path)
        with path.open("rb") as file:
            while file.read(2**22):  # into the system's cache, so that no figure depends on the disk
                pass
        return path

    def video(self, size):
        def write(path):
            write_video(path, map(open_scene(self.scene, SIZES[size], self.frames), range(self.frames)), 25)

        return self._made(f"{size}.mp4", write)

    def recording(self, size, density, suffix="h5"):
        """Frames and events of one sensor, with the exposures stated."""

        def write(path):
            picture, steps = open_scene(self.scene, SIZES[size], self.frames), range(_STEPS * (self.frames - 1) + 1)
            shots = (Shot(START_US + step * PERIOD_US // _STEPS, 100, picture(step / _STEPS)) for step in steps)
            settings = SensorSettings(THRESHOLDS[density])
            write_recording(path, SIZES[size], watch(shots, settings, Rng(0, torch.device("cpu")), _STEPS))

        return self._made(f"{size}-{density}.{suffix}", write)

    def events_only(self, size, density, suffix):
        """The same events in one of `EVENT_FORMATS`. HDF5 has plain columns, and AEDAT4 is compressed by LZ4."""

        def write(path):
            events = Events.join(list(open_events(self.recording(size, density)).between(0, 2**62)))
            t, x, y, p = events.t - START_US, *(column.astype(np.int64) for column in (events.x, events.y, events.p))
            if suffix == "aedat4":
                write_recording(path, SIZES[size], [events])
            elif suffix == "evt2.raw":
                words = _changes([8 << 28 | t >> 6], p << 28 | (t & 63) << 22 | x << 11 | y)
                path.write_bytes(b"% evt 2.0\n% end\n" + words.astype("<u4").tobytes())
            elif suffix == "evt3.raw":
                words = _changes([8 << 12 | t >> 12 & 4095, 6 << 12 | t & 4095, y], 2 << 12 | p << 11 | x)
                path.write_bytes(b"% evt 3.0\n% end\n" + words.astype("<u2").tobytes())
            elif suffix == "txt":
                np.savetxt(path, np.stack([t / 1e6, x, y, p], 1)[:_MOST_LINES], "%.6f %d %d %d")
            elif suffix == "npz":
                np.savez(path, t=t, x=events.x, y=events.y, p=events.p)
            else:
                with h5py.File(path, "w") as file:
                    file.update({"t": t, "x": events.x, "y": events.y, "p": events.p.view(np.uint8)})

        return self._made(f"{size}-{density}-events.{suffix}", write)


def _changes(states, events):
    """Each event's word, after those of `states` that differ from the last event's, as a sensor sends them."""
    sent = [*(np.diff(state, prepend=-1) != 0 for state in states), np.ones(len(events), bool)]
    return np.stack([*states, events], 1)[np.stack(sent, 1)]
