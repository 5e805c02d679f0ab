"""One gradient update: loss, gradient, clipping, optimiser step and target network update."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from relive.core.calls import Call, Stage, bind, sequence, take
from relive.core.errors import ReliveError
from relive.core.schedules import Counters, Schedule
from relive.core.types import Array, Arrays, State
from relive.engine.executors import Engine
from relive.engine.flat_weights import LINE, aligned_zeros, pack, parts
from relive.engine.native.threads import parallel
from relive.engine.optimizers import (
    CLIP_FACTOR,
    COUNT,
    KEPT_SHARE,
    LEARNING_RATE,
    TAU,
    Optimizer,
    admit_gradient,
    scale_,
    sum_of_squares,
)
from relive.engine.target_network import Target, polyak_update

_NO_DECAY = Schedule.constant(0.0)
_FEWEST_TO_SHARE = 8192  # weights for each thread of the optimiser


@dataclass(frozen=True)
class Update:
    """An update that an agent declares. `loss` maps a batch to losses to minimise and metrics to log, each by its mean.

    The loss is traced once, so it must not branch on a tensor's value.
    """

    loss: Callable[[Any], tuple[Tensor, dict[str, Tensor]]]
    trains: nn.Module
    optimizer: Optimizer
    learning_rate: Schedule
    weight_decay: Schedule = _NO_DECAY  # decoupled from the gradient, as in AdamW
    clip_norm: float | None = None
    clip_value: float | None = None
    target: Target | None = None
    every: int = 1  # it is done for one batch in this many
    prefix: str | None = ""  # of its loss and gradient_norm in the logs; None keeps all its metrics out
    own_rows: int = 0  # it learns from a batch of its own, of this many single steps
    summary: Callable[[dict[str, float]], dict[str, float]] = dict  # from the means of its metrics to what is logged

    def modules(self) -> list[nn.Module]:
        """Returns the modules that it changes."""
        return [self.trains, self.target.module] if self.target else [self.trains]


class Updater:
    """Carries out an Update. Make all of a model's updaters before compiling anything: they move its weights."""

    def __init__(self, update: Update) -> None:
        self.update = update
        self._trained = {name: weight for name, weight in update.trains.named_parameters() if weight.requires_grad}
        if not self._trained:
            raise ReliveError("The network has no trainable weights. Unfreeze some, or give it a layer to learn.")
        self.weights = pack(list(self._trained.values()))
        self.gradient = aligned_zeros(len(self.weights))
        self.moments = aligned_zeros(math.prod(shape := (update.optimizer.moments, len(self.weights)))).reshape(shape)
        self.numbers = np.zeros(CLIP_FACTOR + 1)
        self.syncs = self._step = 0
        if update.target:
            target_weights = dict(update.target.module.named_parameters())
            self._target_parameters = [target_weights[name] for name in self._trained]
            self.target_weights = pack(self._target_parameters)

    @property
    def count(self) -> int:
        """The number of steps that it has taken."""
        return int(self.numbers[COUNT])

    def compile(self, engine: Engine, batch: Any, wanted: Sequence[str] = ()) -> None:
        """Binds `step` to the arrays of `batch`. Each step then leaves the `wanted` metrics in `latest`."""
        self._engine = engine
        self._lay_out_metrics(engine.probe(self._differentiate, batch))
        gradients = zip(self._trained, parts(self.gradient, list(self._trained.values())), strict=True)
        outputs = self.latest | {f"gradient/{name}": part for name, part in gradients}
        self.differentiating = engine.compile(self._differentiate, batch, outputs, is_update=True)
        # Beside PyTorch's or ONNX Runtime's threads, ours would only take their cores.
        self.descending = self._descending(engine.threads if engine.executor == "native" else 1)
        self.stage = sequence([self.differentiating, self.descending])

    def _lay_out_metrics(self, outputs: Arrays) -> None:
        logged = [name for name in outputs if not name.startswith("gradient/")]
        prefix = self.update.prefix
        own = ("loss", "gradient_norm")
        names = [f"{prefix}{name}" if name in own else name for name in (*logged, "gradient_norm")]
        self.metric_names = [] if prefix is None else names
        # Metrics leave the graph unreduced and are averaged when read, which saves nodes in every update.
        self._metric_ends = np.cumsum([*(outputs[name].size for name in logged), 1])
        self._metrics = np.zeros(self._metric_ends[-1], np.float32)
        self.metric_totals = np.zeros(len(self._metrics))
        pieces = zip(logged, np.split(self._metrics, self._metric_ends), strict=False)
        self.latest = {name: piece.reshape(outputs[name].shape) for name, piece in pieces}

    def _descending(self, threads: int) -> Stage:
        """Returns the stage that checks and clips the gradient, takes the step, and does a soft target update."""
        update, numbers, size = self.update, self.numbers, len(self.weights)
        threads = max(1, min(threads, size // _FEWEST_TO_SHARE))
        edges = [size // LINE * i // threads * LINE for i in range(threads + 1)]
        shares = [slice(*pair) for pair in itertools.pairwise(edges)]
        squares = np.zeros(threads)

        def stepping(share: slice) -> Stage:
            weights, gradient = self.weights[share], self.gradient[share]
            stages = [
                bind(scale_, gradient, numbers[CLIP_FACTOR:], _limit(update.clip_value)),
                bind(scale_, weights, numbers[KEPT_SHARE:], math.inf),
                update.optimizer.stepping(weights, gradient, [one[share] for one in self.moments], numbers),
            ]
            if update.target and update.target.tau:
                stages.append(bind(polyak_update, self.target_weights[share], weights, numbers[TAU:]))
            return sequence(stages)

        checked = (squares, self._metrics, self.metric_totals, _limit(update.clip_norm), numbers)
        stages = [
            _at_once([bind(sum_of_squares, self.gradient[share], squares[i:]) for i, share in enumerate(shares)]),
            bind(admit_gradient, *checked, failure=lambda: diverged(f"at step {self._step:,}")),
            _at_once([stepping(share) for share in shares]),
        ]
        if update.target and update.target.tau:
            for buffer, copy in zip(update.trains.buffers(), update.target.module.buffers(), strict=True):
                stages.append(_copying(buffer.numpy(), copy.numpy()))
        return sequence(stages)

    def _differentiate(self, batch: Any) -> dict[str, Tensor]:
        with torch.enable_grad():
            with self._engine.precision():
                losses, metrics = self.update.loss(batch)
            gradients = torch.autograd.grad(losses.mean(), list(self._trained.values()), materialize_grads=True)
        logged = {name: value.float() for name, value in ({"loss": losses} | metrics).items()}
        return logged | {f"gradient/{name}": part for name, part in zip(self._trained, gradients, strict=True)}

    def take_metric_totals(self) -> list[float]:
        """Returns, for each of `metric_names`, the sum of its means since the last call."""
        totals = [float(part.mean()) for part in np.split(self.read_totals(), self._metric_ends[:-1])]
        self.set_totals(0.0)
        return totals

    def read_totals(self) -> Array:
        return self.metric_totals

    def set_totals(self, totals: Array | float) -> None:
        self.metric_totals[:] = totals

    def step(self, counters: Counters) -> None:
        self.follow_schedules(counters)
        self.stage()

    def follow_schedules(self, counters: Counters) -> None:
        """Gets `stage` ready for a step at these counters."""
        update, numbers = self.update, self.numbers
        self._step = counters.steps
        numbers[LEARNING_RATE] = learning_rate = update.learning_rate(counters)
        numbers[KEPT_SHARE] = 1 - learning_rate * update.weight_decay(counters)
        if target := update.target:
            if target.tau:
                numbers[TAU] = target.tau(counters)
            if target.period:
                self.sync_target(counters)

    def counts_updates(self) -> bool:
        """Returns whether its schedules may move between updates that follow the same step."""
        update, target = self.update, self.update.target
        clocks = (update.learning_rate, update.weight_decay, target and target.tau, target and target.period)
        return any(one.unit == "updates" for one in clocks if one)

    def update_target(self, counters: Counters) -> None:
        """Does the soft (Polyak) target update, if that is the kind, for a caller with an optimiser of its own."""
        if (target := self.update.target) and target.tau:
            polyak_update(self.target_weights, self.weights, np.array([target.tau(counters)], float))
            target.copy_buffers(self.update.trains)

    def sync_target(self, counters: Counters) -> None:
        """Does the hard target update if another period has passed. Counting whole periods avoids drift."""
        target = self.update.target
        if target and target.period and (due := target.period.completed(counters)) > self.syncs:
            self.syncs = due
            self.copy_to_target()

    def copy_to_target(self) -> None:
        if target := self.update.target:
            target.copy_from(self.update.trains)

    def state_dict(self) -> State:
        return {"moments": self.moments, "count": self.count, "syncs": self.syncs}

    def load_state_dict(self, state: State) -> None:
        if state["moments"].shape != self.moments.shape:
            raise ReliveError("The saved optimiser does not fit. Use the same optimizer and frozen weights as before.")
        self.moments[:] = state["moments"]
        self.numbers[COUNT] = state["count"]
        self.syncs = state["syncs"]


def _limit(value: float | None) -> float:
    return math.inf if value is None else float(value)


def _at_once(stages: list[Stage]) -> Stage:
    calls = [stage for stage in stages if isinstance(stage, Call)]
    return parallel(calls) if calls == stages else sequence(stages)


def _copying(source: Array, target: Array) -> Stage:
    if source.flags.c_contiguous and target.flags.c_contiguous:
        return take(source.reshape(1, source.size), np.zeros(1, np.int64), target)
    return lambda: np.copyto(target, source)


def diverged(when: str) -> ReliveError:
    """Returns the error for a loss or gradient that is not finite."""
    return ReliveError(
        f"The loss or its gradient became NaN or infinite {when}. Lower learning_rate, "
        "set gradient_clip_norm, or look for a division or logarithm in your own network or loss."
    )
