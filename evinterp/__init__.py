"""Slow motion and sharp frames from ordinary video, with or without an event camera."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evinterp.errors import EvinterpError

if TYPE_CHECKING:
    from evinterp.aligning import align
    from evinterp.demonstration import demo
    from evinterp.evaluation import evaluate
    from evinterp.inspection import info
    from evinterp.pipeline import deblur, deblur_frames, slowmo, slowmo_frames
    from evinterp.simulating import simulate
    from evinterp.training.tuning import train

__version__ = "0.1.0"
__all__ = [
    "EvinterpError",
    "align",
    "deblur",
    "deblur_frames",
    "demo",
    "evaluate",
    "info",
    "simulate",
    "slowmo",
    "slowmo_frames",
    "train",
]

_HOMES = {
    "align": "aligning",
    "demo": "demonstration",
    "evaluate": "evaluation",
    "info": "inspection",
    "simulate": "simulating",
    "train": "training.tuning",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, since torch takes seconds and `--help` needs none of it."""
    if name not in __all__:
        raise AttributeError(f"module 'evinterp' has no attribute {name!r}")
    return getattr(import_module(f"evinterp.{_HOMES.get(name, 'pipeline')}"), name)
