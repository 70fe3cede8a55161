"""Runs what the benchmark measures, each thing in a process of its own."""

import json
import subprocess
import sys
import time

# A child starts from its parent's peak memory, so a small process in between does the counting.
_MEASURE = (
    "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
)


def _run(*arguments):
    """Seconds, peak megabytes and printed lines of a Python module."""
    start = time.perf_counter()
    command = [sys.executable, "-c", _MEASURE, sys.executable, "-m", *map(str, arguments)]
    *lines, peak = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    return time.perf_counter() - start, int(peak) / (2**20 if sys.platform == "darwin" else 2**10), lines


def command(*arguments):
    """Seconds and peak megabytes of a whole evinterp command."""
    return _run("evinterp", *arguments, "--overwrite", "--quiet")[:2]


def probe(*arguments):
    """What a function in `probes` counts a second, its peak megabytes, and each stage's share of its time."""
    _, peak, lines = _run("tests.benchmarks.probes", *arguments)
    result = json.loads(lines[-1])
    stages = ", ".join(f"{stage} {seconds / result['seconds']:.0%}" for stage, seconds in result["stages"].items())
    return result["count"] / result["seconds"], peak, stages
