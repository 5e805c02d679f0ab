"""Shows a training's progress: a live bar in a terminal or a notebook, and plain lines anywhere else."""

import importlib
import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple, Self

from relive.reporting.formatting import number
from relive.reporting.render import render
from relive.training.events import Event
from relive.training.settings import RunSettings

_SECONDS_BETWEEN_LINES = 5.0
_SECONDS_BETWEEN_NOTEBOOK_UPDATES = 0.5


class _Status(NamedTuple):
    """What the display says at one moment."""

    fraction: float  # of the run that is done
    counts: str  # steps, speed and time left
    scores: str


def duration(seconds: float) -> str:
    """Returns m:ss, or h:mm:ss from an hour up."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def in_notebook() -> bool:
    """Returns whether this process is a Jupyter kernel. It imports IPython in no other."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython is not None and hasattr(get_ipython(), "kernel")


def print_status(line: str) -> None:
    """Prints to standard error, but in a notebook, which would show that as an error, to standard output."""
    print(line, file=sys.stdout if in_notebook() else sys.stderr, flush=True)


class ProgressDisplay:
    """A context manager that shows events as they come. Notices are shown even without `progress`."""

    def __init__(self, settings: Callable[[], RunSettings], current_step: Callable[[], int], progress: bool) -> None:
        self._settings = settings
        self._current_step = current_step
        self._progress = progress
        self._metrics: dict[str, float] = {}
        self._first_step = current_step()
        self._first_episode: float | None = None
        self._started = perf_counter()
        self._next_update = self._started + 1
        self._terminal_bar: Any = None
        self._notebook_bar = _NotebookBar() if progress and in_notebook() else None

    def __enter__(self) -> Self:
        if self._progress and not self._notebook_bar and sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live

            console = Console(stderr=True)
            if not console.is_dumb_terminal:
                # It draws from its own thread, so the bar moves even while a slow environment steps.
                self._terminal_bar = Live(
                    console=console,
                    get_renderable=self._terminal_renderable,
                    refresh_per_second=3,
                    redirect_stdout=sys.stdout.isatty(),
                )
                self._terminal_bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._terminal_bar:
            self._terminal_bar.stop()

    def show(self, event: Event) -> None:
        """Takes in an event, and shows its message or the new status if that is due."""
        if event.kind == "episode" and self._first_episode is None:
            self._first_episode = event.metrics["episode"] - 1
        self._metrics.update(event.metrics)
        has_message = event.kind in ("start", "checkpoint") and bool(event.message)
        is_due = event.kind == "end" or perf_counter() >= self._next_update
        if event.kind == "notice":
            self._print(event.message)
        elif self._notebook_bar:
            if has_message:
                print_status(event.message)
            if is_due or event.kind == "start":
                self._next_update = perf_counter() + _SECONDS_BETWEEN_NOTEBOOK_UPDATES
                self._notebook_bar.update(self._status())
        elif self._progress and has_message:
            self._print(event.message)
        elif self._progress and not self._terminal_bar and is_due:
            self._next_update = perf_counter() + _SECONDS_BETWEEN_LINES
            status = self._status()
            self._print(f"{status.counts}  {status.scores}")

    def _print(self, line: str) -> None:
        if self._terminal_bar:
            self._terminal_bar.console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            print(line, file=sys.stderr, flush=True)

    def _status(self) -> _Status:
        settings = self._settings()  # as a run may grow longer
        metrics = dict(self._metrics)  # a copy, since the terminal's bar reads it from another thread
        step = self._current_step()
        episode = metrics.get("episode", 0)
        seconds = max(perf_counter() - self._started, 1e-9)
        limits = [(settings.steps, step, self._first_step), (settings.episodes, episode, self._first_episode or 0)]
        fraction = max(done / limit for limit, done, _ in limits if limit)
        left = [seconds * (limit - done) / (done - first) for limit, done, first in limits if limit and done > first]

        counts = [f"step {step:,}" + (f"/{settings.steps:,}" if settings.steps else "")]
        if settings.episodes:
            counts.append(f"episode {episode:,.0f}/{settings.episodes:,}")
        counts.append(f"{number(round((step - self._first_step) / seconds, 1))} steps/s")
        if left:
            counts.append(f"{duration(max(0, min(left)))} left")
        labels = {
            "return_mean100": "mean100",
            "epsilon": "epsilon",
            "validation_return": "validation",
            "validation_baseline": "baseline",
            "validation_success": "success",
        }
        if not metrics.get("epsilon"):
            del labels["epsilon"]
        labels |= {f"{one.column}_mean100": one.name for one in settings.info_keys().figures}
        scores = [f"{label} {number(metrics[name])}" for name, label in labels.items() if name in metrics]
        return _Status(fraction, "  ".join(counts), "  ".join(scores))

    def _terminal_renderable(self) -> Any:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        status = self._status()
        top = Table.grid(padding=(0, 2))
        top.add_row(ProgressBar(total=1, completed=status.fraction, width=24), Text(status.counts))
        return Group(top, Text(status.scores))


class _NotebookBar:
    """One output of a cell, replaced in place. It needs no widgets, and is saved with the notebook."""

    def __init__(self) -> None:
        self._handle: Any = None

    def update(self, status: _Status) -> None:
        lines = [line for line in (status.counts, status.scores) if line]
        output = {
            "text/plain": "\n".join(lines),
            "text/html": render("progress.html", fraction=min(1.0, status.fraction), lines=lines),
        }
        if self._handle is None:
            self._handle = importlib.import_module("IPython.display").display(output, raw=True, display_id=True)
        else:
            self._handle.update(output, raw=True)
