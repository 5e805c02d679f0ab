"""What `relive tune` searches: the settings, and the values that each may take."""

import contextlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from relive.builder.config import Given
from relive.core.errors import ReliveError
from relive.experiments.sweep.plan import make_plan, parse_grid

# Those that most often decide how a run goes. Each applies if the agent has it and the user has not set it.
USUAL = (
    "learning_rate=1e-4..4e-3",
    "gamma=0.9,0.95,0.98,0.99,0.995,0.999",
    "n_step=1,2,4,8",
    "batch_size=32,64,128,256",
    "hidden=[64,64],[128,128],[256,256]",
    "tau=0.002..0.05",
    "epsilon_end=0.0,0.02,0.1",
    "target_entropy_per_element=-2.0..0.0",
)
_NUMBER = r"[-+]?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_RANGE = re.compile(rf"({_NUMBER})\s*\.\.\s*({_NUMBER})")


@dataclass(frozen=True)
class Range:
    """An interval to sample a setting from."""

    low: float
    high: float
    is_whole: bool

    @property
    def is_logarithmic(self) -> bool:
        """Whether it is sampled log-uniformly."""
        return self.low > 0 and self.high >= 10 * self.low

    def text(self, value: float) -> str:
        """Returns a value as `--set` takes it: to three digits, unless the range is too narrow for that."""
        digits = 3 + int(math.log10(max(1, abs(value) / (self.high - self.low))))
        return str(int(value)) if self.is_whole else repr(min(max(float(f"{value:.{digits}g}"), self.low), self.high))


Space = dict[str, list[str]]  # for each setting, its choices as they were typed, or one range


def as_range(values: Sequence[str]) -> Range | None:
    """Returns the range that `LOW..HIGH` means, or None if the values are choices."""
    found = _RANGE.fullmatch(values[0]) if len(values) == 1 else None
    if not found:
        return None
    return Range(float(found[1]), float(found[2]), all(re.fullmatch(r"[-+]?\d+", end) for end in found.groups()))


def make_space(base: Given, given: Given, over: Sequence[str]) -> Space:
    """Returns the search space, and refuses any value that no run could start with."""
    if over:
        space = parse_grid(over)
        for key, values in space.items():
            _check(base, given, key, values)
        return space
    space = {}
    for key, values in parse_grid(USUAL).items():
        if key not in base | given:
            with contextlib.suppress(ReliveError):
                _check(base, given, key, values)
                space[key] = values
    if not space:
        raise ReliveError("The usual settings are all fixed, so name some to search, as in --over gamma=0.9,0.99.")
    return space


def _check(base: Given, given: Given, key: str, values: list[str]) -> None:
    if span := as_range(values):
        if not -math.inf < span.low < span.high < math.inf:
            raise ReliveError(f"--over {key}={values[0]} must go from a lower number to a higher one.")
        within = span.low + min(0.37, (span.high - span.low) / 2)  # which a whole-number setting would refuse
        values = list(dict.fromkeys(map(span.text, (span.low, span.high, within))))
    elif len(values) == 1 or any(map(_RANGE.fullmatch, values)):
        raise ReliveError(f"--over {key} needs two or more values, as in {key}=A,B, or one range, as in {key}=0.1..1.")
    make_plan(base, given, {key: values}, 1)
