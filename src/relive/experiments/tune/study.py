"""A search's trials: how they are scored, what Optuna makes of them, and the file that keeps them."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from relive.core.errors import ReliveError, missing_extra
from relive.core.seeds import derive_seed
from relive.experiments.tune.space import Space, as_range
from relive.reporting.load_runs import RunLogs
from relive.reporting.sweep_index import load_json, save_json

MARKS = 10  # a run is compared with the others at each tenth of its steps
_FIRST_PRUNING_MARK = 2
_FEWEST_TO_PRUNE_BY = 3
_RANDOM_TRIALS = 5


@dataclass
class Trial:
    """One set of values, and how its run went."""

    values: dict[str, str]  # as --set takes them. The first trial has none: it is the settings as they were given
    status: Literal["unfinished", "finished", "pruned", "failed"] = "unfinished"
    curve: list[float] = field(default_factory=list)
    score: float | None = None
    cause: str = ""


def curve_of(record: RunLogs, steps: int, is_over: bool) -> list[float]:
    """Returns the return at each mark that the run has passed. A run that reached stop_at keeps its final return."""
    if record.limits:  # early returns are high because the limits are not kept yet
        return [final_return(record)] * MARKS if is_over else []
    marks = np.arange(1, MARKS + 1) * steps / MARKS
    if record.settings["validation"]:
        logged_steps, returns = record.validations.points("validation_return")
    else:
        logged_steps, returns = record.episodes.points("return_mean100")
    if not len(returns):
        return []
    if not is_over:
        return [float(one) for one in np.interp(marks[marks <= logged_steps[-1]], logged_steps, returns)]
    # Not its last validation, which ended the run by being high.
    return [float(one) for one in np.interp(marks, logged_steps, returns, right=final_return(record))]


def final_return(record: RunLogs) -> float:
    """Returns the saved policy's validation return, or the last training return if it had no validation."""
    return record.validated("return") if record.settings["validation"] else record.final("return")


def score_of(record: RunLogs, steps: int) -> float:
    """Returns the mean of the final return and the learning curve's mean, so that faster learning breaks a tie."""
    curve = curve_of(record, steps, is_over=True)
    return (final_return(record) + float(np.mean(curve))) / 2 if curve else math.nan


class Study:
    """A search's trials. Optuna is given them all anew each time, so a resumed search equals an unbroken one."""

    def __init__(self, path: Path, start: dict[str, Any], space: Space) -> None:
        try:
            import optuna
        except ImportError:
            raise missing_extra("relive tune", "tune") from None
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._path, self.space = path, space
        self.start: dict[str, Any] = json.loads(json.dumps(start, default=str))  # as it reads back from the file
        self._distributions: dict[str, Any] = {}
        for key, values in space.items():
            span, kinds = as_range(values), optuna.distributions
            if span is None:
                self._distributions[key] = kinds.CategoricalDistribution(values)
            elif span.is_whole:
                self._distributions[key] = kinds.IntDistribution(int(span.low), int(span.high), span.is_logarithmic)
            else:
                self._distributions[key] = kinds.FloatDistribution(span.low, span.high, span.is_logarithmic)
        self.trials: list[Trial] = []

    def load(self) -> None:
        """Takes the saved trials, if they are this search's."""
        remedy = "Restore it, or tune into another --out."
        saved = load_json(self._path, {"start": dict, "space": dict, "trials": list}, remedy)
        for own, other in ((self.start, saved["start"]), (self.space, saved["space"])):
            for name in sorted(own.keys() | other.keys()):
                if (new := own.get(name, "its default")) != (old := other.get(name, "its default")):
                    raise ReliveError(
                        f"{self._path.parent} holds a different search: it has {name} = {old}, not {new}. "
                        "Repeat its command to resume it, or choose another --out."
                    )
        try:
            self.trials = [Trial(**trial) for trial in saved["trials"]]
            self._told()
        except (TypeError, ValueError, AttributeError, KeyError):
            raise ReliveError(f"{self._path} has been altered. {remedy}") from None

    def save(self) -> None:
        """Writes the trials to the search's file."""
        save_json(self._path, {"start": self.start, "space": self.space, "trials": list(map(asdict, self.trials))})

    @property
    def best(self) -> int | None:
        """The number of the trial with the highest score; the earlier of equals."""
        scores = {number: trial.score for number, trial in enumerate(self.trials) if trial.score is not None}
        return max(scores, key=scores.__getitem__, default=None)

    def add_trial(self) -> None:
        """Adds the values that Optuna suggests next. The first trial is the settings as given."""
        asked = self._told().ask(self._distributions).params if self.trials else {}
        spans = {key: as_range(self.space[key]) for key in asked}
        self.trials.append(Trial({key: span.text(asked[key]) if span else asked[key] for key, span in spans.items()}))
        self.save()

    def hopeless_part(self, curve: list[float]) -> list[float]:
        """Returns the curve up to where median pruning would stop it; empty if it never would."""
        trial = self._told().ask()
        for mark, value in enumerate(curve[: MARKS - 1]):
            trial.report(value, mark)
            if trial.should_prune():
                return curve[: mark + 1]
        return []

    def _told(self) -> Any:
        import optuna

        seed = derive_seed(self.start["seed"], "tune", len(self.trials)) % 2**32
        study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed),
            pruner=optuna.pruners.MedianPruner(_FEWEST_TO_PRUNE_BY, _FIRST_PRUNING_MARK),
        )
        for trial in (trial for trial in self.trials if trial.status != "unfinished"):
            # A failure, such as a NaN, counts as pruned at once, so that the search turns away from it.
            study.add_trial(
                optuna.trial.create_trial(
                    state=optuna.trial.TrialState["COMPLETE" if trial.status == "finished" else "PRUNED"],
                    value=trial.score,
                    params={key: self._parameter(key, text) for key, text in trial.values.items()},
                    distributions={key: self._distributions[key] for key in trial.values},
                    intermediate_values=dict(enumerate(trial.curve)),
                )
            )
        return study

    def _parameter(self, key: str, text: str) -> Any:
        span = as_range(self.space.get(key, []))
        return text if span is None else int(text) if span.is_whole else float(text)
