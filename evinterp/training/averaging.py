"""The mean of two runs' weights, the last step of the interpolator's recipe.

python -m evinterp.training.averaging EARLIER LATER OUTPUT
"""

import sys
from pathlib import Path

import torch

from evinterp.files import Output
from evinterp.models.checkpoints import load_network, read_header, save_weights


def average_weights(earlier: Path, later: Path, output: Path) -> None:
    """`later` must have been trained from `earlier`, so that their channels mean the same."""
    destination = Output(output, [earlier, later], overwrite=False)
    first, second = (load_network(path, torch.device("cpu")) for path in (earlier, later))
    for name, value in second.state_dict().items():
        value.lerp_(first.state_dict()[name], 0.5)
    with destination.staged() as draft:
        save_weights(draft, second, read_header(later).history)


if __name__ == "__main__":
    average_weights(*map(Path, sys.argv[1:]))
