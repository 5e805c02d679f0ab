"""Boltzmann (softmax) exploration of discrete actions."""

from collections.abc import Callable

import numpy as np

from relive.core.schedules import Counters, Schedule
from relive.core.types import Array, Arrays
from relive.envs.actions.discrete import DiscreteActions
from relive.exploration.base import Choice, ExplorationLevel, Explorer, draw_by_value


class Boltzmann(Explorer):
    """Draws each action with a probability in proportion to exp(value / temperature).

    `unit` scales the temperatures.
    """

    def __init__(
        self, temperatures: Schedule, unit: Callable[[], float], warmup_steps: int, actions: DiscreteActions, seed: int
    ) -> None:
        super().__init__(seed, unit)
        self._temperatures = temperatures
        self._warmup_steps = warmup_steps
        self._alike = np.zeros(actions.count)
        self._actions = actions

    def level(self, counters: Counters, stream: int | None = None) -> ExplorationLevel:
        return ExplorationLevel(
            float(counters.steps < self._warmup_steps), self._temperatures(counters) * self.learned_parameter()
        )

    def choose(
        self, streams: list[int], counters: Counters, act: Callable[[], Arrays], masks: Array | None
    ) -> list[Choice]:
        is_warming_up, temperature, _ = self.level(counters)
        outputs = None if is_warming_up else act()
        choices = []
        for stream in streams:
            values = self._alike if outputs is None else outputs["values"][stream]
            action = draw_by_value(
                self._actions, values, None if masks is None else masks[stream], temperature, self.rng
            )
            choices.append((stream, action, outputs is None or bool(np.any(action != outputs["action"][stream]))))
        return choices
