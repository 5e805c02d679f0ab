"""Finds runs, and reads what they logged. It imports none of the code that they name."""

import json
import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from relive.agents.registry import AGENTS
from relive.core.choices import Choices
from relive.core.errors import ReliveError, for_interface
from relive.core.files import MALFORMED
from relive.core.log_estimate import LogEstimate, read_estimate
from relive.core.run_dir import RunFolder
from relive.core.verdicts import Comparison, LimitCheck
from relive.reporting.csv_logs import Columns, Numbers, read_columns
from relive.reporting.formatting import natural_order
from relive.settings.base import Settings
from relive.settings.convert import flattened
from relive.settings.toml import read_toml
from relive.training.limits.bounds import Limit, read_limits
from relive.training.logging.running_stats import SUMMARIES
from relive.training.settings import RunSettings

_SEARCH_DEPTH = 3


@dataclass(frozen=True)
class Score:
    """The saved policy's mean return on fresh episodes, which took no part in choosing it."""

    mean: float
    standard_error: float  # NaN if it is not known
    episodes: int
    policy_step: int
    cut_at: int | None  # the length at which episodes that never end were cut
    baselines: tuple[Comparison, ...] = ()
    limits: tuple[LimitCheck, ...] = ()
    info: dict[str, float] = field(default_factory=dict)  # each figure's mean, by its column


@dataclass(frozen=True)
class RunLogs:
    """One run's settings and logs."""

    name: str
    folder: RunFolder
    settings: dict[str, Any]  # as config.toml has them, with a table's entries as table.key
    episodes: Columns
    progress: Columns
    validations: Columns
    score: Score | None = None  # a killed or older run has none

    @property
    def is_offline(self) -> bool:
        """Whether it learned from a log, with no environment to play in."""
        return self.settings.get("data", "none") != "none" and not (len(self.episodes) or len(self.validations))

    @property
    def estimate(self) -> LogEstimate | None:
        """What a log's held-out episodes say of the saved policy."""
        return read_estimate(self.folder.estimate)

    @property
    def steps(self) -> int:
        """The last logged step, which for a stopped run may be a little short of its checkpoint."""
        return int(max(log["step"].max(initial=0) for log in (self.episodes, self.progress, self.validations)))

    @property
    def seconds(self) -> float:
        """The wall time at `steps`, or NaN if none was logged."""
        return float(self.seconds_at(np.array([self.steps], np.float64))[0])

    @property
    def is_finished(self) -> bool:
        """Whether the logs show that the run met one of its limits. An `Online` run has none to meet."""
        if "waiting_steps" in self.progress.by_name:
            return True
        score = self.validations.last("validation_return") if len(self.validations) else self.final("return")
        done = {"steps": self.steps, "episodes": self.episodes.last("episode"), "stop_at": score}
        limits = {name: self.number(name) for name in done}
        if (self.number("extend_to_steps") or self.number("holdout")) and isinstance(
            steps := Choices.read(self.folder.choices).settings.get("steps"), int
        ):
            limits["steps"] = steps
        return any(limit is not None and done[name] >= limit for name, limit in limits.items())

    @property
    def scores(self) -> list[str]:
        """The columns of the return, of success and of the chosen info keys."""
        names = self.episodes.by_name
        others = (name for name in names if name.startswith("info_") or name == "success")
        return ["return", *(name for name in others if f"{name}_{SUMMARIES[0]}" in names)]

    @property
    def limits(self) -> tuple[Limit, ...]:
        """The bounds that training was to keep."""
        return read_limits(
            {name.removeprefix("limits."): one for name, one in self.settings.items() if name.startswith("limits.")}
        )

    @property
    def broken_limits(self) -> list[LimitCheck]:
        """Those that the saved policy is known not to keep."""
        return [one for one in self.score.limits if not one.is_met] if self.score else []

    @property
    def notes(self) -> list[str]:
        """What is missing or unreadable among the run's files."""
        folder = self.folder
        logs = {folder.episodes: self.episodes, folder.progress: self.progress, folder.validations: self.validations}
        notes = [f"{path.name} is missing." for path in logs if not path.exists()]
        if self.score is None and folder.score.exists():
            notes.append(f"{folder.score.name} cannot be read, and is left out.")
        return notes + [
            f"{path.name} has rows that cannot be read, and are left out: {log.unreadable_rows:,}."
            for path, log in logs.items()
            if log.unreadable_rows
        ]

    def until(self, step: int) -> "RunLogs":
        """Returns the record as it stood at `step`."""
        if self.steps <= step:
            return self
        return replace(
            self,
            episodes=self.episodes.until(step),
            progress=self.progress.until(step),
            validations=self.validations.until(step),
            score=None,  # it is of a later policy
        )

    def number(self, setting: str) -> float | None:
        """Returns a numeric setting's value, or None if it has none."""
        value = self.settings.get(setting)
        return float(value) if isinstance(value, int | float) else None

    def seconds_at(self, steps: Numbers) -> Numbers:
        """Returns the wall time at each step. Past the last row of progress.csv, the mean speed is assumed."""
        known_steps, seconds = self.progress.points("seconds")
        if not len(seconds) or not known_steps[-1]:
            return np.full(len(steps), np.nan)
        beyond = np.maximum(steps - known_steps[-1], 0) * seconds[-1] / known_steps[-1]
        return np.asarray(np.interp(steps, np.append(0, known_steps), np.append(0, seconds)) + beyond)

    def outcomes(self, column: str) -> tuple[Numbers, Numbers, Numbers]:
        """Returns steps, the mean of an episode's column at each, and how many episodes each mean stands for."""
        is_known = np.isfinite(self.progress[column])
        if self.episodes.is_sampled and is_known.sum() > 1:  # then only progress.csv counts every episode
            counts = np.fmax(np.diff(self.progress["episodes"], prepend=0), 1)
            return *self.progress.points(column), counts[is_known]
        steps, values = self.episodes.points(column)
        return steps, values, np.ones(len(steps))

    def final(self, score: str) -> float:
        """Returns a score's mean over the last 100 training episodes."""
        return self.episodes.last(f"{score}_mean100")

    @property
    def policy_step(self) -> float:
        """The step at which the saved policy's weights were taken, or NaN."""
        return self.score.policy_step if self.score else self.validations.last("policy_step")

    @property
    def is_score_biased(self) -> bool:
        """Whether the only score of the saved policy is the one that it was chosen for."""
        return self.score is None and len(self.validations) > 0

    def validated(self, score: str) -> float:
        """Returns the saved policy's score: on fresh episodes if that is known, or else on those that chose it."""
        if score == "return" and (estimate := self.estimate):
            return estimate.estimated_return if estimate.verdict else math.nan
        if score == "return":
            return self.score.mean if self.score else self.validations.last("validation_best")
        if self.score and score in self.score.info:
            return self.score.info[score]
        values = self.validations[f"validation_{score}"]
        values = values[self.validations["step"] == self.policy_step]
        return float(values[-1]) if len(values) else math.nan


