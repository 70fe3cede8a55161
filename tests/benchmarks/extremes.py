"""Time and peak memory on long, large and dense input: python -m tests.benchmarks.extremes"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from evinterp.alignment.calibration import Calibration
from evinterp.events.writers import Shot, write_recording
from evinterp.media import Events
from tests.benchmarks.__main__ import Report
from tests.benchmarks.running import command
from tests.benchmarks.workloads import Workloads
from tests.rigs import Rig, World


def timed(name, *arguments):
    seconds, peak = command(*arguments)
    print(f"{name:44} {seconds:6.1f} s {peak:6.0f} MB", flush=True)


def length(folder):
    for frames in (20, 200):
        path = Workloads(folder, frames).recording("346x260", "dense")
        timed(f"slowmo 2x, 346x260, {frames} frames", "slowmo", "--events", path, "--factor", 2, "-o", folder / "a.mp4")


def size(folder):
    path = Workloads(folder, 3).recording("4k", "sparse")
    timed("slowmo 4x, 4K, 3 frames", "slowmo", "--events", path, "--factor", 4, "-o", folder / "a.mp4")
    path, options = Workloads(folder, 7).recording("4k", "sparse"), ("--extrapolate", "--factor", 2, "--shutter", 180)
    timed("deblur --extrapolate 2x, 4K, 7 frames", "deblur", path, *options, "-o", folder / "a.mp4")


def burst(folder):
    path, world, random = folder / "burst.h5", World(0, (480, 640)), np.random.default_rng(0)

    def items():
        yield Shot(0, 100, world.at(0))
        for start in range(0, 40_000, 400):
            x, y, p = (random.integers(limit, size=10**6, dtype=np.int16) for limit in (640, 480, 2))
            yield Events(start + np.arange(10**6) // 2500, x, y, p > 0)
        yield Shot(40_000, 100, world.at(1))

    if not path.exists():
        write_recording(path, world.size, items())
    Report(["api"]).api("read and bin 100 M events", "M events/s", "read", path, scale=1e6)
    timed("slowmo 8x, 100 M events between two frames", "slowmo", "--events", path, "-o", folder / "a.mp4")


def takes(folder):
    for minutes, frame_size in ((1, (720, 1280)), (1, (270, 480)), (10, (270, 480))):
        rig = Rig(1, frame_size, (180, 240), 1.1, 2, frames=1800 * minutes, lead=412.3, drift=1e-4, speed=2, steps=2)
        own = folder / f"take-{minutes}-{frame_size[0]}"
        if not (own / "events.h5").exists():
            own.mkdir(exist_ok=True)
            rig.write(own)
        files = ["--frames", own / "in.mp4", "--events", own / "events.h5", "-o", own / "rig.json"]
        timed(f"align, {minutes} min at {frame_size[0]}p", "align", *files)
        found = Calibration.load(own / "rig.json").clock.to_events(np.arange(rig.frames) * 1e6 / 30)
        print(f"  frame times within {np.abs(found - rig.times_us).max() / rig.period_us:.1%} of a period")


def main():
    cases = {case.__name__: case for case in (length, size, burst, takes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--keep", type=Path, help="a folder in which to keep, and from which to reuse, the inputs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.cases:
            cases[name](options.keep or Path(scratch))


if __name__ == "__main__":
    main()
