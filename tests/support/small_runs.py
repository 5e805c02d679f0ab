"""Runs that take a tenth of a second, and ways to look at what they did."""

from typing import NamedTuple

import pytest

import relive
from relive.core.types import FIRST, TERMINATED, TRUNCATED

BARE = dict(report=False, tensorboard=False, validation=False)
SMALL = dict(steps=60, warmup_steps=20, hidden=(8,), batch_size=4, replay_capacity=20_000, executor="eager") | BARE


def small(**settings):
    """SMALL with these changes. A setting given as `...` is left out."""
    return {name: value for name, value in (SMALL | settings).items() if value is not ...}


class Run:
    """A small training, run to its end."""

    def __init__(self, env, agent=None, **settings):
        self.training = relive.Training(env, agent, **small(**settings))
        self.events = list(self.training)
        self.result = self.training.result

    def of_kind(self, kind):
        return [event for event in self.events if event.kind == kind]

    def metric(self, kind, name):
        """By step."""
        return {event.step: event.metrics[name] for event in self.of_kind(kind) if name in event.metrics}

    @property
    def returns(self):
        return [event.metrics["return"] for event in self.of_kind("episode")]

    @property
    def notices(self):
        return " ".join(event.message for event in self.of_kind("notice"))

    @property
    def buffer(self):
        return self.training._loop.learner.buffer

    def transitions(self, field="observation"):
        """All that the replay holds, in order of arrival."""
        buffer = self.buffer
        rows = buffer.read(buffer.oldest, buffer.end)
        seen, flags, found = rows[f"observation/{field}"].tolist(), rows["flags"], []
        for i, before in enumerate(rows["previous"] - buffer.oldest):
            if not flags[i] & FIRST and before >= 0:
                end = "terminated" if flags[i] & TERMINATED else "truncated" if flags[i] & TRUNCATED else ""
                found.append(Transition(seen[before], rows["action"][i].item(), rows["reward"][i].item(), seen[i], end))
        return found


class Transition(NamedTuple):
    observation: object
    action: int
    reward: float
    next_observation: object
    end: str


def refusal(env, agent=None, **settings):
    """The message with which a small run is refused."""
    with pytest.raises(relive.ReliveError) as raised:
        Run(env, agent, **settings)
    return str(raised.value)
