"""Progress bars, closing summaries and one-line errors."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from evinterp.errors import EvinterpError

if TYPE_CHECKING:
    from evinterp.api.batches import Batch
    from evinterp.api.rendering import Summary
    from evinterp.training.loop import TrainState


def one_line(text: object) -> str:
    """File names and contents are not to move the cursor or break the line."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(text))


def say(text: str, quiet: bool = False) -> None:
    if not quiet:
        typer.echo(one_line(text))


def say_notes(notes: Iterable[str], quiet: bool = False) -> None:
    for note in notes:
        say(f"note: {note}", quiet)


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(**options: Any) -> None:
        try:
            command(**options)
        except EvinterpError as error:
            _leave(f"error: {error}", 1)
        except MemoryError:
            _leave("error: out of memory; close other programs, or use smaller frames", 1)
        except KeyboardInterrupt as interrupt:
            _leave(str(interrupt) or "interrupted", 130)

    return run


def say_error(message: str) -> None:
    typer.echo(one_line(message), err=True)


def _leave(message: str, status: int) -> None:
    say_error(message)
    raise typer.Exit(status)


@contextmanager
def _bar(quiet: bool, **style: Any) -> Iterator[Any]:
    from tqdm import tqdm

    # In a log file, a bar that redraws itself is only noise.
    with tqdm(disable=quiet, leave=False, delay=0.2, mininterval=0.2 if sys.stderr.isatty() else 30, **style) as bar:
        yield bar


class FrameProgress(ExitStack):
    """A bar for each take, from the first frame that is reported until `close`."""

    def __init__(self, quiet: bool) -> None:
        super().__init__()
        self._quiet, self._bar = quiet, None

    def __call__(self, done: int, total: int) -> None:
        bar = self._bar
        if bar is None:
            bar = self._bar = self.enter_context(_bar(self._quiet, unit="frame", total=total, initial=done))
        bar.update(done - bar.n)

    def close(self) -> None:
        self._bar = None
        super().close()


@contextmanager
def training_progress(quiet: bool) -> Iterator[Callable[[float, "TrainState"], None]]:
    with _bar(quiet, total=1.0, bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}") as bar:

        def show(share: float, state: "TrainState") -> None:
            bar.set_postfix_str(f"step {state.step}, best {state.gain:+.2f} dB", refresh=False)
            bar.update(share - bar.n)

        yield show


def say_summary(summary: "Summary", quiet: bool) -> None:
    say_notes(summary.notes, quiet)
    played = "" if summary.encoding == "PNG" else f", {float(summary.fps):.6g} fps"
    say(
        f"Wrote {summary.frames} frames to {summary.output} ({summary.encoding}{played}) in {summary.seconds:.1f} "
        f"s on {summary.device}.",
        quiet,
    )
    if summary.speed is not None and summary.encoding != "PNG":
        length = float(summary.frames / summary.fps)
        say(f"Speed: {summary.speed:.4g}x, so {length * summary.speed:.2f} s of input play for {length:.2f} s.", quiet)
    say(f"Mode: {summary.mode}.", quiet)


def say_take(take: Path, outcome: "Summary | EvinterpError", progress: FrameProgress, quiet: bool) -> None:
    progress.close()
    if isinstance(outcome, EvinterpError):
        say_error(f"error: {outcome}")
    else:
        say_summary(outcome, quiet)


def say_result(result: "Summary | Batch[Summary]", quiet: bool) -> None:
    from evinterp.api.batches import Batch
    from evinterp.api.processes import Processes

    quiet = quiet or Processes.joined().rank > 0  # under torchrun, every process has the result
    if isinstance(result, Batch):
        if result.skipped:
            say(f"Skipped {len(result.skipped)} takes whose outputs exist.", quiet)
        check_takes(result)
        say(f"Finished {len(result.results)} takes.", quiet)
    else:
        say_summary(result, quiet)


def check_takes(batch: "Batch[Any]") -> None:
    if batch.failures:
        names, count = ", ".join(take.name for take in batch.failures), len(batch.failures) + len(batch.results)
        raise EvinterpError(f"{len(batch.failures)} of {count} takes failed: {names}")


def say_train_state(state: "TrainState", quiet: bool) -> None:
    for name, before in state.before.items():
        say(f"Held-out PSNR, {name}: {before:.2f} dB before, {state.best[name]:.2f} dB after.", quiet)
    skipped = f", {state.skipped} of them skipped as not finite" if state.skipped else ""
    say(f"{state.step} steps in {state.seconds / 60:.1f} minutes{skipped}.", quiet)
    if state.gain <= 0:
        say("Nothing was gained: the weights written are those that training began with.", quiet)
    if state.interrupted:
        raise KeyboardInterrupt("interrupted; the best weights so far are saved, and --resume continues")
