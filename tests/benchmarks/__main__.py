"""Times every feature through the command and the API, beside FFmpeg's minterpolate: python -m tests.benchmarks"""

import argparse
import os
import tempfile
from pathlib import Path

from tests.benchmarks import running
from tests.benchmarks.peer import minterpolate
from tests.benchmarks.scenes import GENERATED
from tests.benchmarks.workloads import EVENT_FORMATS, SIZES, THRESHOLDS, Workloads

FEATURES = ("slowmo", "deblur", "retime", "view", "eval", "read", "encode", "simulate", "align", "train")


class Report:
    def __init__(self, ways):
        self.ways, self.peer = ways, None

    def row(self, name, way, rate, unit, peak, stages="", against_peer=False):
        ratio = f"{rate / self.peer:5.2f}x" if against_peer else ""
        print(f"{name:34} {way:8} {rate:9.2f} {unit:11} {ratio:7} {peak:6.0f} MB  {stages}", flush=True)

    def api(self, name, unit, *arguments, scale=1, against_peer=False):
        rate, peak, stages = running.probe(*arguments)
        self.row(name, "API", rate / scale, unit, peak, stages, against_peer)

    def both(self, name, count, command, probe, unit="frames/s", against_peer=False):
        if "command" in self.ways:
            seconds, peak = running.command(*command)
            self.row(name, "command", count / seconds, unit, peak, against_peer=against_peer)
        if "api" in self.ways:
            self.api(name, unit, *probe, against_peer=against_peer)


def measure_size(report, files, size, options, out):
    video, count, wanted = files.video(size), files.frames, options.features
    if {"slowmo", "deblur"} & set(wanted):
        report.peer = minterpolate(video, out / "a.mp4", 8)
        print(f"{size + ' minterpolate':43} {report.peer:9.2f} frames/s", flush=True)
    for density in options.events:
        path = video if density == "no" else files.recording(size, density)
        if "slowmo" in wanted:
            command = ["slowmo", "--frames", path, "-o", out / "a.mp4"]
            report.both(f"{size} slowmo, {density} events", count * 8, command, ["slowmo", path], against_peer=True)
        if "deblur" in wanted:
            command = ["deblur", path, "--extrapolate", "--shutter", 360, "-o", out / "a.mp4"]
            report.both(f"{size} deblur, {density} events", count * 7, command, ["deblur", path], against_peer=True)
        if "retime" in wanted:
            command = ["slowmo", path, "--speed", 0.4, "--compare", "-o", out / "a.mp4"]
            report.both(f"{size} retime, {density} events", count / 0.4, command, ["retime", path, out / "a.mp4"])
        if "view" in wanted and density != "no":
            command = ["view", path, "-o", out / "a.mp4"]
            report.both(f"{size} view, {density} events", 1, command, ["view", path, out / "a.mp4"], "takes/s")
        if "eval" in wanted:
            command = ["eval", path, "--skip", 1, "-o", out / "a.png"]
            report.both(f"{size} eval, {density} events", 1, command, ["evaluate", path, out / "a.png"], "takes/s")
        if "read" in wanted and density != "no":
            for suffix in EVENT_FORMATS:
                stored = files.events_only(size, density, suffix)
                report.api(f"{size} read {suffix}, {density}", "M events/s", "read", stored, scale=1e6)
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
    parser.add_argument("--scenes", nargs="+", default=GENERATED, help="videos, or the generated `still` and `moving`")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES)[:4])
    parser.add_argument("--events", nargs="+", choices=["no", *THRESHOLDS], default=["no", *THRESHOLDS])
    parser.add_argument("--ways", nargs="+", choices=["command", "api"], default=["command", "api"])
    parser.add_argument("--frames", type=int, default=60, help="input frames")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep, and from which to reuse, the inputs")
    options = parser.parse_args()
    report = Report(options.ways)
    print(f"{os.cpu_count()} cores; {options.frames} input frames; ratios are to minterpolate at the same size")
    with tempfile.TemporaryDirectory() as scratch:
        for scene in options.scenes:
            print(f"scene: {scene}")
            files = Workloads(options.keep or Path(scratch), options.frames, scene)
            for size in options.sizes:
                measure_size(report, files, size, options, Path(scratch))
    for model in ("slowmo", "deblur") * ("train" in options.features):
        report.api(f"pretrain {model}, 6 crops a step", "steps/s", "training_steps", model)


if __name__ == "__main__":
    main()
