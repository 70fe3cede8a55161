"""The mean of two runs' weights, the last step of the interpolator's recipe.

python -m evinterp.training.averaging EARLIER LATER OUTPUT [KEPT_STAGE ...]
"""

import sys
from pathlib import Path

import torch

from evinterp.files import Output
from evinterp.models.checkpoints import load_network, read_header, save_weights


def average_weights(earlier: Path, later: Path, output: Path, *kept: str) -> None:
    """`later` must have been trained from `earlier`, so that their channels mean the same.

    What it has gained since is its own, and the `kept` stages are the earlier run's.
    """
    destination = Output(output, [earlier, later], overwrite=False)
    first, second = (load_network(path, torch.device("cpu")) for path in (earlier, later))
    values = second.state_dict()
    for name, old in first.state_dict().items():
        values[name][tuple(map(slice, old.shape))].lerp_(old, 1 if name.partition(".")[0] in kept else 0.5)
    with destination.staged() as draft:
        save_weights(draft, second, read_header(later).history)


if __name__ == "__main__":
    average_weights(Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), *sys.argv[4:])
