"""Runs a search's trials, prunes those that fall behind, confirms the winner, and measures what is chosen."""

import contextlib
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Literal

from relive.builder.config import Given
from relive.core.errors import ReliveError
from relive.core.files import write_atomically
from relive.core.run_dir import RunFolder
from relive.experiments.sweep.plan import make_plan
from relive.experiments.sweep.pool import Change, LocalRun, Run, run_all
from relive.experiments.tune.study import MARKS, Study, Trial, curve_of, final_return, score_of
from relive.reporting.formatting import counted, number
from relive.reporting.load_runs import read_record
from relive.reporting.sweep_index import Plan, SweepFolder
from relive.reporting.verdicts import limit_words
from relive.reporting.write import write_report
from relive.settings.toml import toml_text

FRESH_SEEDS = 1_000_000  # how far the confirmation's seeds are from the trials', and the measurement's from those
RUNS = "runs"  # the folder of its sweep
_CONFIG = "best.toml"
_FAILURES_TO_GIVE_UP = 3
_LOOK_SECONDS = 0.5


@dataclass(frozen=True)
class Confirmation:
    """One trial's settings on the fresh seeds. A run that failed has NaN."""

    trial: int
    scores: list[float]
    returns: list[float]

    @property
    def mean_score(self) -> float:
        """The mean over the seeds; minus infinity if any run failed."""
        return statistics.fmean(self.scores) if all(map(math.isfinite, self.scores)) else -math.inf


@dataclass
class TuneResult:
    """How a search ended, and what it chose."""

    folder: Path
    trials: list[Trial]
    stopped: Literal["done", "max_minutes", "interrupted", "failed"]
    signal: int | None = None
    start: Confirmation | None = None
    winner: Confirmation | None = None
    chosen: int | None = None  # the trial whose settings are in `config`
    measured: Confirmation | None = None  # the chosen settings, on seeds that took no part in choosing them
    config: Path | None = None
    report: Path | None = None


