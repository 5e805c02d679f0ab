"""The Q-learner's settings. docs/dqn.md gives the reasons for the defaults."""

import itertools
from typing import TYPE_CHECKING, Literal, Self

from relive.agents.settings import AgentSettings, Budget
from relive.errors import ReliveError
from relive.schedules import Schedule
from relive.settings.base import setting
from relive.settings.values import Code, Points

if TYPE_CHECKING:
    from relive.agents.protocol import Agent
    from relive.envs.spaces import Spaces

_OURS = ("network",)
_STATED = ("epsilon", "epsilon_by_episode")


class DQN(AgentSettings):
    """Settings of the deep Q-learner, for discrete actions. `relive train --help` lists them."""

    double: bool = setting(True, "The online network picks the next action, and the target network prices it.")
    dueling: bool = setting(True, "Learn a state's value apart from its actions' advantages.", without=_OURS)
    loss: Literal["squared", "huber"] = setting("squared", "Huber loss underrates rare large rewards and penalties.")
    huber_delta: float = setting(
        1.0, "The error beyond which the loss is linear.", unit="scaled reward", above=0, only_with={"loss": ("huber",)}
    )
    extra_loss: Code | None = setting(
        None, "Your own loss terms: f(network, batch, values) returns a scalar tensor, or a dict of them."
    )

    hidden: tuple[int, ...] = setting(
        (128, 128), "Widths of the dense layers.", unit="units", at_least=1, without=_OURS
    )
    activation: Literal["relu", "leaky_relu", "elu", "gelu", "silu", "tanh", "none"] = setting(
        "relu", "Follows each dense layer.", without=_OURS
    )
    layer_norm: bool = setting(True, "Normalise each dense layer before its activation.", without=_OURS)
    encoder: Code | None = setting(None, "Your nn.Module, from observations to the dense layers' input.", without=_OURS)
    network: Code | None = setting(None, "Your nn.Module, from observations to one value for each action.")
    normalize_observations: bool = setting(True, "Standardise each element of a Box with running statistics.")
    normalize_rewards: bool = setting(True, "Learn values in units of the rewards' running RMS.")

    epsilon_start: float = setting(
        1.0, "The chance of starting a random action, at first.", at_least=0, at_most=1, without=_STATED
    )
    epsilon_end: float = setting(0.02, "Its floor.", at_least=0, at_most=1, without=_STATED)
    epsilon_decay: Literal["linear", "exponential"] = setting("linear", "How it falls.", without=_STATED)
    epsilon_decay_steps: int | None = setting(
        None, "How long it falls.",
        unit="steps", auto="the warm-up and a fifth of the run", at_least=1,
        without=(*_STATED, "epsilon_decay_episodes"),
    )  # fmt: skip
    epsilon_decay_episodes: int | None = setting(
        None, "The same, in episodes.", unit="episodes", at_least=1, without=_STATED
    )
    epsilon: float | Points | None = setting(
        None, "A constant chance instead, or [step, chance] points to join with lines.", at_least=0, at_most=1
    )
    epsilon_by_episode: Points | None = setting(None, "The same with [episode, chance] points.", without=("epsilon",))
    hold_max_steps: int = setting(
        100, "The longest that a random action is held. 1 gives plain epsilon-greedy.",
        unit="steps", at_least=1, at_most=1_000_000,
    )  # fmt: skip
    hold_exponent: float = setting(2.0, "A hold of n steps has a chance in proportion to 1 / n^this.", at_least=0)

    def build(self, spaces: "Spaces") -> "Agent":
        from relive.agents.dqn import QLearner

        return QLearner(self, spaces)

    def check(self) -> None:
        super().check()
        if self.epsilon_decay == "exponential" and 0 in (self.epsilon_start, self.epsilon_end):
            raise ReliveError("An exponential fall never reaches 0. Set epsilon_start and epsilon_end above 0.")
        if self.epsilon_end > self.epsilon_start:
            raise ReliveError(f"epsilon_end, {self.epsilon_end}, is above epsilon_start. Lower it, or set epsilon.")
        if self.hold_max_steps == 1 and "hold_exponent" in self.changed():
            raise ReliveError("hold_exponent cannot apply: hold_max_steps is 1. Remove one of the two.")
        for name in _STATED:
            points = getattr(self, name)
            if isinstance(points, tuple):
                is_rising = all(first[0] < second[0] for first, second in itertools.pairwise(points))
                if not (points and is_rising and all(count >= 0 and 0 <= chance <= 1 for count, chance in points)):
                    raise ReliveError(
                        f"{name} needs points with rising counts and chances from 0 to 1, "
                        "such as [[0, 1.0], [5000, 0.1], [50000, 0.01]]."
                    )

    def resolved(self, budget: Budget) -> Self:
        settings = super().resolved(budget)
        if self.epsilon_decay_steps or self.epsilon_decay_episodes:
            return settings
        decay = budget.share(0.2, "epsilon_decay")
        if budget.steps:  # or in a short run the fall would be over before learning began
            decay["epsilon_decay_steps"] += settings.warmup_steps or 0
        return settings.filled(**decay)

    def epsilons(self) -> Schedule:
        if self.epsilon_by_episode:
            return Schedule(self.epsilon_by_episode, unit="episodes")
        if self.epsilon is not None:
            return Schedule(self.epsilon) if isinstance(self.epsilon, tuple) else Schedule.constant(self.epsilon)
        length = self.epsilon_decay_steps or self.epsilon_decay_episodes or 1
        points = [(0, self.epsilon_start), (length, self.epsilon_end)]
        return Schedule(points, self.epsilon_decay, "steps" if self.epsilon_decay_steps else "episodes")
