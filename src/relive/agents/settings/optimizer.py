"""The settings of the optimiser and of the learning rate's schedule."""

from typing import ClassVar, Literal

from relive.agents.settings.schedules import ScheduleSettings
from relive.core.errors import ReliveError
from relive.core.schedules import Schedule
from relive.settings.base import setting

_MOST_RESTARTS = 20
_ADAM = {"optimizer": ("adam",)}
_RMSPROP = {"optimizer": ("rmsprop",)}
_DECAYING = {"learning_rate_schedule": ("linear", "cosine", "exponential")}


class OptimizerSettings(ScheduleSettings):
    """How gradients change the weights."""

    title: ClassVar[str] = "Optimiser and learning rate"

    optimizer: Literal["adam", "rmsprop"] = setting("adam", "The optimiser.")
    learning_rate: float = setting(1e-3, "Initial learning rate.", above=0)
    learning_rate_schedule: Literal["linear", "cosine", "exponential", "constant"] = setting(
        "linear", "Shape of the learning rate's decay."
    )
    learning_rate_end_share: float = setting(
        0.05, "Final learning rate, as a fraction of learning_rate.", at_least=0, only_with=_DECAYING
    )
    learning_rate_decay_steps: int | None = setting(
        None,
        "Steps over which the learning rate decays.",
        unit="steps",
        auto="the whole run",
        at_least=1,
        only_with=_DECAYING,
        without=("learning_rate_decay_episodes",),
    )
    learning_rate_decay_episodes: int | None = setting(
        None, "Episodes over which the learning rate decays.", unit="episodes", at_least=1, only_with=_DECAYING
    )
    learning_rate_restarts: bool = setting(
        False,
        "Warm restarts: after its decay the learning rate goes back to half, and decays again until the steps have "
        "doubled, and so on.",
        only_with=_DECAYING,
    )
    weight_decay: float = setting(
        0.0,
        "Decoupled weight decay, as in AdamW: each update shrinks the weights by this times the learning rate.",
        at_least=0,
    )
    gradient_clip_norm: float | None = setting(
        None, "Gradient clipping: scale the gradient down to this global norm.", above=0
    )
    gradient_clip_value: float | None = setting(
        None, "Gradient clipping: clip each element to plus or minus this.", above=0, without=("gradient_clip_norm",)
    )
    adam_betas: tuple[float, float] = setting(
        (0.9, 0.999),
        "Adam's β1 and β2, the decay rates of its two moment estimates.",
        at_least=0,
        below=1,
        only_with=_ADAM,
    )
    adam_epsilon: float = setting(1e-8, "Adam's ε, added to its denominator.", at_least=1e-30, only_with=_ADAM)
    rmsprop_decay: float = setting(
        0.99, "Decay rate of RMSprop's mean squared gradient.", at_least=0, below=1, only_with=_RMSPROP
    )
    rmsprop_epsilon: float = setting(1e-8, "RMSprop's ε, added to its denominator.", at_least=1e-30, only_with=_RMSPROP)
    rmsprop_momentum: float = setting(0.0, "RMSprop's momentum.", at_least=0, below=1, only_with=_RMSPROP)
    rmsprop_centered: bool = setting(
        False,
        "Centred RMSprop: divide by the gradient's standard deviation, not its root mean square.",
        only_with=_RMSPROP,
    )
    rmsprop_epsilon_in_root: bool = setting(
        False, "Add rmsprop_epsilon inside the square root, as the original DQN did.", only_with=_RMSPROP
    )

    def check(self) -> None:
        super().check()
        if self.learning_rate_schedule == "exponential" and self.learning_rate_end_share == 0:
            raise ReliveError("An exponential decay never reaches 0. Set learning_rate_end_share above 0.")
        if self.learning_rate * self.weight_decay >= 1:
            raise ReliveError("weight_decay times learning_rate must be below 1, or each update wipes the weights.")

    def learning_rates(self, start: float | None = None) -> Schedule:
        """Returns the learning rate's schedule, from `start` if that is given."""
        start = start or self.learning_rate
        if self.learning_rate_schedule == "constant":
            return Schedule.constant(start)
        end = start * self.learning_rate_end_share
        first = self.schedule("learning_rate_decay", start, end, self.learning_rate_schedule)
        points = list(zip(first.counts, first.values, strict=True))
        for _ in range(_MOST_RESTARTS if self.learning_rate_restarts else 0):
            points += [(points[-1][0] + 0.5, max(end, start / 2)), (2 * points[-1][0], end)]
        return Schedule(points, first.curve, first.unit)
