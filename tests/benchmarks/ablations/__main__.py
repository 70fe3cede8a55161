"""What each idea and each stage is worth: python -m tests.benchmarks.ablations [RECORDING ...]

A part that is switched off leaves the later ones with inputs that they never saw, so its figure overstates what a
network trained without it would lose. The cycle's parts are compared by retraining for as many steps.
"""

import argparse
import tempfile
from pathlib import Path

from tests.benchmarks.ablations import cycle, deblurrer, interpolator

PARTS = {"interpolator": interpolator, "cycle": cycle, "deblurrer": deblurrer}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="*", type=Path, help="sharp frames at a high rate, with or without events")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument(
        "--skip", type=int, default=3, help="frames that the interpolator must draw after each kept one"
    )
    parser.add_argument("--scenes", type=int, default=64, help="seeded generated scenes for the interpolator")
    parser.add_argument("--photos", type=Path, help="textures for those, in place of generated ones")
    parser.add_argument("--steps", type=int, default=60, help="of each training with the cycle")
    parser.add_argument("--perceptual", action="store_true", help="also add the perceptual term, which is downloaded")
    parser.add_argument("--weights", type=Path, action="append", default=[])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts:
            whole = None
            for name, scores in PARTS[part].ablations(options, Path(scratch)):
                figures = [
                    f"{key} {value - whole[key]:+.2f}" if whole else f"{key} {value:.2f} dB"
                    for key, value in scores.items()
                ]
                print(f"{part}, {name}: {'; '.join(figures)}", flush=True)
                whole = whole or scores


if __name__ == "__main__":
    main()
