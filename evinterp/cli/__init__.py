"""The command line: the only place that prints or exits. Commands import torch only when they run."""

import gc
import os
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
from evinterp.heap import keep_freed_memory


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


def main() -> None:
    gc.disable()
    keep_freed_memory()
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # a spinning thread takes a core from the other stages
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that unfinished files are removed
    app(prog_name="evinterp")
