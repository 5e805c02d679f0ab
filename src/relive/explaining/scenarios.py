"""Scenarios: the same policy with other arguments for its environment, and how new its inputs are there."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from relive.builder.config import Given
from relive.builder.layers import Entries
from relive.core.errors import ReliveError, as_option
from relive.core.types import Arrays
from relive.explaining.columns import Columns
from relive.policy.policy import Policy
from relive.settings.convert import parse_literal
from relive.training.settings import RunSettings

_NEXT_ENTRY = re.compile(r""",(?=\s*[\w.]+=)(?![^\[{]*[\]}])""")  # a comma before a key, and outside any brackets
_RUN_ON = re.compile(r"[^\[{]*[\s;]\w+=.*|\s*-?\d+,\d+\s*")  # a missing comma, or a decimal one


@dataclass(frozen=True)
class Excursion:
    """An input that leaves the range that training saw."""

    input: str
    share: float  # of the steps
    seen: tuple[float, float] | None  # in training; None for a category or a set
    reached: tuple[float, float] | None


@dataclass(frozen=True)
class Novelty:
    """How far a sample of steps lies outside what training saw."""

    share: float  # of the steps in which any input does
    inputs: list[Excursion]  # the most frequent first


def read_scenarios(given: Any) -> dict[str, dict[str, Any]]:
    """Returns each scenario's arguments by its name, from a dict of them or from texts such as NAME:KEY=VALUE,..."""
    if isinstance(given, Mapping) and all(isinstance(one, Mapping) for one in given.values()):
        return {str(name): dict(arguments) for name, arguments in given.items()}
    texts = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    scenarios: dict[str, dict[str, Any]] = {}
    for text in () if given is None else texts:
        name, _, rest = text.partition(":") if isinstance(text, str) else ("", "", "")
        entries = [entry.partition("=") for entry in _NEXT_ENTRY.split(rest)]
        is_whole = all(key.strip() and sign and not _RUN_ON.fullmatch(value) for key, sign, value in entries)
        if not (name.strip() and is_whole):
            example = as_option("scenario", "cold:year=2024,demand=1.2")
            raise ReliveError(f"A scenario is a name and arguments for the environment, as in {example}, not {text!r}.")
        if name.strip() in scenarios:
            raise ReliveError(f"There are two scenarios called {name.strip()}. Rename one.")
        scenarios[name.strip()] = {key.strip(): parse_literal(value.strip()) for key, _, value in entries}
    return scenarios


def with_arguments(given: Given, arguments: Mapping[str, Any]) -> Given:
    """Returns settings with a scenario's arguments over the environment's others."""
    earlier = given.get("env_kwargs", Entries())
    merged = Entries(earlier) if isinstance(earlier, Entries) else RunSettings.converted("env_kwargs", earlier)
    for key, value in arguments.items():
        *tables, last = key.removeprefix("env_kwargs.").split(".")
        target = merged
        for table in tables:
            inner = target.get(table, Entries())
            target[table] = target = type(inner)(inner)
        target[last] = value
    return given | {"env_kwargs": merged}


def novelty_of(policy: Policy, columns: Columns, states: Arrays) -> Novelty | None:
    """Returns how far these states lie outside the policy's ranges; None if it has none."""
    ranges = policy._ranges()
    if not (ranges and ranges.fields):
        return None
    is_outside = ranges.outside(policy._obs_spec.latest(states))
    shares, inputs = is_outside.mean(0), columns.of_seen(states)
    seen = list(ranges.describe().items())
    # By place, as the caller may have renamed the inputs. Those of a set have no column.
    places = iter(i for i, column in enumerate(columns.inputs) if not column.field.items)
    indices = [None if field.items else next(places) for field in ranges.fields for _ in range(ranges.width(field))]
    excursions = []
    for i in np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)].tolist():
        (name, known), index = seen[i], indices[i]
        name = name if index is None else columns.inputs[index].name
        if index is None or isinstance(known, list):
            excursions.append(Excursion(name, float(shares[i]), None, None))
        else:
            reached = float(inputs[:, index].min()), float(inputs[:, index].max())
            excursions.append(Excursion(name, float(shares[i]), known, reached))
    return Novelty(float(is_outside.any(1).mean()), excursions)
