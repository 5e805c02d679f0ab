"""What a log says of a policy, as estimate.json keeps it."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from relive.core.choices import rounded
from relive.core.files import FORMAT, MALFORMED, write_atomically
from relive.core.types import State

Verdict = Literal["better", "worse", "unclear"]
Interval = tuple[float, float]


@dataclass(frozen=True, repr=False)
class LogEstimate:
    """A policy's return, estimated from a log. Returns are undiscounted, over the log's own episode lengths."""

    estimated_return: float
    interval: Interval  # 95%
    logged_return: float  # the mean over the whole log
    gain_interval: Interval  # of the first less the second
    agreement: float  # the share of logged actions that the policy would have taken too
    unsupported: float  # the share of the policy's own steps whose action the log never tried in such a state
    verdict: Verdict | None  # against the logged behaviour; None if the data cannot tell
    doubt: str  # why it cannot
    method: str  # which of `estimates` the figures above are
    estimates: dict[str, tuple[float, float, float]]  # by method: the return, and its interval
    episodes: int  # or pieces of episodes, that the estimate rests on
    steps: int
    unsupported_where: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def gain(self) -> float:
        """The estimated return less the logged one."""
        return self.estimated_return - self.logged_return

    def verdict_words(self) -> str:
        """Returns a sentence on whether the policy beats the logged behaviour."""
        if self.verdict is None:
            return f"There is no verdict: {self.doubt}."
        standing = {"better": "beats", "worse": "loses to", "unclear": "is not shown to beat"}[self.verdict]
        gain = f"{rounded(self.gain)} an episode{interval_words(self.gain_interval)}"
        return f"By the log, the policy {standing} the logged behaviour: it gains {gain}."

    def __repr__(self) -> str:
        others = {name: one for name, one in self.estimates.items() if name != self.method}
        lines = [
            f"Estimated return {rounded(self.estimated_return)}{interval_words(self.interval)}, by {self.method} "
            f"on {self.steps:,} steps",
            *(f"  by {name}: {rounded(one[0])}{interval_words(one[1:])}" for name, one in others.items()),
            f"Logged return {rounded(self.logged_return)}",
            f"The policy agrees with {self.agreement:.0%} of the logged actions. In {self.unsupported:.1%} of its own "
            "steps, it does what the log never tried there.",
            *(f"  {line}" for line in self.unsupported_where),
        ]
        return "\n".join([*lines, *self.notes, self.verdict_words()])

    def to_dict(self) -> dict[str, object]:
        """Returns it as JSON values."""
        return dataclasses.asdict(self) | {"gain": self.gain}


def save_estimate(path: Path, estimate: LogEstimate) -> None:
    """Writes the file."""
    write_atomically(path, f"{json.dumps({'format': FORMAT} | estimate.to_dict(), indent=2)}\n".encode())


def estimate_from(saved: State) -> LogEstimate:
    """Returns what `to_dict` gave, after JSON."""
    values = {one.name: saved[one.name] for one in dataclasses.fields(LogEstimate)}
    values |= {name: tuple(map(float, values[name])) for name in ("interval", "gain_interval")}
    values["estimates"] = {name: tuple(one) for name, one in values["estimates"].items()}
    return LogEstimate(**values)


def read_estimate(path: Path) -> LogEstimate | None:
    """Returns the file's estimate, or None if it is missing or damaged."""
    try:
        estimate = estimate_from(json.loads(path.read_bytes()))
        repr(estimate)  # which needs every field to be of its type
    except (OSError, *MALFORMED):
        return None
    return estimate


def interval_words(interval: Interval) -> str:
    """Returns a bracket to follow an estimate."""
    return f" (95% interval {rounded(interval[0])} to {rounded(interval[1])})"
