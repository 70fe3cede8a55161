"""The training loop: time-boxed, resumable, and the same on one process or under torchrun."""

import copy
import io
import json
import math
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, runtime_checkable

import torch
from torch import Tensor, distributed, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from evinterp.errors import EvinterpError
from evinterp.files import Output
from evinterp.inference.devices import is_out_of_memory, precision
from evinterp.models.checkpoints import Network, SomeNetwork, save_weights
from evinterp.simulation.rng import Rng
from evinterp.timeline import parse_number
from evinterp.training.graphs import Replayed, has_graphs
from evinterp.training.optimizer import Optimizer

MOST_FAILURES_IN_A_ROW = 50
SAVE_INTERVAL_S = 30
USUAL_MINUTES = 10

Scores = dict[str, float]
Trained = TypeVar("Trained", bound=Network, contravariant=True)


class Task(Protocol[Trained]):
    def loss(self, network: Trained) -> Tensor:
        """The loss on a new batch."""

    def validate(self, network: Trained) -> Scores:
        """PSNRs on held-out data, whose mean decides which weights are best."""


@runtime_checkable
class ReplayableTask(Protocol):
    """A task whose loss has two halves, of which the second can be `Replayed`."""

    replayable: bool

    def draw(self) -> Any: ...

    def loss_on(self, network: Network, batch: Any) -> Tensor: ...


@dataclass(frozen=True)
class Plan:
    """Training ends at whichever of `minutes` and `steps` comes first, counted across resumptions."""

    rate: float
    minutes: float | None = None
    steps: int | None = None
    validations: int = 10
    least_gain: float = 0  # in dB, for weights to replace those that the run began with

    @classmethod
    def checked(cls, rate: float, minutes: float | None, steps: int | None) -> "Plan":
        for option, value, low, high in ("--minutes", minutes, 0.001, 1e6), ("--steps", steps, 1, 1e9):
            if value is not None:
                parse_number(option, value, low, high)
        return cls(rate, USUAL_MINUTES if minutes is None and steps is None else minutes, steps)


@dataclass
class TrainState:
    step: int = 0
    seconds: float = 0.0
    skipped: int = 0  # steps whose loss or gradient was not finite
    validations: int = 0
    before: Scores = field(default_factory=dict)
    best: Scores = field(default_factory=dict)
    interrupted: bool = False

    def share_of(self, plan: Plan) -> float:
        by_time = self.seconds / 60 / plan.minutes if plan.minutes else 0.0
        return max(by_time, self.step / plan.steps if plan.steps else 0.0)

    @property
    def gain(self) -> float:
        return _mean(self.best) - _mean(self.before)


def _mean(scores: Scores) -> float:
    return sum(scores.values()) / len(scores)


def rank() -> int:
    return int(os.environ.get("RANK", 0))


class RunFiles(NamedTuple):
    """What a training run writes."""

    weights: Output
    state: Output
    log: Output

    @classmethod
    def checked(cls, path: Path, inputs: Sequence[Path], overwrite: bool, resume: bool) -> "RunFiles":
        return cls(*(run_file(path, ending, inputs, overwrite, resume) for ending in ("", ".resume", ".log.jsonl")))


def run_file(weights: Path, ending: str, inputs: Sequence[Path], overwrite: bool, resume: bool) -> Output:
    # Only the first process writes, and it may have begun before the others check.
    return Output(Path(f"{weights}{ending}"), inputs, overwrite or resume or rank() > 0)


class _Objective(nn.Module, Generic[SomeNetwork]):
    """DistributedDataParallel needs one forward call a step, however often the network runs in it."""

    def __init__(self, network: SomeNetwork, task: Task[SomeNetwork]) -> None:
        super().__init__()
        self.network: SomeNetwork = network
        self.task: Task[SomeNetwork] = task

    def forward(self) -> Tensor:
        return self.task.loss(self.network)


