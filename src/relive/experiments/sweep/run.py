"""Trains every combination of a grid of settings with several seeds, and reports on them together."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Literal

from relive.actors.remote import ray_cluster
from relive.actors.remote.launcher import Launcher
from relive.builder.config import Given, read_config
from relive.core.errors import ReliveError
from relive.core.hardware import usable_cpus
from relive.core.run_dir import as_path
from relive.experiments.sweep.plan import make_plan, parse_grid
from relive.experiments.sweep.pool import Change, LocalRun, run_all
from relive.experiments.sweep.ray_worker import RayRun
from relive.reporting.formatting import counted, duration, number
from relive.reporting.load_runs import read_record
from relive.reporting.sweep_index import Plan, SweepFolder
from relive.reporting.write import Report, write_report
from relive.training.settings import RunSettings
from relive.training.signals import Interrupts

Status = Literal["finished", "failed", "unfinished"]


@dataclass(frozen=True)
class SweepResult:
    """How a sweep and each of its runs ended."""

    folder: SweepFolder
    plan: Plan
    statuses: dict[str, Status]
    failures: dict[str, str]
    skipped: list[str]  # finished before this start
    stopped: Literal["done", "max_minutes", "interrupted"]
    signal: int | None  # what interrupted it
    report: Report | None  # None if no run logged anything, or the sweep was interrupted


def sweep(
    given: Given,
    over: Sequence[str],
    seeds: int,
    *,
    config: str | None = None,
    jobs: int | None = None,
    notify: Callable[[str], object] = print,
) -> SweepResult:
    """Runs a sweep, or resumes the same one where it stopped.

    `given` holds settings as for `train`, and `over` the grid, in texts such as "gamma=0.9,0.99".
    """
    base, given, out, deadline, address = read_request(given, config)
    plan = make_plan(base, given, parse_grid(over), seeds)
    folder = SweepFolder.for_plan(plan) if out is None else SweepFolder(out)
    is_resumed = folder.is_sweep
    launcher = Launcher(address)

    with launcher.connected(), folder.claimed(plan) as plan:
        skipped = [name for name in plan.runs if folder.is_finished(name)]
        threads = {name: settings["threads"] for name, settings in plan.runs.items() if name not in skipped}
        cores = max((count + plan.runs[name].get("actors", 0) for name, count in threads.items()), default=1)
        cpus = ray_cluster.cluster_cpus() if address else usable_cpus()
        jobs = min(len(threads), jobs or max(1, cpus // cores))
        notify(_opening_message(folder, total=len(plan.runs), left=list(threads), jobs=jobs, is_resumed=is_resumed))
        progress = _ProgressMessages(folder, ended=len(skipped), total=len(plan.runs), notify=notify)
        with Interrupts() as interrupts:

            def must_stop() -> bool:
                return bool(interrupts.received) or perf_counter() > deadline

            start = functools.partial(RayRun, launcher) if address else LocalRun
            changes = run_all(folder, threads, jobs=jobs, must_stop=must_stop, start=start)
            with contextlib.closing(changes):
                for change in changes:
                    progress.show(change)

        failures = folder.failures()
        statuses: dict[str, Status] = {
            name: "finished" if folder.is_finished(name) else "failed" if name in failures else "unfinished"
            for name in plan.runs
        }
        stopped: Literal["done", "max_minutes", "interrupted"] = "done"
        if interrupts.received or "unfinished" in statuses.values():
            stopped = "interrupted" if interrupts.received else "max_minutes"
        # Whoever sent a signal is waiting, and may soon send one that cannot be put off.
        has_report = not interrupts.received and any(folder.run(name).episodes.exists() for name in plan.runs)
        report = write_report([folder.given_path]) if has_report else None
    return SweepResult(
        folder=folder,
        plan=plan,
        statuses=statuses,
        failures=failures,
        skipped=skipped,
        stopped=stopped,
        signal=interrupts.received,
        report=report,
    )


def read_request(given: Given, config: str | None) -> tuple[Given, Given, Path | None, float, str | None]:
    """Returns the config file's settings, those given, and what is taken out of both: out, deadline, ray_address."""
    base = {} if config is None else read_config(config)
    given = dict(given)
    out, minutes, address = (given.pop(name, base.pop(name, None)) for name in ("out", "max_minutes", "ray_address"))
    if not isinstance(out, str | os.PathLike | None):
        raise ReliveError(f"out must be a folder's path, not {out!r}.")
    deadline = perf_counter() + 60 * (RunSettings.converted("max_minutes", minutes) or math.inf)
    path = None if out is None else as_path(out, "out")
    return base, given, path, deadline, RunSettings.converted("ray_address", address)


def _opening_message(folder: SweepFolder, *, total: int, left: list[str], jobs: int, is_resumed: bool) -> str:
    if not is_resumed:
        return f"Starting a sweep of {counted(total, 'run')}, {jobs} at a time, in {folder.given_path}."
    if not left:
        return (
            f"Skipping {counted(total, 'finished run')}: {folder.given_path} is complete. "
            "For new runs, give another --out."
        )
    begun = sum(folder.run(name).is_run for name in left)
    return (
        f"Resuming {folder.given_path}: skipping {counted(total - len(left), 'finished run')}, "
        f"resuming {begun:,} and starting {len(left) - begun:,}, {jobs} at a time."
    )


class _ProgressMessages:
    """Tells the user of each change in a run's status."""

    def __init__(self, folder: SweepFolder, *, ended: int, total: int, notify: Callable[[str], object]) -> None:
        self._folder = folder
        self._ended = ended
        self._total = total
        self._notify = notify
        self._causes_shown: set[str] = set()

    def show(self, change: Change) -> None:
        """Shows one change, with a failure's traceback the first time that its cause is seen."""
        if change.kind in ("finished", "failed"):
            self._ended += 1
        message = f"[{self._ended}/{self._total}] {change.name} {change.kind}"
        if change.kind == "finished":
            record = read_record(self._folder.run(change.name))
            score = record.validated("return") if len(record.validations) else record.final("return")
            message += f": return {number(score)} after {record.steps:,} steps, in {duration(record.seconds)}"
            message += "".join(f", with its limit on {one.figure} broken" for one in record.broken_limits)
        elif change.kind == "failed":
            message += f": {change.cause}"
            if change.traceback and change.cause not in self._causes_shown:  # each seed tends to fail alike
                self._causes_shown.add(change.cause)
                message += f"\n{change.traceback}"
        self._notify(message)
