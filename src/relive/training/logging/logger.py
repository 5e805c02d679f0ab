"""Turns what happens in a run into events, and keeps them as CSV and TensorBoard files."""

import math
from time import perf_counter

import numpy as np

from relive.actors.base import Actor
from relive.core.errors import ReliveError
from relive.core.run_dir import RunFolder
from relive.core.schedules import Counters
from relive.core.types import NO_TRANSITION, Array, Episode, State
from relive.training.events import Event
from relive.training.learner import Learner
from relive.training.logging.csv_writer import CsvWriter
from relive.training.logging.running_stats import RunningStats, episode_means
from relive.training.logging.tensorboard import TensorBoardWriter
from relive.training.logging.value_probe import ValueProbe
from relive.training.settings import RunSettings
from relive.training.validation.selection import ValidationResult

_STANDING = ("validation_best", "policy_step", "validation_baseline")


def progress_columns(settings: RunSettings, learner: Learner, actor: Actor) -> list[str]:
    """Returns the columns of progress.csv, and refuses names that clash."""
    scores = RunningStats(settings.info_keys().columns, settings.return_smoothing)
    columns = ["step", "episodes", "updates", "seconds", "steps_per_second", "env_time_share"]
    columns += [*scores.columns, *learner.metric_names]
    columns += [
        "value",
        *_exploration(actor, Counters()),
        *learner.diagnostics(Counters()),
        *actor.diagnostics(Counters()),
    ]
    columns += ["replay_fill", "reward_min", "reward_max"]
    if twice := [name for name in columns if columns.count(name) > 1]:
        raise ReliveError(f"The logs would have two columns {twice[0]}. Rename or remove that info key or loss term.")
    return columns


def _exploration(actor: Actor, counters: Counters) -> dict[str, float]:
    epsilon, temperature, _ = actor.level(counters)
    return {"epsilon": epsilon} | ({"temperature": temperature} if temperature else {})


