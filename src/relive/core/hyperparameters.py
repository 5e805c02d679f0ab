"""Hyperparameters that can change during a run."""

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

import numpy as np

from relive.core.errors import ReliveError, suggestion
from relive.core.schedules import Counters, Schedule
from relive.core.types import Array, Arrays, State

_ADAPTED = "adapted"  # in a state, the names of those that the run chose


class Hyperparameter(Schedule):
    """One setting's current value: its schedule's, until the run adapts it or the user sets another."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.unit = schedule.unit
        self.override: float | None = None
        self.is_adapted = False  # whether the override is the run's own
        self._constant = schedule.values[0] if type(schedule) is Schedule and len(schedule.values) == 1 else None
        self.listeners: list[Callable[[float], object]] = []  # told of each new value that is set

    def __call__(self, counters: Counters) -> float:
        if self.override is not None:
            return self.override
        return self.schedule(counters) if self._constant is None else self._constant


class Hyperparameters(MutableMapping[str, float]):
    """A run's live hyperparameters, by the names of their settings. Checkpoints keep those that have been set.

    Setting one replaces its schedule from the next update on, and deleting it brings the schedule back.
    `convert` checks a new value as the setting would. Shapes, such as `batch_size` and `hidden`, never change.
    """

    def __init__(self, convert: Callable[[str, Any], Any]) -> None:
        self.counters = Counters()  # the run's, for reading a schedule
        self.graph_inputs: Arrays = {}  # `Batch.hyperparameters`
        self._convert = convert
        self._declared: dict[str, Hyperparameter] = {}
        self._frozen: dict[str, str] = {}

    def declare(self, name: str, value: float | Schedule) -> Hyperparameter:
        """Returns the live value of the setting `name`, to be called with the counters. All who ask share one."""
        schedule = value if isinstance(value, Schedule) else Schedule.constant(value)
        return self._declared.setdefault(name, Hyperparameter(schedule))

    def declare_graph_input(self, name: str, value: float) -> None:
        """Makes a setting readable in a loss, as `batch.hyperparameters[name]`. A number would be traced as fixed."""
        array: Array = self.graph_inputs.setdefault(name, np.full(1, value, np.float32))
        self.declare(name, value).listeners.append(array.fill)

    def freeze(self, name: str, reason: str) -> None:
        """Refuses changes to a setting, for a part that could not follow them."""
        self._frozen[name] = reason

    def __getitem__(self, name: str) -> float:
        return self._declared[name](self.counters)

    def __setitem__(self, name: str, value: float) -> None:
        if name not in self._declared:
            raise ReliveError(
                f"{name} cannot change during this run.{suggestion(name, self._declared)} "
                f"These can: {', '.join(one for one in self._declared if one not in self._frozen)}."
            )
        if name in self._frozen:
            raise ReliveError(f"{name} cannot change during this run: {self._frozen[name]}. Use a warm start.")
        if (number := self._convert(name, value)) is None:
            raise ReliveError(f"{name} needs a number. To go back to its setting, delete it from the hyperparameters.")
        self._override(name, float(number))

    def adapt(self, name: str, value: float) -> None:
        """Sets a value that the run has chosen, unless the user has set one."""
        if not self.is_set(name):
            self._override(name, float(value), is_adapted=True)

    def is_set(self, name: str) -> bool:
        """Returns whether the user has set it."""
        return self._declared[name].override is not None and not self._declared[name].is_adapted

    def __delitem__(self, name: str) -> None:
        self._override(name, None)

    def _override(self, name: str, value: float | None, is_adapted: bool = False) -> None:
        self._declared[name].override = value
        self._declared[name].is_adapted = is_adapted
        for listener in self._declared[name].listeners:
            listener(self[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._declared)

    def __len__(self) -> int:
        return len(self._declared)

    def __repr__(self) -> str:
        return repr(dict(self))

    def state_dict(self) -> State:
        """Returns the values that have been set, by name. Those that follow their schedules are left out."""
        adapted = [name for name, one in self._declared.items() if one.is_adapted]
        values = {name: one.override for name, one in self._declared.items() if one.override is not None}
        return values | ({_ADAPTED: adapted} if adapted else {})

    def load_state_dict(self, state: State) -> None:
        """Sets the values that `state_dict` returned, and puts the others back on their schedules."""
        for name in self.state_dict() | state:
            if name != _ADAPTED:
                self._override(name, state.get(name), name in state.get(_ADAPTED, ()))
