"""The main speed figures, from one run: python -m tests.benchmarks.summary [SCENE ...]"""

import argparse
import os
import tempfile
from functools import cache
from pathlib import Path

import torch

from tests.benchmarks.peer import minterpolate
from tests.benchmarks.running import command, probe
from tests.benchmarks.scenes import GENERATED
from tests.benchmarks.workloads import EVENT_FORMATS, Workloads

SIZE = "640x480"
ROWS = "8x", "2x", "deblur", "32x", "memory", "gpu", "read"
_DRAWING_FRAMES = 9  # enough for figures that leave start-up out
_MEMORY_FRAMES = 5  # enough to fill every stage and the encoder, after which memory is flat


def say(name, job, figure, detail=""):
    print(f"{name:12} {job:44} {figure:>14}  {detail}", flush=True)


def measure_scene(files, rows, output):
    peer = cache(lambda factor: minterpolate(files.video(SIZE), output, factor))

    def short_recording(frames, size):
        return Workloads(files.folder, min(frames, files.frames), files.scene).recording(size, "dense")

    def against_peer(job, factor, *arguments):
        seconds, peak = command(*arguments, "--factor", factor, "-o", output)
        rate = files.frames * factor / seconds
        say(files.name, job, f"{rate / peer(factor):.2f}x", f"{rate:.1f} against {peer(factor):.1f} fps; {peak:.0f} MB")

    if "8x" in rows:
        against_peer("slowmo 8x with events", 8, "slowmo", files.recording(SIZE, "dense"))
    if "2x" in rows:
        against_peer("slowmo 2x, frames only", 2, "slowmo", files.video(SIZE))
    if "deblur" in rows:
        options = "--extrapolate", "--shutter", 360
        against_peer("deblur --extrapolate 8x, frames only", 8, "deblur", files.video(SIZE), *options)
    if "32x" in rows:
        usual, slow = (
            1e3 / probe("new_frames", short_recording(_DRAWING_FRAMES, SIZE), factor)[0] for factor in (8, 32)
        )
        say(
            files.name, "a new frame at 32x, against one at 8x", f"{slow / usual:.2f}", f"{slow:.1f} and {usual:.1f} ms"
        )
    if "memory" in rows:
        seconds, peak = command("slowmo", short_recording(_MEMORY_FRAMES, "1080p"), "-o", output)
        say(files.name, "peak memory, slowmo 8x with events at 1080p", f"{peak / 1024:.2f} GB", f"{seconds:.1f} s")
    if "gpu" in rows and torch.cuda.is_available():
        rate = probe("slowmo", files.recording("720p", "dense"))[0]
        say(files.name, "slowmo 8x with events at 720p, API", f"{rate:.0f} fps", torch.cuda.get_device_name())


def measure_reading(files):
    for suffix in EVENT_FORMATS:
        rate = probe("read", files.events_only(SIZE, "dense", suffix))[0]
        say(files.name, f"reading and binning, {suffix}", f"{rate / 1e6:.1f} M/s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", default=GENERATED, help="videos, or the generated `still` and `moving`")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--frames", type=int, default=60, help="input frames")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep, and from which to reuse, the inputs")
    options = parser.parse_args()
    if options.frames < 3:
        parser.error("--frames: minterpolate needs at least 3")
    print(f"{os.cpu_count()} cores; {options.frames} frames at {SIZE}; ratios are to minterpolate at the same factor")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        for scene in options.scenes:
            measure_scene(Workloads(folder, options.frames, scene), options.rows, Path(scratch) / "a.mp4")
        if "read" in options.rows:  # always of one scene, since the figure depends on the rate of events
            measure_reading(Workloads(folder, options.frames))


if __name__ == "__main__":
    main()
