"""The base class of exploration rules, and random choices that training and saved policies share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from relive.core.schedules import Counters, Schedule
from relive.core.types import Array, Arrays, State
from relive.envs.actions.discrete import DiscreteActions


class ExplorationLevel(NamedTuple):
    """How much a policy explored, at some point of its training."""

    epsilon: float = 0.0
    temperature: float = 0.0  # in reward units; 0 unless actions are drawn by their values
    noise: float = 0.0  # the standard deviation of what is added to a continuous action, whose range is -1 to 1


GREEDY = ExplorationLevel()
Choice = tuple[int, Any, bool]  # a stream, its action as it is stored, and whether that was exploratory


class Explorer:
    """An exploration rule: chooses actions while training. Only `choose` must be written.

    A stream is one environment, player or user. A copy is pickled for each actor in another process.
    """

    def __init__(self, seed: int, learned_parameter: Callable[[], float] = float) -> None:
        self.rng = np.random.default_rng(seed)
        self.learned_parameter = learned_parameter  # reads a value that the learner tunes, such as a temperature

    def choose(
        self, streams: list[int], counters: Counters, act: Callable[[], Arrays], masks: Array | None
    ) -> list[Choice]:
        """Returns a choice for each of `streams`. `act` runs `Agent.explore` on all streams, which `masks` covers."""
        raise NotImplementedError

    def level(self, counters: Counters, stream: int | None = None) -> ExplorationLevel:
        """Returns how much one stream explores, or their mean, for the logs and for `policy.act(explore=True)`."""
        return GREEDY

    def end_episode(self, stream: int) -> None:
        """Forgets what it holds of a stream's episode."""

    def episode_state(self, stream: int) -> list[float]:
        """Returns what it holds of a stream's episode, so that the stream can serve another user for a while."""
        return []

    def load_episode_state(self, stream: int, state: list[float]) -> None:
        """Takes back what `episode_state` gave."""

    def assign(self, epsilons: Sequence[Schedule]) -> None:
        """Gives each stream a schedule of its own. Settings allow that only for rules that have an epsilon."""
        raise NotImplementedError

    def state_dict(self) -> State:
        return {"rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: State) -> None:
        self.rng.bit_generator.state = state["rng"]


class Epsilons:
    """The ε of each stream: its probability of a random action."""

    def __init__(self, shared: Schedule, warmup_steps: int) -> None:
        self.warmup_steps = warmup_steps
        self.schedules = [shared]

    def each(self, counters: Counters, streams: Sequence[int], outputs: Arrays | None = None) -> list[float]:
        """Returns each stream's ε: from an `epsilon` among the agent's `outputs`, or else from the schedules."""
        if outputs and "epsilon" in outputs:
            epsilons: list[float] = outputs["epsilon"][list(streams)].tolist()
            return epsilons
        if counters.steps < self.warmup_steps or len(self.schedules) == 1:
            return [1.0 if counters.steps < self.warmup_steps else self.schedules[0](counters)] * len(streams)
        return [self.schedules[stream](counters) for stream in streams]

    def mean(self, counters: Counters, stream: int | None) -> float:
        epsilons = self.each(counters, range(len(self.schedules)) if stream is None else [stream])
        return epsilons[0] if len(set(epsilons)) == 1 else sum(epsilons) / len(epsilons)


def draw_by_value(
    actions: DiscreteActions, values: Array, legal: Array | None, temperature: float, rng: np.random.Generator
) -> Any:
    """Returns a legal action, drawn with probability in proportion to exp(value / temperature).

    The largest of the values plus Gumbel noise has just that probability, and takes no exponential that could overflow.
    """
    scores = values.astype(float) if legal is None else np.where(legal, values.astype(float), -np.inf)
    return actions.argmax(scores - scores.max() + temperature * rng.gumbel(size=len(scores)), None)


def perturbed(outputs: Arrays, row: int, draws: Array, noise: float) -> Array:
    """Returns a continuous action moved by standard normal `draws`, through the actor's own std and `noise`."""
    action = np.tanh(outputs["center"][row] + outputs["spread"][row] * draws) + noise * draws
    stored: Array = outputs["action"][row].copy()  # with any discrete part, which comes first
    stored[-len(action) :] = action.clip(-1, 1)
    return stored
