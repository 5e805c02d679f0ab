"""Searches for better settings, tries the winner again on fresh seeds, and writes a config file."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from time import perf_counter

from relive.builder.config import Given
from relive.builder.environments import ENV_SETTINGS
from relive.core.errors import ReliveError
from relive.core.hardware import usable_cpus
from relive.core.run_dir import RunFolder
from relive.experiments.sweep.plan import make_plan, parse_grid
from relive.experiments.sweep.run import read_request
from relive.experiments.tune.search import RUNS, Search, TuneResult
from relive.experiments.tune.space import Space, make_space
from relive.experiments.tune.study import Study
from relive.reporting.sweep_index import SweepFolder
from relive.training.signals import Interrupts

USUAL_STEPS = 30_000
_STUDY = "tune.json"
_OF_THE_TASK = (*ENV_SETTINGS, "validation_env", "validation_env_kwargs")


def tune(
    given: Given,
    over: Sequence[str],
    trials: int,
    seeds: int,
    *,
    config: str | None = None,
    jobs: int | None = None,
    notify: Callable[[str], object] = print,
) -> TuneResult:
    """Runs or resumes a hyperparameter search. `given` holds settings as for `train`, and more `trials` extend it."""
    base, given, out, deadline, address = read_request(given, config)
    if address:
        raise ReliveError("ray_address cannot apply: tune runs on one machine. Remove it, or use relive sweep.")
    (start,) = make_plan(base, given, {}, 1).runs.values()
    if "episodes" in start or not start.keys() & {"env", "validation_env"}:
        needs = "--steps in place of --episodes" if "episodes" in start else "an environment to score them in"
        raise ReliveError(f"tune compares runs by their returns at equal steps, so give {needs}.")
    if "steps" not in start:
        given, start = given | {"steps": USUAL_STEPS}, start | {"steps": USUAL_STEPS}
    if fixed := parse_grid(over).keys() & {"steps", "episodes"}:
        raise ReliveError(f"--over cannot vary {min(fixed)}: tune compares runs at equal steps. Use --steps.")
    space = make_space(base, given, over)
    jobs = jobs or max(1, usable_cpus() // (start["threads"] + start.get("actors", 0)))

    with _claimed(out, start, space) as (folder, study), Interrupts() as interrupts:
        search = Search(base, given, folder, study, notify)
        notify(search.opening_words(trials, jobs))
        for key in space:
            if key.partition(".")[0] in _OF_THE_TASK and not _is_pinned(key, start):
                notify(f"Note: {key} changes the task that is scored, so the easiest version may win.")

        def must_stop() -> bool:
            return bool(interrupts.received) or perf_counter() > deadline or search.is_hopeless

        search.try_settings(trials, jobs, must_stop)
        result = TuneResult(folder.given_path, study.trials, "done")
        if not must_stop() and study.best is not None:
            search.confirm(study.best, seeds, jobs, must_stop, result)
        if result.config is None:
            is_late = perf_counter() > deadline
            result.stopped = "interrupted" if interrupts.received else "max_minutes" if is_late else "failed"
        result.signal = interrupts.received
    return result


def _is_pinned(key: str, start: Given) -> bool:
    """Returns whether the key varies the training environment alone."""
    name, _, entry = key.partition(".")
    if "validation_env" in start:
        return name in ("env", "env_kwargs")
    return name == "env_kwargs" and entry in start.get("validation_env_kwargs", {})


@contextlib.contextmanager
def _claimed(out: Path | None, start: Given, space: Space) -> Iterator[tuple[RunFolder, Study]]:
    """Holds the folder's lock. With no `out`, that is the tune_N which holds this search, or else a new one."""
    for path in [out] if out else (Path("runs", f"tune_{count}") for count in itertools.count(1)):
        folder = RunFolder(path)
        study = Study(folder.given_path / _STUDY, start, space)
        try:
            _open(folder, study)
            break
        except ReliveError:
            if out:
                raise
    with contextlib.ExitStack() as closing:
        closing.callback(folder.lock().release)
        _open(folder, study)  # again, as another process may have been quicker
        study.save()
        yield folder, study


def _open(folder: RunFolder, study: Study) -> None:
    if (folder.path / _STUDY).is_file():
        study.load()
        SweepFolder(folder.given_path / RUNS).check_task()
    elif not folder.is_vacant(_STUDY):
        raise ReliveError(
            f"{folder.given_path} exists and is neither a search nor an empty folder. Choose another --out."
        )