def _backward(network: nn.Module, loss: Tensor) -> Tensor:
    """Leaves clipped gradients, and says whether they are finite."""
    loss.backward()
    return nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite()


class _ReplayedStep:
    """A step that decides nothing on the host, which meanwhile draws the next batch."""

    def __init__(self, network: Network, optimizer: Optimizer, task: ReplayableTask) -> None:
        self._network, self._optimizer, self._task = network, optimizer, task
        self._rate = next(network.parameters()).new_zeros(())
        self._replayed, self._batch = Replayed(self._step), task.draw()

    def __call__(self, rate: float) -> float:
        self._rate.fill_(rate)
        loss = self._replayed(self._batch)
        self._batch = self._task.draw()
        return loss.item()

    def _step(self, batch: Any) -> Tensor:
        self._network.zero_grad()
        with precision(self._rate.device, training=True):
            loss = self._task.loss_on(self._network, batch)
        finite = _backward(self._network, loss)
        for value in self._network.parameters():
            if value.grad is not None:
                value.grad.nan_to_num_(0, 0, 0)
        self._optimizer.step(self._rate * finite)
        return loss.detach().where(finite, math.nan)


class Trainer(Generic[SomeNetwork]):
    """Keeps the best averaged weights in `files`, beginning with those it was given."""

    def __init__(
        self, name: str, network: SomeNetwork, files: RunFiles, history: list[dict[str, Any]], resume: bool
    ) -> None:
        self.name, self.files, self.history = name, files, history
        self.network: SomeNetwork = network
        self.device = next(network.parameters()).device
        self.average, self.best = copy.deepcopy(network), copy.deepcopy(network)
        self.average.eval()
        self.best.eval()
        self.optimizer = Optimizer(network)
        self.state = TrainState()
        if resume:
            self._restore()

    def rng(self, seed: int) -> Rng:
        """Different for each process, and for a run that goes on, which must not meet the same batches again."""
        taken = self.state.step + sum(run["steps"] for run in self.history)
        return Rng(hash((seed, rank(), taken)) % 2**31, self.device)

    def run(
        self, task: Task[SomeNetwork], plan: Plan, progress: Callable[[float, TrainState], None] | None = None
    ) -> TrainState:
        state = self.state
        with _process_group(self.device), _deferred_interrupt() as interrupt:
            step = self._stepper(task)
            means, values = list(self.average.parameters()), list(self.network.parameters())
            started = time.monotonic() - state.seconds
            if not state.before:
                self._validate(task, plan, math.nan)
            saved_at, failures, losses = state.seconds, 0, []
            while (share := state.share_of(plan)) < 1 and not state.interrupted:
                loss = step(plan.rate * _schedule(state.step, share))
                get_ema_multi_avg_fn(1 - max(0.003, 8 / (state.step + 8)))(means, values, None)
                failures = 0 if math.isfinite(loss) else failures + 1
                if failures >= MOST_FAILURES_IN_A_ROW:
                    raise EvinterpError(
                        f"{self.files.weights.path}: the loss is no longer finite; the best weights so far are kept"
                    )
                losses += [] if failures else [loss]
                state.step, state.skipped = state.step + 1, state.skipped + bool(failures)
                state.seconds, stop = self._agree(time.monotonic() - started, interrupt.is_set())
                state.interrupted = bool(stop)
                share = min(state.share_of(plan), 1)
                if share * plan.validations >= state.validations or share == 1 or stop:
                    self._validate(task, plan, sum(losses) / max(len(losses), 1))
                    losses = []
                elif state.seconds > saved_at + SAVE_INTERVAL_S:
                    self._save()
                    saved_at = state.seconds
                if progress and rank() == 0:
                    progress(share, state)
        return state

    def _stepper(self, task: Task[SomeNetwork]) -> Callable[[float], float]:
        """What takes one step at a given rate, and gives its loss: NaN if the step was skipped."""
        objective: nn.Module = _Objective(self.network, task).train()
        if distributed.is_initialized():
            objective = nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)
        elif isinstance(task, ReplayableTask) and task.replayable and has_graphs(self.device):
            return _ReplayedStep(self.network, self.optimizer, task)
        return partial(self._step, objective)

    def _step(self, objective: nn.Module, rate: float) -> float:
        self.network.zero_grad()
        with precision(self.device, training=True):
            loss = objective()
        # This must come before the backward pass, in which a NaN in a flow crashes the process.
        if self._agree(not loss.isfinite())[0] or not _backward(self.network, loss):
            return math.nan
        self.optimizer.step(rate)
        return loss.item()

    def _agree(self, *values: float) -> list[float]:
        """Each value's maximum over the processes, so that all of them decide alike."""
        if not distributed.is_initialized():
            return list(values)
        shared = torch.tensor(values, dtype=torch.float32, device=self.device)
        distributed.all_reduce(shared, distributed.ReduceOp.MAX)
        return shared.tolist()

    def _validate(self, task: Task[SomeNetwork], plan: Plan, loss: float) -> None:
        state = self.state
        state.validations += 1
        with torch.no_grad():
            scores = task.validate(self.average)
        state.before = state.before or scores
        if not state.best or _mean(scores) > max(_mean(state.best), _mean(state.before) + plan.least_gain):
            state.best = scores
            self.best.load_state_dict(self.average.state_dict())
        if rank() == 0:
            self._save()
            run = {"steps": state.step, "minutes": round(state.seconds / 60, 2), "device": self.device.type}
            with self.files.weights.staged() as draft:
                save_weights(draft, self.best, [*self.history, run | {"psnr": state.best}])
            entry = run | {"loss": None if math.isnan(loss) else loss, "skipped": state.skipped, "psnr": scores}
            log = self.files.log
            with log.staged() as draft:
                earlier = log.path.read_bytes() if state.step and log.path.exists() else b""
                draft.write_bytes(earlier + json.dumps(entry).encode() + b"\n")

    def _parts(self) -> dict[str, nn.Module | Optimizer]:
        return {self.name: self.network, "average": self.average, "best": self.best, "optimizer": self.optimizer}

    def _save(self) -> None:
        if rank() == 0:
            saved = {name: part.state_dict() for name, part in self._parts().items()}
            content = io.BytesIO()  # torch reports a full disk as a RuntimeError that names no cause
            torch.save(saved | {"standing": asdict(self.state) | {"interrupted": False}}, content)
            with self.files.state.staged() as draft:
                draft.write_bytes(content.getbuffer())

    def _restore(self) -> None:
        path = self.files.state.path
        try:
            saved = torch.load(path, self.device, weights_only=True)
            for name, part in self._parts().items():
                part.load_state_dict(saved[name])
            self.state = TrainState(**saved["standing"])
        except (OSError, RuntimeError, KeyError, TypeError, ValueError, EOFError, pickle.UnpicklingError) as error:
            if isinstance(error, RuntimeError) and is_out_of_memory(error):
                raise
            raise EvinterpError(f"{path}: no {self.name} run to resume here; start again without --resume") from error


def _schedule(step: int, share: float) -> float:
    """A short warm-up, a plateau, and a straight fall to nearly nothing."""
    return min((step + 1) / 40, 1, 0.01 + (1 - share) / 0.7)


@contextmanager
def _process_group(device: torch.device) -> Iterator[None]:
    several = int(os.environ.get("WORLD_SIZE", 1)) > 1
    if several:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        if several:
            distributed.destroy_process_group()


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Turns Ctrl-C into a flag, so that a step is never left half applied."""
    flag = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield flag
        return
    previous = signal.signal(signal.SIGINT, lambda *_: flag.set())
    try:
        yield flag
    finally:
        signal.signal(signal.SIGINT, previous)