def read_record(folder: RunFolder, name: str | None = None) -> RunLogs:
    """Returns one run's record, named after its folder unless `name` is given."""
    episodes, progress, validations = map(read_columns, (folder.episodes, folder.progress, folder.validations))
    settings = flattened(_with_later_settings(read_toml(folder.config)))
    name = name or folder.path.resolve().name
    return RunLogs(
        name=name,
        folder=folder,
        settings=settings,
        episodes=episodes,
        progress=progress,
        validations=validations,
        score=read_score(folder.score),
    )


def read_score(path: Path) -> Score | None:
    """Returns what a score.json holds, or None if it is missing or damaged."""
    try:
        saved = json.loads(path.read_bytes())
        return Score(
            mean=float(saved["return"]),
            standard_error=math.nan if saved["standard_error"] is None else float(saved["standard_error"]),
            episodes=int(saved["episodes"]),
            policy_step=int(saved["policy_step"]),
            cut_at=int(saved["cut_at"]) if saved["cut_at"] else None,
            baselines=tuple(map(Comparison.read, saved.get("baselines", ()))),
            limits=tuple(map(LimitCheck.read, saved.get("limits", ()))),
            info={str(name): float(mean) for name, mean in saved.get("info", {}).items()},
        )
    except (OSError, *MALFORMED):
        return None


def read_records(paths: Sequence[str | os.PathLike[str]]) -> list[RunLogs]:
    """Returns the records of all runs in `paths`, each a run or a folder of runs. A run named twice counts once."""
    folders = {folder.path.resolve(): folder for path in paths for folder in _runs_in(RunFolder(path))}
    uses = Counter(path.name for path in folders)
    return [
        read_record(folder, str(folder.given_path) if uses[path.name] > 1 else None) for path, folder in folders.items()
    ]


def _runs_in(folder: RunFolder) -> list[RunFolder]:
    if not folder.path.is_dir():
        cause = "is a file, not a folder" if folder.path.exists() else "does not exist"
        raise ReliveError(f"{folder.given_path} {cause}. Give a run's folder, or a folder that holds runs.")
    try:
        runs = list(_search(folder, _SEARCH_DEPTH))
    except OSError as error:
        raise ReliveError(f"Could not read {error.filename}: {error.strerror}. Check its permissions.") from None
    if not runs:
        remedy = for_interface(
            python="Give the Result of `relive.train`, or its folder.",
            command_line="Give the folder that `relive train` or `relive sweep` named.",
        )
        raise ReliveError(
            f"{folder.given_path} is not a run and holds none: a run has a config.toml beside its logs. {remedy}"
        )
    return runs


def _search(folder: RunFolder, depth: int) -> Iterator[RunFolder]:
    # A config.toml alone may be the user's own.
    if folder.is_run and any(path.exists() for path in (folder.episodes, folder.progress, folder.checkpoints)):
        yield folder
    elif depth:
        for child in sorted(folder.given_path.iterdir(), key=lambda child: natural_order(child.name)):
            if child.is_dir() and not child.name.startswith("."):
                yield from _search(RunFolder(child), depth - 1)


def _with_later_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Fills in the settings added since the run was saved, so that it is grouped with its like."""
    settings = stored | {"atari": stored.get("atari") is True}
    known = {name: None if value == "none" else value for name, value in stored.items()}
    kinds: list[type[Settings] | None] = [RunSettings, AGENTS.get(str(stored.get("agent")))]
    for kind in filter(None, kinds):
        for name, description in kind.describe().items():
            if name not in settings and not kind.inapplicable_among(known, name):
                default = description.default
                settings[name] = "none" if default is None else list(default) if isinstance(default, tuple) else default
    return settings
