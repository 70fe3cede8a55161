"""Slow motion and sharp frames from ordinary video, with or without an event camera."""

from importlib import import_module
from typing import TYPE_CHECKING

from evinterp.errors import EvinterpError
from evinterp.version import __version__ as __version__

if TYPE_CHECKING:
    from evinterp.api.align import align
    from evinterp.api.deblur import deblur, deblur_frames
    from evinterp.api.demo import demo
    from evinterp.api.evaluate import evaluate
    from evinterp.api.info import info
    from evinterp.api.pretrain import pretrain
    from evinterp.api.simulate import simulate
    from evinterp.api.slowmo import slowmo, slowmo_frames
    from evinterp.api.train import train
    from evinterp.api.view import view

__all__ = [
    "EvinterpError",
    "align",
    "deblur",
    "deblur_frames",
    "demo",
    "evaluate",
    "info",
    "pretrain",
    "simulate",
    "slowmo",
    "slowmo_frames",
    "train",
    "view",
]

if not TYPE_CHECKING:  # which would otherwise accept any name

    def __getattr__(name: str) -> object:
        """Imports on first use, since torch takes seconds and `--help` needs none of it."""
        if name not in __all__:
            raise AttributeError(f"module 'evinterp' has no attribute {name!r}")
        return getattr(import_module(f"evinterp.api.{name.removesuffix('_frames')}"), name)
