"""Alignment accuracy over seeded rigs: python -m tests.benchmarks.alignment"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from evinterp import EvinterpError
from evinterp.recording.inputs import Inputs
from evinterp.recording.opening import open_recording
from evinterp.recording.tensors import EventTensors
from tests.rigs import Rig

KINDS = {"plain": Rig.draw, "distorted": Rig.draw_distorted, "two-depth": Rig.draw_two_depths}
SAMPLED_PAIRS = 6


def attempt(rig, folder, **unrelated):
    """The aligned recording, or the reason for refusing."""
    if not (folder / "events.h5").exists():
        folder.mkdir(parents=True, exist_ok=True)
        rig.write(folder, **unrelated)
    try:
        return open_recording(Inputs(folder / "in.mp4", folder / "events.h5", capture_fps=rig.capture_fps))
    except EvinterpError as error:
        return str(error).split("aligned: ")[-1].partition(";")[0]


def measure(rig, recording):
    """Errors in frame pixels on the wall and the disc, without and with the offset fields, and in periods."""
    tensors, times = EventTensors(recording, torch.device("cpu")), recording.frames.times_us
    pairs = [pair for pair in range(len(times) - 1) if recording.has_events_between(pair, pair + 1)]
    views = {pair: tensors.view_at(times[pair]) for pair in pairs[:: -(-len(pairs) // SAMPLED_PAIRS)]}
    fixed = np.ma.masked_invalid([rig.depth_errors(tensors.view, pair) for pair in views]).mean(0)
    followed = np.ma.masked_invalid([rig.depth_errors(view, pair) for pair, view in views.items()]).mean(0)
    pixels, periods = rig.errors(recording)
    return {
        "px": pixels,
        "periods": periods,
        "lens": recording.geometry.lens is not None,
        "pairs with offsets": np.mean([view is not tensors.view for view in views.values()]),
        **dict(zip(("wall", "disc"), fixed.filled(np.nan), strict=True)),
        **dict(zip(("wall with offsets", "disc with offsets"), followed.filled(np.nan), strict=True)),
    }


def run_kind(kind, seeds, root):
    rows = []
    for seed in seeds:
        rig = KINDS[kind](seed)
        recording = attempt(rig, root / f"{kind}-{seed}")
        if isinstance(recording, str):
            print(f"{kind} {seed}: refused: {recording}", flush=True)
            continue
        rows.append(measure(rig, recording))
        print(f"{kind} {seed}:", ", ".join(f"{name} {value:.3g}" for name, value in rows[-1].items()), flush=True)
    if rows:
        columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        pixels, periods, lenses, shifted = (columns.pop(name) for name in list(columns)[:4])
        print(
            f"{kind}: {len(rows)} of {len(seeds)} aligned; {((pixels <= 1) & (periods <= 0.05)).sum()} within 1 px and "
            f"5% of a period; {((pixels > 5) | (periods > 0.25)).sum()} grossly wrong; {lenses.sum()} with a lens; "
            f"offsets in {shifted.mean():.0%} of pairs; medians: {np.median(periods):.1%} of a period,",
            ", ".join(f"{name} {np.nanmedian(values):.2f} px" for name, values in columns.items()),
        )


def run_unrelated(count, first, root):
    accepted = 0
    for number in range(count):
        seed = first + number
        rig = replace(Rig.draw(1000 + seed), frames=4 + number, lead=2 + number / 2, tail=2)
        # Every other pair shows the same scene at another time, which is the harder to refuse.
        unrelated = {"events_seed": 2000 + seed} if number % 2 else {"filmed_from": 500}
        accepted += not isinstance(attempt(rig, root / f"unrelated-{seed}", **unrelated), str)
    print(f"{accepted} of {count} unrelated pairs accepted")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rigs", type=int, default=50, help="of each kind")
    parser.add_argument("--kinds", nargs="*", choices=KINDS, default=list(KINDS))
    parser.add_argument("--unrelated", type=int, default=20)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep, and from which to reuse, the recordings")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = options.keep or Path(scratch)
        for kind in options.kinds:
            run_kind(kind, range(options.first, options.first + options.rigs), root)
        run_unrelated(options.unrelated, options.first, root)


if __name__ == "__main__":
    main()