class Search:
    """Runs a study's trials, as a sweep whose plan grows."""

    def __init__(
        self, base: Given, given: Given, folder: RunFolder, study: Study, notify: Callable[[str], object]
    ) -> None:
        self._base, self._given, self._folder, self._study, self._notify = base, given, folder, study, notify
        self._runs, self._steps = SweepFolder(folder.given_path / RUNS), study.start["steps"]
        if study.best is None:  # all that failed may have had one cause, which has since been fixed
            for trial in study.trials:
                trial.status, trial.cause = "unfinished", ""

    def opening_words(self, trials: int, jobs: int) -> str:
        """Returns the message that opens or resumes the search."""
        done = sum(trial.status != "unfinished" for trial in self._study.trials)
        space = "".join(f"\n  {key}={','.join(values)}" for key, values in self._study.space.items())
        start = (
            f"Resuming {self._folder.given_path}, after {done:,} of"
            if done
            else f"Tuning in {self._folder.given_path}:"
        )
        return f"{start} {counted(max(trials, done), 'trial')} of {self._steps:,} steps, {jobs} at a time, over{space}"

    @property
    def is_hopeless(self) -> bool:
        """Whether several trials have failed and none has finished."""
        failures = sum(trial.status == "failed" for trial in self._study.trials)
        return self._study.best is None and failures >= _FAILURES_TO_GIVE_UP

    def try_settings(self, count: int, jobs: int, must_stop: Callable[[], bool]) -> None:
        """Runs trials until there are `count`, `jobs` at a time."""
        trials = self._study.trials
        left = [
            one for one in range(max(count, len(trials))) if one >= len(trials) or trials[one].status == "unfinished"
        ]
        threads = {f"trial_{one}": self._study.start["threads"] for one in left}
        with contextlib.closing(run_all(self._runs, threads, jobs, must_stop, self._begin)) as changes:
            for change in changes:
                if change.kind not in ("started", "resumed"):
                    self._note_end(change)

    def _begin(self, runs: SweepFolder, name: str, threads: int) -> Run:
        index, study = _number_of(name), self._study
        if index == len(study.trials):
            study.add_trial()
        try:
            settings = self._settings(index, study.start["seed"] + index)
        except ReliveError as error:  # values that each fit, but not together
            return _Refused(name, str(error))
        self._plan({name: settings})
        # The first trial is the yardstick, so it always runs to its end.
        return _Watched(runs, name, threads, study) if index else LocalRun(runs, name, threads)

    def _note_end(self, change: Change) -> None:
        index, study = _number_of(change.name), self._study
        trial, run = study.trials[index], self._runs.run(change.name)
        if change.kind == "failed":
            trial.status, trial.cause = "failed", change.cause
        elif run.is_run:
            record, is_over = read_record(run), change.kind == "finished"
            curve = curve_of(record, self._steps, is_over)
            # Judged again from the logs, so that it makes no difference how soon the run heard of its pruning.
            if record.broken_limits:
                trial.status, trial.cause = "failed", " ".join(map(limit_words, record.broken_limits))
            elif index and (part := study.hopeless_part(curve)):
                trial.status, trial.curve = "pruned", part
            elif is_over and curve:
                trial.status, trial.curve, trial.score = "finished", curve, score_of(record, self._steps)
            elif is_over:
                trial.status, trial.cause = "failed", "No episode ended, so it has no return. Raise --steps."
        study.save()
        if trial.status != "unfinished":
            outcome = {
                "finished": f"scored {number(trial.score or 0)}",
                "pruned": f"was pruned at {len(trial.curve) / MARKS:.0%}",
                "failed": "failed",
            }[trial.status]
            detail = f". {change.traceback or trial.cause}" if trial.cause else ""
            self._notify(f"Trial {index} {outcome}: {described(trial)}{detail}")

    def confirm(self, best: int, seeds: int, jobs: int, must_stop: Callable[[], bool], result: TuneResult) -> None:
        """Fills in `result`. The best of many scores is partly luck, so it must beat the first trial on new seeds."""
        self._notify(f"Trying trial 0{f' and trial {best}' if best else ''} on {counted(seeds, 'fresh seed')}.")
        names = {one: self._plan_runs("confirm", one, FRESH_SEEDS, seeds) for one in sorted({0, best})}
        every_name = [name for runs in names.values() for name in runs]
        if not self._train(every_name, jobs, must_stop):
            return
        result.start, result.winner = (self._confirmation(one, names[one]) for one in (0, best))
        if finished := [self._runs.run(name).given_path for name in every_name if self._runs.is_finished(name)]:
            result.report = write_report(finished, self._folder.given_path / "report.html").page
        if not math.isfinite(max(result.start.mean_score, result.winner.mean_score)):
            return
        chosen = best if result.winner.mean_score > result.start.mean_score else 0
        config, last_names = self._write_config(chosen), names[0]
        if best:  # the better of two is partly luck too
            self._notify(f"Measuring trial {chosen} on {counted(seeds, 'more seed')}.")
            last_names = self._plan_runs("measure", chosen, 2 * FRESH_SEEDS, seeds)
            if not self._train(last_names, jobs, must_stop):
                return
        result.chosen, result.config, result.measured = chosen, config, self._confirmation(chosen, last_names)

    def _plan_runs(self, purpose: str, trial: int, seed_offset: int, seeds: int) -> list[str]:
        first = self._study.start["seed"] + seed_offset
        runs = {f"{purpose}_{trial}_seed={seed}": self._settings(trial, seed) for seed in range(first, first + seeds)}
        self._plan(runs)
        return list(runs)

    def _train(self, names: list[str], jobs: int, must_stop: Callable[[], bool]) -> bool:
        """Returns whether each has finished or failed."""
        planned = self._runs.read_plan().runs
        threads = {name: planned[name]["threads"] for name in names if not self._runs.is_finished(name)}
        with contextlib.closing(run_all(self._runs, threads, jobs, must_stop, LocalRun)) as changes:
            for change in changes:
                if change.kind in ("finished", "failed"):
                    self._notify(f"{change.name} {change.kind}. {change.cause}".strip())
        failures = self._runs.failures()
        return all(self._runs.is_finished(name) or name in failures for name in names)

    def _confirmation(self, trial: int, names: list[str]) -> Confirmation:
        records = [read_record(self._runs.run(name)) if self._runs.is_finished(name) else None for name in names]
        scores = [
            score_of(record, self._steps) if record and not record.broken_limits else math.nan for record in records
        ]
        return Confirmation(trial, scores, [final_return(record) if record else math.nan for record in records])

    def _settings(self, trial: int, seed: int) -> Given:
        grid = {key: [text] for key, text in self._study.trials[trial].values.items()}
        (settings,) = make_plan(self._base, self._given, grid, 1).runs.values()
        return settings | {"seed": seed % 2**63}

    def _plan(self, runs: dict[str, Given]) -> None:
        earlier = self._runs.read_plan().runs if self._runs.is_sweep else {}
        self._runs.save_plan(Plan(list(self._study.space), runs | earlier))

    def _write_config(self, trial: int) -> Path:
        settings, path = self._settings(trial, 0), self._folder.given_path / _CONFIG
        del settings["seed"]
        if "threads" not in self._base | self._given:
            del settings["threads"]
        found = {key.partition(".")[0] for key in self._study.trials[trial].values}
        sections = {
            "As given": {name: value for name, value in settings.items() if name not in found},
            f"From trial {trial}": {name: value for name, value in settings.items() if name in found},
        }
        write_atomically(path, toml_text({title: one for title, one in sections.items() if one}, {}).encode())
        return path


def described(trial: Trial) -> str:
    """Returns a trial's values in words."""
    return " ".join(f"{key}={text}" for key, text in trial.values.items()) or "the settings as given"


def _number_of(name: str) -> int:
    return int(name.removeprefix("trial_"))


class _Watched(LocalRun):
    """A run that is stopped once its logs show that it is behind."""

    def __init__(self, runs: SweepFolder, name: str, threads: int, study: Study) -> None:
        super().__init__(runs, name, threads)
        self._run, self._study = runs.run(name), study
        self._next_look, self._marks, self._is_pruned = 0.0, 0, False

    def has_ended(self) -> bool:
        if perf_counter() > self._next_look and not self._is_pruned and self._run.validations.exists():
            curve = curve_of(read_record(self._run), self._study.start["steps"], is_over=False)
            if len(curve) > self._marks and self._study.hopeless_part(curve):
                self._is_pruned = True
                self.ask_to_stop()
            self._next_look, self._marks = perf_counter() + _LOOK_SECONDS, len(curve)
        return super().has_ended()

    def ending(self, was_asked_to_stop: bool) -> Change:
        return super().ending(was_asked_to_stop or self._is_pruned)


@dataclass
class _Refused:
    name: str
    cause: str

    def has_ended(self) -> bool:
        return True

    def ask_to_stop(self) -> None:
        pass  # it never began

    kill = ask_to_stop

    def ending(self, was_asked_to_stop: bool) -> Change:
        return Change(self.name, "failed", self.cause)
