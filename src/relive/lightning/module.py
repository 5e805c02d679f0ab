"""An agent as a LightningModule: the agent's own losses, stepped by torch.optim."""

import contextlib
import dataclasses
import math
import os
import warnings
import weakref
from typing import Any, Self

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader

from relive.actors.base import ActorFailure, failures_unwrapped
from relive.agents.base import PRIORITY
from relive.builder.build import assemble
from relive.builder.config import configure, read_config
from relive.builder.environments import Environments
from relive.builder.layers import Given
from relive.builder.misfits import NEED_OWN_LOOP
from relive.builder.resume import fixed_settings
from relive.core.errors import ReliveError
from relive.core.files import FORMAT, NewerFile
from relive.core.migrations import (
    CHANGED_DEFAULTS,
    UNSET,
    changed_defaults_in,
    upgraded,
    upgraded_config,
    with_public_names,
)
from relive.core.output_paths import output_path
from relive.core.schedules import Counters
from relive.core.types import Batch, State
from relive.engine.pytree import map_leaves
from relive.engine.update import Update, diverged
from relive.lightning.dataset import ReplayDataset
from relive.lightning.optimizers import torch_optimizer, trained_weights
from relive.policy.file import PolicyFile
from relive.policy.policy import Policy, policy_from_graph
from relive.training.learner import Learner
from relive.training.logging.running_stats import RunningStats, episode_means

_KEY = "relive"  # in a checkpoint
_BATCHES_PER_EPOCH = 500
_LIGHTNINGS_OWN = (
    "max_minutes", "checkpoint_every_seconds", "checkpoint_every_steps", "log_every_steps", "histogram_every_steps",
    "tensorboard", "report", "probe_states", "watch", "video_every_steps", "keep_validation_weights", "device",
    "precision", "threads", "validation_every_steps", "warm_start_optimizer", "actors", "validation_process",
    "baseline", "limits",
)  # fmt: skip
_NEED_RELIVES_LOOP = {"gamma_trials": "gamma=auto or gamma_trials"} | {name: name for name in NEED_OWN_LOOP}


