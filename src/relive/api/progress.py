"""Shows a run's events: a live bar in a terminal, and plain lines anywhere else."""

import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any, Self

from relive.reporting.formatting import number
from relive.training.events import Event
from relive.training.settings import RunSettings

_SECONDS_BETWEEN_LINES = 5.0


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


class Display:
    """Writes to standard error. Notices are shown even without `progress`, since nothing may pass silently."""

    def __init__(self, settings: RunSettings, current_step: Callable[[], int], progress: bool) -> None:
        self._settings, self._current_step, self._progress = settings, current_step, progress
        self._metrics: dict[str, float] = {}
        self._first_step, self._started = current_step(), perf_counter()
        self._first_episode: float | None = None
        self._line_due = self._started + 1
        self._live: Any = None

    def __enter__(self) -> Self:
        if self._progress and sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live

            console = Console(stderr=True)
            if not console.is_dumb_terminal:
                # It draws from its own thread, so the bar moves even while a slow environment steps.
                self._live = Live(
                    console=console, get_renderable=self._bar, refresh_per_second=3, redirect_stdout=sys.stdout.isatty()
                )
                self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._live.stop()

    def show(self, event: Event) -> None:
        if event.kind == "episode" and self._first_episode is None:
            self._first_episode = event.metrics["episode"] - 1
        self._metrics.update(event.metrics)
        if event.kind == "notice" or (event.kind in ("start", "checkpoint") and event.message and self._progress):
            self._print(event.message)
        elif self._progress and not self._live and (event.kind == "end" or perf_counter() >= self._line_due):
            self._line_due = perf_counter() + _SECONDS_BETWEEN_LINES
            self._print("  ".join(self._status()[1:]))

    def _print(self, line: str) -> None:
        if self._live:
            self._live.console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            print(line, file=sys.stderr, flush=True)

    def _status(self) -> tuple[float, str, str]:
        """The share of the run that is done, its pace and its scores."""
        settings, metrics, step = self._settings, dict(self._metrics), self._current_step()
        seconds, episode = max(perf_counter() - self._started, 1e-9), metrics.get("episode", 0)
        counts = [(settings.steps, step, self._first_step), (settings.episodes, episode, self._first_episode or 0)]
        share = max(done / limit for limit, done, _ in counts if limit)
        left = [seconds * (limit - done) / (done - first) for limit, done, first in counts if limit and done > first]

        words = [f"step {step:,}" + (f"/{settings.steps:,}" if settings.steps else "")]
        if settings.episodes:
            words.append(f"episode {episode:,.0f}/{settings.episodes:,}")
        words.append(f"{number(round((step - self._first_step) / seconds, 1))} steps/s")
        if left:
            words.append(f"{duration(max(0, min(left)))} left")
        labels = {"return_mean100": "mean100", "epsilon": "epsilon", "validation_return": "validation"}
        labels["validation_success"] = "success"
        labels |= {f"info_{key}_mean100": key for key in (*settings.info_sum, *settings.info_last)}
        scores = [f"{label} {number(metrics[name])}" for name, label in labels.items() if name in metrics]
        return share, "  ".join(words), "  ".join(scores)

    def _bar(self) -> Any:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        share, pace, scores = self._status()
        top = Table.grid(padding=(0, 2))
        top.add_row(ProgressBar(total=1, completed=share, width=24), Text(pace))
        return Group(top, Text(scores))
