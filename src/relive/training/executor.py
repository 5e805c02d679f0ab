"""Carries out a number of gradient updates, from sampling to the priorities."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from relive.agents.base import PRIORITY
from relive.core.calls import Call, Stage, every, repeat, sequence
from relive.core.schedules import Counters
from relive.engine.executors import Engine
from relive.engine.update import Updater
from relive.replay.sampler import Sampler

PERIOD = 16
MOST_AT_ONCE = 128  # so that a second Ctrl-C is soon heard


@dataclass(frozen=True)
class UpdatePlan:
    """All that an update consists of. Each updater has its period, its schedules and one of `samplers`.

    The first sampler draws once for each update, and any other just before its own updater steps.
    """

    updaters: Sequence[Updater]
    samplers: Sequence[Sampler]
    periodic: Sequence[Callable[[Counters], None]] = ()  # called once in PERIOD updates


class Executor:
    """Joins the stages of an update. Where all are machine code, a run of updates is one call."""

    def __init__(self, plan: UpdatePlan, engine: Engine) -> None:
        self.plan = plan
        self.counts = [0] * len(plan.updaters)  # of each updater's steps, until the logs take them
        self._sampler = sampler = plan.samplers[0]
        self._span = np.zeros(2, np.int64)  # the updates that are done, and where the present run ends
        self._counters = Counters()
        self._steady = list[Updater]()  # those whose schedules stand still during a run
        self._steps = list[Stage]()
        for updater, own in zip(plan.updaters, plan.samplers, strict=True):
            is_first = updater is plan.updaters[0]
            updater.compile(engine, own.batch, [PRIORITY] if is_first and own.selector.needs_priorities else [])
            # A later updater's hard target update must wait for its turn, as the earlier ones may read its target.
            waits = (
                updater.update.target and updater.update.target.period and (not is_first or updater.update.every > 1)
            )
            is_steady = not (waits or updater.counts_updates())
            self._steady += [updater] if is_steady else []
            step = updater.stage if is_steady else functools.partial(self._step, updater)
            stage = step if own is sampler else sequence([own.sample, step])
            self._steps.append(every(self._span, updater.update.every, stage))
        if sampler.selector.needs_priorities:
            self._steps.append(sampler.selector.reprioritizing(sampler.ids, plan.updaters[0].latest[PRIORITY]))
        self._periods = list(enumerate(updater.update.every for updater in plan.updaters))
        self._bind()

    def _bind(self) -> None:
        self._drawing = self._sampler.stage()
        self.stage = repeat(self._span, sequence([self._drawing, *self._steps]))
        self._most = MOST_AT_ONCE if isinstance(self.stage, Call) else 1  # Python may read the counters

    def _step(self, updater: Updater) -> None:
        updater.step(self._counters)

    def run(self, count: int, counters: Counters) -> None:
        """Does `count` updates, and adds them to `counters`."""
        self._counters = counters
        if self._sampler.stage() is not self._drawing:  # it has a new transform
            self._bind()
        span, periodic, end = self._span, self.plan.periodic, counters.updates + count
        while (done := counters.updates) < end:
            most = min(end - done, self._most, PERIOD - done % PERIOD if periodic else end)
            span[1] = reached = done + self._sampler.reserve(most)
            span[0] = done
            for updater in self._steady:
                updater.follow_schedules(counters)
            self.stage()
            counters.updates = reached
            for i, period in self._periods:
                self.counts[i] += reached // period - done // period
            if periodic and reached % PERIOD == 0:
                for call in periodic:
                    call(counters)
