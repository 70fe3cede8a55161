"""Times every feature through the command and the API, beside FFmpeg's minterpolate: python -m tests.benchmarks"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.workloads import SIZES, THRESHOLDS, Workloads

FEATURES = ("slowmo", "deblur", "read", "encode", "simulate", "align", "train")
# A child starts from its parent's peak memory, so a small process in between does the counting.
_MEASURE = (
    "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
)


def run(*arguments):
    """Seconds, peak megabytes and printed lines of a Python module."""
    start = time.perf_counter()
    command = [sys.executable, "-c", _MEASURE, sys.executable, "-m", *map(str, arguments)]
    *lines, peak = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    return time.perf_counter() - start, int(peak) / (2**20 if sys.platform == "darwin" else 2**10), lines


class Report:
    def __init__(self, ways):
        self.ways, self.peer = ways, None

    def row(self, name, way, rate, unit, peak, stages="", against_peer=False):
        ratio = f"{rate / self.peer:5.2f}x" if against_peer else ""
        print(f"{name:34} {way:8} {rate:9.2f} {unit:11} {ratio:7} {peak:6.0f} MB  {stages}", flush=True)

    def api(self, name, unit, *arguments, scale=1, against_peer=False):
        _, peak, lines = run("tests.benchmarks.probes", *arguments)
        result = json.loads(lines[-1])
        stages = ", ".join(f"{stage} {seconds / result['seconds']:.0%}" for stage, seconds in result["stages"].items())
        rate = result["count"] / result["seconds"] / scale
        self.row(name, "API", rate, unit, peak, stages, against_peer)
        return rate

    def both(self, name, count, command, probe, unit="frames/s", against_peer=False):
        if "command" in self.ways:
            seconds, peak, _ = run("evinterp", *command, "--overwrite", "--quiet")
            self.row(name, "command", count / seconds, unit, peak, against_peer=against_peer)
        if "api" in self.ways:
            self.api(name, unit, *probe, against_peer=against_peer)


def measure_size(report, files, size, options, out):
    video, count, wanted = files.video(size), files.frames, options.features
    if {"slowmo", "deblur"} & set(wanted):
        report.peer = report.api(f"{size} minterpolate", "frames/s", "minterpolate", video, out / "a.mp4")
    for density in options.events:
        path = video if density == "no" else files.recording(size, density)
        if "slowmo" in wanted:
            command = ["slowmo", "--frames", path, "-o", out / "a.mp4"]
            report.both(f"{size} slowmo, {density} events", count * 8, command, ["slowmo", path], against_peer=True)
        if "deblur" in wanted:
            command = ["deblur", path, "--extrapolate", "--shutter", 360, "-o", out / "a.mp4"]
            report.both(f"{size} deblur, {density} events", count * 7, command, ["deblur", path], against_peer=True)
        if "read" in wanted and density != "no":
            others = [files.events_only(size, density, suffix) for suffix in ("h5", "raw", "npz", "txt")]
            for each in (files.recording(size, density, "aedat4"), *others):
                report.api(f"{size} read {each.suffix}, {density}", "M events/s", "read", each, scale=1e6)
        if "align" in wanted and density != "no":
            events, saved = files.events_only(size, density, "h5"), out / "a.json"
            command = ["align", "--frames", video, "--events", events, "-o", saved]
            report.both(f"{size} align, {density} events", 1, command, ["align", video, events, saved], "takes/s")
    if "encode" in wanted:
        command = ["slowmo", "--frames", video, "--factor", 1, "-o", out / "a.mp4"]
        report.both(f"{size} decode, match, encode", count, command, ["encode", video, out / "a.mp4"])
    if "simulate" in wanted:
        report.both(
            f"{size} simulate", count, ["simulate", video, "-o", out / "a.h5"], ["simulate", video, out / "a.h5"]
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=FEATURES)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES)[:4])
    parser.add_argument("--events", nargs="+", choices=["no", *THRESHOLDS], default=["no", *THRESHOLDS])
    parser.add_argument("--ways", nargs="+", choices=["command", "api"], default=["command", "api"])
    parser.add_argument("--frames", type=int, default=60, help="input frames")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep, and from which to reuse, the inputs")
    options = parser.parse_args()
    report = Report(options.ways)
    print(f"{os.cpu_count()} cores; {options.frames} input frames; ratios are to minterpolate at the same size")
    with tempfile.TemporaryDirectory() as scratch:
        files = Workloads(options.keep or Path(scratch), options.frames)
        for size in options.sizes:
            measure_size(report, files, size, options, Path(scratch))
    for model in ("slowmo", "deblur") * ("train" in options.features):
        report.api(f"pretrain {model}, 6 crops a step", "steps/s", "training_steps", model)


if __name__ == "__main__":
    main()