class Logger:
    """Wall time goes only to progress.csv, so the other files repeat exactly."""

    def __init__(
        self, folder: RunFolder, settings: RunSettings, learner: Learner, actor: Actor, probe: ValueProbe
    ) -> None:
        self._folder = folder
        self._settings = settings
        self._learner = learner
        self._actor = actor
        self._probe = probe
        info = settings.info_keys().columns
        self.scores = RunningStats(info, settings.return_smoothing)
        validated = [f"validation_{name}" for name in ("return", "length", *info, "episodes", "capped")]
        self._tables = {
            "episode": CsvWriter(
                folder.episodes,
                ["episode", "step", *["actor"] * (settings.actors > 0), "env", *self.scores.columns, "epsilon"],
            ),
            "progress": CsvWriter(folder.progress, progress_columns(settings, learner, actor)),
            "validation": CsvWriter(folder.validations, ["step", *validated, *_STANDING]),
        }
        self._board: TensorBoardWriter | None = None
        self.logged_step = 0
        self._logged_seconds = self._earlier_seconds = 0.0
        self._started = perf_counter()
        self._reward_range = [math.inf, -math.inf]
        self._rows_seen = 0
        self._has_shown_input = False

    @property
    def seconds(self) -> float:
        """The time spent on this run, over all its starts."""
        return self._earlier_seconds + perf_counter() - self._started

    def start(self, state: State | None, counters: Counters) -> list[str]:
        """Opens the files, wound back to `state` if given. Returns notices."""
        notices = [table.start(state["tables"][kind] if state else None) for kind, table in self._tables.items()]
        if state:
            self.scores.load_state_dict(state["scores"])
            self._probe.load_state_dict(state["probe"])
            self.logged_step = state["logged_step"]
            self._logged_seconds = state["logged_seconds"]
            self._earlier_seconds = state["seconds"]
            self._actor.env_seconds = state["env_seconds"]
            self._reward_range = state["reward_range"]
            self._rows_seen = state["rows_seen"]
            self._has_shown_input = state["has_shown_input"]
        if self._settings.tensorboard:
            self._board = TensorBoardWriter(self._folder.tensorboard, counters.steps + 1)
        self._started = perf_counter()
        return [notice for notice in notices if notice]

    def episode(self, episode: Episode, counters: Counters) -> Event:
        metrics = self.scores.add(episode) | {"episode": counters.episodes, "env": episode.stream}
        metrics["epsilon"] = self._actor.level(counters, episode.stream).epsilon
        if self._settings.actors:
            metrics["actor"] = episode.stream // (self._settings.envs or 1)
        self._tables["episode"].add(metrics | {"step": counters.steps})
        return Event("episode", counters.steps, metrics)

    def progress(self, counters: Counters) -> Event:
        buffer = self._learner.buffer
        seconds = self.seconds
        elapsed = max(seconds - self._logged_seconds, 1e-9)
        metrics = {
            "episodes": counters.episodes,
            "updates": counters.updates,
            "seconds": round(seconds, 3),
            "steps_per_second": round((counters.steps - self.logged_step) / elapsed, 1),
            "env_time_share": round(min(1.0, self._actor.env_seconds / elapsed), 3),
            **_exploration(self._actor, counters),
            **self._learner.diagnostics(counters),
            **self._actor.diagnostics(counters),
            "replay_fill": buffer.rows / buffer.capacity,
        }
        metrics |= self.scores.take_means() | self.scores.summaries | self._learner.take_metrics() | self._rewards()
        if counters.updates:
            metrics["value"] = self._probe.mean_best_value(buffer)
        self.logged_step = counters.steps
        self._logged_seconds = seconds
        self._actor.env_seconds = 0.0
        event = self._record(Event("progress", counters.steps, metrics))
        if counters.updates and not self._has_shown_input:
            self._show_input(counters.steps)
        return event

    def validation(self, result: ValidationResult) -> Event:
        episodes = list(result.panel)
        means = episode_means(episodes) | {"episodes": len(episodes), "capped": sum(one.capped for one in episodes)}
        metrics = {f"validation_{name}": value for name, value in means.items()}
        baseline = math.nan if result.baseline_return is None else result.baseline_return
        metrics |= zip(_STANDING, (result.kept_return, result.kept_step, baseline), strict=True)
        return self._record(Event("validation", result.candidate.step, metrics))

    def histograms(self, step: int) -> None:
        if self._board:
            compiled = self._learner.compiled
            compiled.engine.to_host()
            names = [name for name, weight in compiled.agent.networks.named_parameters() if weight.numel()]
            self._board.add_histograms(step, {name.replace(".", "/", 1): compiled.arrays[name] for name in names})

    def _record(self, event: Event) -> Event:
        metrics = {name: value for name, value in event.metrics.items() if math.isfinite(value)}
        self._tables[event.kind].add(metrics | {"step": event.step})
        for table in self._tables.values():
            table.flush()
        if self._board:
            self._board.add_scalars(event.step, metrics)
        return Event(event.kind, event.step, metrics)

    def _rewards(self) -> dict[str, float]:
        """Returns the range of single rewards so far, which bounds every Q-value that could be true."""
        buffer = self._learner.buffer
        slots = np.arange(max(buffer.oldest, self._rows_seen), buffer.end) % buffer.capacity
        rewards = buffer.reward[slots][buffer.flags[slots] & NO_TRANSITION == 0]
        low, high = self._reward_range
        self._reward_range = [float(rewards.min(initial=low)), float(rewards.max(initial=high))]
        self._rows_seen = buffer.end
        return dict(zip(("reward_min", "reward_max"), self._reward_range, strict=True))

    def _show_input(self, step: int) -> None:
        if self._board and self._probe.states:
            self._has_shown_input = True
            compiled = self._learner.compiled
            first = {name: states[:1] for name, states in self._probe.states.items()}
            seen = compiled.engine.probe(compiled.agent.inputs, first)
            for field in compiled.spaces.obs_spec.features:
                if (picture := _as_picture(seen[field.name][0], field.is_image)) is not None:
                    self._board.add_image(step, f"input/{field.name}", picture)

    def state_dict(self) -> State:
        return {
            "tables": {kind: table.state_dict() for kind, table in self._tables.items()},
            "scores": self.scores.state_dict(),
            "probe": self._probe.state_dict(),
            "logged_step": self.logged_step,
            "logged_seconds": self._logged_seconds,
            "seconds": self.seconds,
            "env_seconds": self._actor.env_seconds,
            "reward_range": self._reward_range,
            "rows_seen": self._rows_seen,
            "has_shown_input": self._has_shown_input,
        }


def _as_picture(values: Array, has_channels_last: bool) -> Array | None:
    """Returns a 2-D or 3-D input as a picture: in colour if it has three channels, else with them side by side."""
    if values.ndim != 3:
        return values if values.ndim == 2 else None
    if values.shape[0] < values.shape[2] and not has_channels_last:
        values = values.transpose(1, 2, 0)
    return values if values.shape[2] == 3 else np.concatenate(list(values.transpose(2, 0, 1)), axis=1)
