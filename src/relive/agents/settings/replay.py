"""The settings of the replay buffer, of sampling from it, and of the replay ratio."""

from typing import ClassVar, Literal

from relive.agents.settings.schedules import ScheduleSettings
from relive.core.schedules import Schedule
from relive.settings.base import setting

_PRIORITIZED = {"prioritized": (True,)}


class ReplaySettings(ScheduleSettings):
    """What is stored, how it is sampled, and how often it is learned from."""

    title: ClassVar[str] = "Replay buffer and replay ratio"

    batch_size: int = setting(64, "Minibatch size: transitions in one gradient update.", at_least=1, at_most=1_000_000)
    replay_capacity: int | None = setting(
        None,
        "Size of the replay buffer, in observations: one for each step and one more for each episode.",
        unit="rows",
        auto="1,000,000, or what fits in a third of memory",
        at_least=3,
    )
    fresh: bool = setting(
        False, "Learn on-policy, without a replay buffer: each update uses the rollout of the latest batch_size steps."
    )
    prioritized: bool = setting(
        False, "Prioritised experience replay (PER): sample transitions with large TD errors more often."
    )
    priority_alpha: float = setting(
        0.6,
        "PER's α: a transition is sampled in proportion to its priority to this power.",
        at_least=0,
        at_most=2,
        only_with=_PRIORITIZED,
    )
    priority_beta: float = setting(
        0.4,
        "PER's initial β, the exponent of the importance-sampling weights. It is annealed to 1.",
        at_least=0,
        at_most=1,
        only_with=_PRIORITIZED,
    )
    priority_beta_steps: int | None = setting(
        None,
        "Steps over which PER's β is annealed.",
        unit="steps",
        auto="the whole run",
        at_least=1,
        only_with=_PRIORITIZED,
        without=("priority_beta_episodes",),
    )
    priority_beta_episodes: int | None = setting(
        None, "Episodes over which PER's β is annealed.", unit="episodes", at_least=1, only_with=_PRIORITIZED
    )
    priority_floor: float = setting(
        1e-6,
        "PER's ε: added to each priority, so that every transition can be sampled.",
        at_least=1e-30,
        only_with=_PRIORITIZED,
    )
    warmup_steps: int | None = setting(
        None,
        "Steps collected before learning starts.",
        unit="steps",
        auto="1,000, at most a fifth of the run",
        at_least=0,
    )
    warmup_actions: Literal["random", "policy"] = setting(
        "random", "What acts during the warm-up: uniform random actions, or the policy, as after a warm start."
    )
    updates_per_step: float = setting(
        0.5,
        "Replay ratio (update-to-data ratio): gradient updates for each environment step. Fractions are exact.",
        above=0,
    )
    update_every_steps: int = setting(
        1,
        "Train frequency: the updates that are due are done together, once in this many steps.",
        unit="steps",
        at_least=1,
        without=("update_every_episodes",),
    )
    update_every_episodes: int | None = setting(
        None,
        "Train frequency in episodes: the updates that are due are done together after this many.",
        unit="episodes",
        at_least=1,
    )

    def random_steps(self) -> int:
        """Returns how many of the first steps take uniform random actions."""
        return self.warmup_steps or 0 if self.warmup_actions == "random" else 0

    def betas(self) -> Schedule:
        """Returns the schedule of prioritised replay's β."""
        return self.schedule("priority_beta", self.priority_beta, 1.0)