class AgentModule(LightningModule):
    """An agent as a LightningModule: `Trainer().fit(AgentModule("CartPole-v1"))`.

    It takes the environment, agent and settings of `relive.train`.
    Each training step is one update, followed by the environment steps that earn the next. The fit ends when the run
    would. An epoch is `samples_per_epoch` transitions, by default 500 batches, and ends with a validation.
    """

    def __init__(
        self,
        env: Any = None,
        agent: Any = None,
        *,
        config: str | os.PathLike[str] | None = None,
        samples_per_epoch: int | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        given = {name: value for name, value in (("env", env), ("agent", agent)) if value is not None} | settings
        base = {} if config is None else read_config(config)
        if theirs := [name for name in (*_LIGHTNINGS_OWN, "out") if name in given]:
            raise ReliveError(f"{theirs[0]} cannot apply under Lightning, whose Trainer sees to that. Remove it.")
        self._asked = base, with_public_names(given), samples_per_epoch
        self._build(*self._asked)

    def _build(self, base: Given, given: Given, samples_per_epoch: int | None) -> None:
        with contextlib.ExitStack() as closing:
            environments = Environments(configure(base, given | {"device": "cpu"}), closing, is_own_loop=False)
            self._parts = parts = assemble(environments, is_new=True)
            for name, words in _NEED_RELIVES_LOOP.items():
                if getattr(parts.config.agent, name, None):
                    raise ReliveError(
                        f"{words} cannot apply under Lightning, as it acts between relive's own updates. "
                        "Remove it, or use relive.train."
                    )
            weakref.finalize(self, closing.pop_all().close)
        for notice in filter(None, parts.notices):
            warnings.warn(notice, stacklevel=3)
        self._compiled, self._settings = parts.learner.compiled, parts.config.run
        self.networks = self._compiled.agent.networks
        self._counters = parts.learner.hyperparameters.counters
        self._is_solved = False
        self._has_episode_ended = False
        self._scores = RunningStats(self._settings.info_keys().columns, self._settings.return_smoothing)
        self._latest: dict[str, float] = {}  # of the last episode
        self._validated: dict[str, float] = {}  # the latest validation's means
        self._optimizer_states: list[dict[str, Any]] = []  # from a checkpoint, until the fit starts
        size = len(parts.learner.sampler.ids)
        self._dataset = ReplayDataset(
            _LearnerSamples(parts.learner, self._counters), batch_size=size, collect=self._catch_up,
            samples_per_epoch=_BATCHES_PER_EPOCH * size if samples_per_epoch is None else samples_per_epoch,
        )  # fmt: skip
        self.configure_optimizers()  # refuses what torch.optim lacks
        # Names alone, which is what load_from_checkpoint needs and a safe loader accepts.
        in_effect = {"agent", *self._settings.in_effect(), *parts.config.agent.in_effect()} - set(_LIGHTNINGS_OWN)
        stored = {name: value for name, value in parts.config.stored().items() if name in in_effect}
        self.save_hyperparameters(_lists(stored) | {"samples_per_epoch": len(self._dataset) * size})

    @property
    def policy(self) -> Policy:
        """The policy that validation kept, or the latest where nothing was validated."""
        file = self._policy_file()
        return policy_from_graph(file) if file.graph else self._compiled.live_policy(file.exploration, file.step)

    def save_policy(self, path: str | os.PathLike[str]) -> None:
        """Writes `policy` as a file for relive.load, `relive eval` and `relive export`."""
        self._policy_file().save(output_path(path, "path", ".safetensors"))

    def _policy_file(self) -> PolicyFile:
        if kept := self._parts.validator and self._parts.validator.selector.kept:
            return self._compiled.policy_file(kept.weights, kept.exploration, kept.step)
        return self._compiled.policy_file(
            self._compiled.weights(), self._parts.actor.level(self._counters), self._counters.steps
        )

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return [torch_optimizer(updater.update) for updater in self._compiled.updaters]

    def train_dataloader(self) -> DataLoader[Any]:
        warnings.filterwarnings("ignore", ".*(does not have many workers|`IterableDataset` has `__len__` defined)")
        warnings.filterwarnings("ignore", r"Found \d+ module\(s\) in eval mode")  # the target networks
        return DataLoader(self._dataset, batch_size=None)

    def setup(self, stage: str) -> None:
        if self.trainer.world_size > 1 or str(self.trainer.precision) not in ("32-true", "bf16-mixed"):
            raise ReliveError('An AgentModule trains in one process. Use Trainer(devices=1, precision="32-true").')
        if self.trainer.strategy.root_device.type != "cpu":
            warnings.warn("An AgentModule stays on the CPU. relive.train can use the GPU.", stacklevel=2)

    def to(self, *arguments: Any, **options: Any) -> Self:
        """It stays where it is, since acting and the running scales share the memory of its tensors."""
        return self

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch

    def on_fit_start(self) -> None:
        for optimizer, state in zip(self.trainer.optimizers, self._optimizer_states, strict=False):
            optimizer.load_state_dict(state)
        self._optimizer_states = []

    def on_train_start(self) -> None:
        self._catch_up()

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> int | None:
        self.trainer.should_stop |= self._is_finished()
        return -1 if self._is_finished() else None

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> Tensor:
        learner, counters, optimizers = self._parts.learner, self._counters, self.optimizers()
        self._compiled.agent.prepare()
        transitions, logged = Batch(**batch), dict[str, Tensor]()
        each = optimizers if isinstance(optimizers, list) else [optimizers]
        for updater, optimizer, sampler in zip(
            self._compiled.updaters, each, learner.executor.plan.samplers, strict=True
        ):
            if (counters.updates + 1) % updater.update.every == 0:
                updater.sync_target(counters)
                own = transitions if sampler is learner.sampler else map_leaves(torch.from_numpy, sampler.sample())
                logged |= self._descend(updater.update, optimizer, own)
                updater.update_target(counters)
        if learner.sampler.selector.needs_priorities:
            learner.sampler.selector.reprioritizing(batch["ids"].numpy(), logged[PRIORITY].numpy())()
        counters.updates += 1
        self._catch_up()
        means = {name: float(values.mean()) for name, values in logged.items()}
        for update in (one.update for one in self._compiled.updaters if f"{one.update.prefix}loss" in means):
            means = update.summary(means)
        self._log(means, batch_idx)
        self.trainer.should_stop |= self._is_finished()
        return logged["loss"].mean()

    def _descend(self, update: Update, optimizer: Any, batch: Batch) -> dict[str, Tensor]:
        with self._compiled.engine.own_torch():
            losses, metrics = update.loss(batch)
            self._compiled.engine.rebind_tensors()
        loss, weights = losses.mean(), trained_weights(update)
        if not math.isfinite(loss.item()):
            raise diverged(f"at step {self._counters.steps:,}")
        optimizer.zero_grad()
        self.manual_backward(loss, inputs=weights)
        if update.clip_norm is not None:
            nn.utils.clip_grad_norm_(weights, update.clip_norm)
        if update.clip_value is not None:
            nn.utils.clip_grad_value_(weights, update.clip_value)
        for group in optimizer.param_groups:
            group["lr"] = update.learning_rate(self._counters)
        optimizer.step()
        named = {} if update.prefix is None else {f"{update.prefix}loss": losses} | metrics
        return {name: values.detach().float() for name, values in named.items()}

    def _log(self, metrics: dict[str, float], batch_idx: int) -> None:
        """Each value costs Lightning as much as a layer does, so only when its loggers are about to write."""
        is_last = batch_idx + 1 == len(self._dataset) or self._is_finished()
        period, counters = getattr(self.trainer, "log_every_n_steps", 0) or 1, self._counters
        if is_last or counters.updates % period == 0 or counters.updates == 1:
            metrics |= self._latest | {"epsilon": self._parts.actor.level(counters).epsilon, "steps": counters.steps}
            for name, value in (metrics | self._parts.learner.diagnostics(counters)).items():
                self.log(name, float(value), prog_bar=name in ("return_mean100", "steps"), batch_size=1)

    def _catch_up(self) -> None:
        """Steps until an update is due. Before the first, that is the warm-up."""
        learner, counters, settings = self._parts.learner, self._counters, self._settings
        while not (learner.buffer.transitions and self._is_update_due()) and not self._is_finished():
            limit = min(learner.replay_ratio.next_step(counters), settings.steps or math.inf) - counters.steps
            with failures_unwrapped():
                try:
                    steps, episode = self._parts.actor.collect(int(max(1, limit)), counters)
                except ActorFailure as failure:
                    if failure.steps:  # which a checkpoint that Lightning saves on an exception must have
                        learner.store(failure.steps)
                    raise
            learner.store(steps)
            self._has_episode_ended = episode is not None
            if episode:
                self._latest = self._scores.add(episode)
                self._validate(is_due=False)
                is_validated = self._parts.validator and self._parts.validator.plays_during_training
                if not is_validated and settings.stop_at is not None and self._scores.is_window_full:
                    self._is_solved = self._latest["return_mean100"] >= settings.stop_at

    def _is_update_due(self) -> bool:
        return self._parts.learner.replay_ratio.updates_due(self._counters, self._has_episode_ended) > 0

    def _is_finished(self) -> bool:
        settings, counters = self._settings, self._counters
        is_spent = counters.steps >= (settings.steps or math.inf) or counters.episodes >= (
            settings.episodes or math.inf
        )
        return self._is_solved or (is_spent and not self._is_update_due())

    def on_train_epoch_end(self) -> None:
        self._validate(is_due=True)
        self.log_dict(self._validated)
        self.trainer.should_stop |= self._is_finished()

    def _validate(self, is_due: bool) -> None:
        """An epoch's weights may have to wait for the training episode's end, and are then logged with the next's."""
        validator, counters = self._parts.validator, self._counters
        if not validator or self._is_solved:
            return
        progress = (counters.steps, self._parts.actor.level(counters), self._scores.longest_episode)
        is_last = is_due and self._is_finished()
        with failures_unwrapped():
            for result in validator.finish(*progress) if is_last else validator.advance(*progress, is_due):
                means = episode_means(list(result.panel))
                self._validated = {f"validation_{name}": value for name, value in means.items()}
        self._is_solved = validator.selector.is_solved

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        parts, buffer = self._parts, self._parts.learner.buffer
        state = {
            "format": FORMAT,
            "settings": fixed_settings(parts.config),
            "clock": dataclasses.asdict(self._counters),
            "progress": {"has_episode_ended": self._has_episode_ended, "latest": self._latest},
            "solved_at": self._settings.stop_at if self._is_solved else None,
            "model": self._compiled.state_dict(),
            "learner": parts.learner.state_dict(),
            "actor": parts.actor.state_dict(),
            "validator": parts.validator and parts.validator.state_dict(),
            "scores": self._scores.state_dict(),
            "replay": buffer.state_dict() | {"rows": buffer.read(buffer.oldest, buffer.end)},
        }
        checkpoint[_KEY] = _with_leaves(state, np.ndarray, lambda array: torch.from_numpy(array.copy()))

    def _keep_earlier_defaults(self, stored: State) -> None:
        """Builds the agent again, with what an earlier release chose where the user stated nothing."""
        base, given, samples_per_epoch = self._asked
        unstated = [name for name in CHANGED_DEFAULTS if (base | given).get(name) in UNSET]
        if theirs := {name: old for name, old in changed_defaults_in(stored).items() if name in unstated}:
            self._build(base, given | theirs, samples_per_epoch)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if _KEY not in checkpoint:
            raise ReliveError("This checkpoint was not saved by an AgentModule.")
        state: State = _with_leaves(checkpoint[_KEY], Tensor, lambda tensor: tensor.cpu().numpy().copy())
        if state["format"] > FORMAT:
            raise NewerFile(f"This checkpoint has format {state['format']}, from a newer relive. Upgrade relive.")
        if state["format"] < FORMAT:
            self._keep_earlier_defaults(upgraded_config(state["format"], checkpoint["hyper_parameters"]))
        state = upgraded("lightning", state["format"], state)
        parts, buffer, ours = self._parts, self._parts.learner.buffer, fixed_settings(self._parts.config)
        if theirs := [f"{name}={old!r}" for name, old in state["settings"].items() if ours.get(name, old) != old]:
            raise ReliveError(
                f"The checkpoint was trained with {', '.join(theirs)}. Pass the same. "
                "A schedule's length follows steps unless it is stated, and a longer run should not stretch it."
            )
        if "optimizer_states" in checkpoint:  # Lightning would restore them to its own device, away from the weights
            self._optimizer_states, checkpoint["optimizer_states"] = checkpoint["optimizer_states"], []
        buffer.write(state["replay"]["oldest"], state["replay"]["rows"])
        buffer.load_state_dict(state["replay"])
        self._compiled.load_state_dict(state["model"])
        parts.learner.load_state_dict(state["learner"])
        self._scores.load_state_dict(state["scores"])
        if parts.validator and state["validator"]:
            parts.validator.load_state_dict(state["validator"])
        for name, count in state["clock"].items():
            setattr(self._counters, name, count)
        self._has_episode_ended, self._latest = state["progress"]["has_episode_ended"], state["progress"]["latest"]
        self._is_solved = state["solved_at"] is not None and state["solved_at"] == self._settings.stop_at
        if failure := parts.actor.load_state_dict(state["actor"], self._settings.replay_on_resume):
            warnings.warn(f"The open episodes end here as truncated: {failure}.", stacklevel=2)


class _LearnerSamples:
    """The learner's sampler, with its frame stacks, HER and priorities, as a ReplayDataset's source."""

    def __init__(self, learner: Learner, counters: Counters) -> None:
        self._learner, self._counters = learner, counters

    def __len__(self) -> int:
        return self._learner.buffer.transitions

    def sample(self, batch_size: int) -> Batch:
        sampler = self._learner.sampler
        sampler.selector.begin_updates(self._counters, due=1)
        return dataclasses.replace(sampler.sample(), ids=sampler.ids if sampler.selector.needs_priorities else None)


def _with_leaves(tree: Any, kind: type, convert: Any) -> Any:
    """Tensors, plain numbers and text are all that torch.load takes without unpickling objects."""
    if isinstance(tree, dict):
        return {key: _with_leaves(child, kind, convert) for key, child in tree.items()}
    if isinstance(tree, list | tuple):
        return [_with_leaves(child, kind, convert) for child in tree]
    return convert(tree) if isinstance(tree, kind) else tree.item() if isinstance(tree, np.generic) else tree


def _lists(settings: dict[str, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = _with_leaves(settings, np.ndarray, np.ndarray.tolist)
    return plain
