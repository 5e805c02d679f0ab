"""Carries out a number of gradient updates, from sampling to the priorities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from relive.agents.base import PRIORITY
from relive.core.schedules import Counters
from relive.engine.executors import Engine
from relive.engine.update import Updater
from relive.replay.sampler import Sampler

PERIOD = 16


@dataclass(frozen=True)
class UpdatePlan:
    """All that an update consists of. Each updater has its period, its schedules and one of `samplers`.

    The first sampler draws once for each update, and any other just before its own updater steps.
    """

    updaters: Sequence[Updater]
    samplers: Sequence[Sampler]
    periodic: Sequence[Callable[[Counters], None]] = ()  # called once in PERIOD updates


class Executor:
    """Runs a plan in a Python loop, each step of which is compiled by the engine."""

    def __init__(self, plan: UpdatePlan, engine: Engine) -> None:
        self.plan = plan
        self.counts = [0] * len(plan.updaters)  # of each updater's steps, until the logs take them
        self._sampler = plan.samplers[0]
        self._steps = [
            (updater, None if sampler is self._sampler else sampler)
            for updater, sampler in zip(plan.updaters, plan.samplers, strict=True)
        ]
        for updater, sampler in zip(plan.updaters, plan.samplers, strict=True):
            gives_priorities = updater is plan.updaters[0] and sampler.selector.needs_priorities
            updater.compile(engine, sampler.batch, [PRIORITY] if gives_priorities else [])

    def run(self, count: int, counters: Counters) -> None:
        """Does `count` updates, and adds them to `counters`."""
        sampler = self._sampler
        selector = self._sampler.selector
        for _ in range(count):
            sampler.sample()
            for i, (updater, own_sampler) in enumerate(self._steps):
                if (counters.updates + 1) % updater.update.every == 0:
                    if own_sampler:
                        own_sampler.sample()
                    updater.step(counters)
                    self.counts[i] += 1
            if selector.needs_priorities:
                selector.update_priorities(sampler.ids, self.plan.updaters[0].latest[PRIORITY])
            counters.updates += 1
            if counters.updates % PERIOD == 0:
                for call in self.plan.periodic:
                    call(counters)
