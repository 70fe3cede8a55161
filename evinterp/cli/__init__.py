"""The command line: the only place that prints or exits. Commands import torch only when they run."""

import ctypes
import gc
import os
import platform
import signal
import sys
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

import evinterp
from evinterp.cli import align, deblur, demo, evaluate, info, pretrain, simulate, slowmo, train, view
from evinterp.cli.help import GroupedCommand
from evinterp.cli.reporting import guarded


def _loaded_first(command: Callable[..., None]) -> Callable[..., None]:
    """`main` pauses the garbage collector, whose passes over torch's objects take a third of start-up and exit."""

    @wraps(command)
    def run(**options: Any) -> None:
        if not gc.isenabled():
            getattr(evinterp, command.__name__)
            gc.freeze()
            gc.enable()
        command(**options)

    return run


app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (
    slowmo.slowmo,
    deblur.deblur,
    align.align,
    info.info,
    view.view,
    train.train,
    evaluate.evaluate,
    simulate.simulate,
    demo.demo,
    pretrain.pretrain,
):
    app.command("eval" if command is evaluate.evaluate else None, cls=GroupedCommand)(guarded(_loaded_first(command)))

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_TOP_PAD, _M_ARENA_MAX = -1, -3, -2, -8


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"evinterp {evinterp.__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Slow motion and sharp frames from ordinary video, with or without an event camera."""


def _keep_freed_memory() -> None:
    """glibc hands each image-sized block back to the kernel, which must then clear it for the next."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 30 * 2**20)  # a 4K plane is larger, and would fragment the heap
        libc.mallopt(_M_TRIM_THRESHOLD, 2**28)
        libc.mallopt(_M_TOP_PAD, 64 * 2**20)
        libc.mallopt(_M_ARENA_MAX, 1)  # with a heap for each thread, none could reuse what another freed


def main() -> None:
    gc.disable()
    _keep_freed_memory()
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # a spinning thread takes a core from the other stages
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that unfinished files are removed
    app(prog_name="evinterp")
