"""Alignment accuracy over seeded rigs: python -m tests.benchmarks.alignment"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from evinterp import EvinterpError
from evinterp.recording.inputs import Inputs
from evinterp.recording.opening import open_recording
from tests.rigs import Rig


def attempt(rig, folder, **unrelated):
    """The errors in pixels and periods, or the reason for refusing."""
    if not (folder / "events.h5").exists():
        folder.mkdir(parents=True, exist_ok=True)
        rig.write(folder, **unrelated)
    try:
        return rig.errors(open_recording(Inputs(folder / "in.mp4", folder / "events.h5", capture_fps=rig.capture_fps)))
    except EvinterpError as error:
        return str(error).split("aligned: ")[-1].partition(";")[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rigs", type=int, default=50)
    parser.add_argument("--unrelated", type=int, default=20)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep, and from which to reuse, the recordings")
    options = parser.parse_args()
    good = gross = accepted = 0
    with tempfile.TemporaryDirectory() as scratch:
        root = options.keep or Path(scratch)
        for seed in range(options.first, options.first + options.rigs):
            result = attempt(Rig.draw(seed), root / f"rig-{seed}")
            if isinstance(result, str):
                print(f"rig {seed}: refused: {result}", flush=True)
                continue
            good += result[0] <= 1 and result[1] <= 0.05
            gross += result[0] > 5 or result[1] > 0.25
            print(f"rig {seed}: {result[0]:.2f} px, {result[1]:.1%} of a period", flush=True)
        for seed in range(options.unrelated):
            rig = replace(Rig.draw(1000 + seed), frames=4 + seed, lead=2 + seed / 2, tail=2)
            # Every other pair shows the same scene at another time, which is the harder to refuse.
            unrelated = {"events_seed": 2000 + seed} if seed % 2 else {"filmed_from": 500}
            accepted += not isinstance(attempt(rig, root / f"unrelated-{seed}", **unrelated), str)
    print(
        f"{good} of {options.rigs} within 1 px and 5% of a period; {gross} grossly wrong; "
        f"{accepted} of {options.unrelated} unrelated pairs accepted"
    )


if __name__ == "__main__":
    main()
