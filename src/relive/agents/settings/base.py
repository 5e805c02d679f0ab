"""The settings that every agent has: its replay, its pace of learning, its optimiser and its target networks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from relive.agents.auxiliary.dynamics.settings import DynaSettings
from relive.agents.auxiliary.knowledge.settings import KnowledgeSettings
from relive.agents.auxiliary.vae.settings import VisionSettings
from relive.agents.settings.hindsight import GoalSettings
from relive.agents.settings.observation import ObservationSettings
from relive.core.errors import ReliveError
from relive.core.schedules import Curve, Period, Schedule, Unit
from relive.settings.base import setting
from relive.settings.convert import Code

if TYPE_CHECKING:
    from relive.envs.spaces import Spaces

USUAL_CAPACITY = 1_000_000
_ADAM, _RMSPROP = {"optimizer": ("adam",)}, {"optimizer": ("rmsprop",)}
_PRIORITIZED = {"prioritized": (True,)}
_FALLING = {"learning_rate_schedule": ("linear", "cosine", "exponential")}
_NEED_REPLAY = ("prioritized", "hindsight", "dyna", "counterfactual", "latent_goals")
_CLASHES = {
    ("counterfactual", "hindsight"): "each works a step's reward out again by its own rule",
    ("keep_latents", "heuristic"): "the heuristic reads the frames",
    ("latent_goals", "heuristic"): "a goal that is drawn in latent space has no observation to estimate",
}
_HARD_SYNCS: dict[str, Unit] = {
    "target_sync_steps": "steps",
    "target_sync_updates": "updates",
    "target_sync_episodes": "episodes",
}


@dataclass(frozen=True)
class Budget:
    """What automatic settings are sized by. At least one limit is set."""

    steps: int | None
    episodes: int | None
    replay_rows: int = 0  # how many fit comfortably in memory
    has_experience: bool = False  # the replay starts filled

    def share(self, fraction: float, prefix: str) -> dict[str, int]:
        """That part of the run, as the setting `<prefix>_steps` or `<prefix>_episodes`."""
        unit, total = ("steps", self.steps) if self.steps else ("episodes", self.episodes)
        return {f"{prefix}_{unit}": max(1, round(fraction * (total or 1)))}


class AgentSettings(KnowledgeSettings, VisionSettings, DynaSettings, GoalSettings, ObservationSettings):
    learns_offline: ClassVar[bool] = False  # given data, it learns from that alone
    is_on_policy: ClassVar[bool] = False  # its loss needs whole rollouts of its own play

    gamma: float = setting(0.99, "How much a reward one step later counts.", at_least=0, at_most=1)
    n_step: int = setting(4, "Rewards summed before a value estimate takes over.", unit="steps", at_least=1)
    cut_n_step: bool = setting(
        True, "End an n-step return before an exploratory action, so that values do not pay for exploring."
    )
    reward_clip: float | None = setting(
        None, "Learn from rewards clipped to plus or minus this. Reported returns stay whole.", unit="reward", above=0
    )
    end_on_life_loss: bool = setting(False, "In Atari, learn as if a lost life ended the episode. Scores stay whole.")
    batch_size: int = setting(64, "Transitions in one update.", at_least=1, at_most=1_000_000)
    replay_capacity: int | None = setting(
        None, "Observations kept: one a step and one more an episode.",
        unit="rows", auto="1,000,000, or what fits in a third of memory", at_least=3,
    )  # fmt: skip
    fresh: bool = setting(
        False, "Keep no replay: each update learns from the latest batch_size steps, by default each step once."
    )
    prioritized: bool = setting(False, "Replay more often the transitions that were predicted worst.")
    priority_alpha: float = setting(
        0.6, "A transition is drawn in proportion to its priority to this power.",
        at_least=0, at_most=2, only_with=_PRIORITIZED,
    )  # fmt: skip
    priority_beta: float = setting(
        0.4, "How far importance weights undo that bias at first. It rises to 1.",
        at_least=0, at_most=1, only_with=_PRIORITIZED,
    )  # fmt: skip
    priority_beta_steps: int | None = setting(
        None, "How long it rises.",
        unit="steps", auto="the whole run", at_least=1, only_with=_PRIORITIZED, without=("priority_beta_episodes",),
    )  # fmt: skip
    priority_beta_episodes: int | None = setting(
        None, "The same, in episodes.", unit="episodes", at_least=1, only_with=_PRIORITIZED
    )
    priority_floor: float = setting(
        1e-6, "Added to each priority, so that every transition has a chance.", at_least=1e-30, only_with=_PRIORITIZED
    )
    warmup_steps: int | None = setting(
        None, "Play before learning starts.", unit="steps", auto="1,000, at most a fifth of the run", at_least=0
    )
    warmup_actions: Literal["random", "policy"] = setting("random", "What acts until then. A warm start's policy does.")
    updates_per_step: float = setting(0.5, "Updates for each step after the warm-up. Fractions are exact.", above=0)
    update_every_steps: int = setting(
        1, "Save updates up, and do them in a burst this often.",
        unit="steps", at_least=1, without=("update_every_episodes",),
    )  # fmt: skip
    update_every_episodes: int | None = setting(
        None, "Do the updates in a burst after this many whole episodes.", unit="episodes", at_least=1
    )

    tau: float = setting(
        0.02, "The share of the way that the target network moves at each update.",
        above=0, at_most=1, without=tuple(_HARD_SYNCS),
    )  # fmt: skip
    target_sync_steps: int | None = setting(None, "Copy the target network this often.", unit="steps", at_least=1)
    target_sync_updates: int | None = setting(
        None, "The same, in updates.", unit="updates", at_least=1, without=("target_sync_steps",)
    )
    target_sync_episodes: int | None = setting(
        None, "The same, in episodes.",
        unit="episodes", at_least=1, without=("target_sync_steps", "target_sync_updates"),
    )  # fmt: skip

    optimizer: Literal["adam", "rmsprop"] = setting("adam", "The optimiser.")
    learning_rate: float = setting(1e-3, "The learning rate at the start.", above=0)
    learning_rate_schedule: Literal["linear", "cosine", "exponential", "constant"] = setting(
        "linear", "How the learning rate falls."
    )
    learning_rate_end_share: float = setting(
        0.05, "Where it ends, as a share of learning_rate.", at_least=0, only_with=_FALLING
    )
    learning_rate_decay_steps: int | None = setting(
        None, "How long it falls.",
        unit="steps", auto="the whole run", at_least=1, only_with=_FALLING, without=("learning_rate_decay_episodes",),
    )  # fmt: skip
    learning_rate_decay_episodes: int | None = setting(
        None, "The same, in episodes.", unit="episodes", at_least=1, only_with=_FALLING
    )
    weight_decay: float = setting(0.0, "Each update shrinks the weights by this times the learning rate.", at_least=0)
    gradient_clip_norm: float | None = setting(None, "Scale a longer gradient down to this length.", above=0)
    gradient_clip_value: float | None = setting(
        None, "Clip each element of the gradient to plus or minus this.", above=0, without=("gradient_clip_norm",)
    )
    adam_betas: tuple[float, float] = setting(
        (0.9, 0.999), "Decay of Adam's two running averages.", at_least=0, below=1, only_with=_ADAM
    )
    adam_epsilon: float = setting(1e-8, "Added to Adam's divisor.", at_least=1e-30, only_with=_ADAM)
    rmsprop_decay: float = setting(0.99, "Decay of RMSprop's average.", at_least=0, below=1, only_with=_RMSPROP)
    rmsprop_epsilon: float = setting(1e-8, "Added to RMSprop's divisor.", at_least=1e-30, only_with=_RMSPROP)
    rmsprop_momentum: float = setting(0.0, "RMSprop's momentum.", at_least=0, below=1, only_with=_RMSPROP)
    rmsprop_centered: bool = setting(False, "Divide by the gradient's spread, not its RMS.", only_with=_RMSPROP)
    rmsprop_epsilon_in_root: bool = setting(
        False, "Add rmsprop_epsilon before taking the root, as the first DQN did.", only_with=_RMSPROP
    )

    def check_actions(self, spaces: "Spaces") -> None:
        """Raises ReliveError if the agent, or one of these settings, does not fit the kind of action."""

    def suited_to(self, spaces: "Spaces") -> dict[str, Any]:
        """Defaults that follow from the spaces."""
        return {}

    @property
    def keeps_info(self) -> bool:
        return bool((self.hindsight and not self.latent_goals) or self.counterfactual)

    def own_epsilons(self, count: int, seed: int) -> list[Schedule]:
        """One for each of `count` actors or environments; or none, if they all explore alike."""
        return []

    def has_own_layers(self) -> bool:
        """Whether the user's own module reads the observation."""
        return False

    def has_own_code(self) -> bool:
        return any(kind == Code | None and getattr(self, name) is not None for name, kind in self.kinds().items())

    def implied(self) -> dict[str, Any]:
        """Defaults that follow from other settings."""
        return self.implied_by(self.changed())

    @classmethod
    def implied_by(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        return {}

    def check(self) -> None:
        if self.learning_rate_schedule == "exponential" and self.learning_rate_end_share == 0:
            raise ReliveError("An exponential fall never reaches 0. Set learning_rate_end_share above 0.")
        self.check_model()
        self.check_vision()
        self.check_knowledge()
        for (first, second), reason in _CLASHES.items():
            if all(getattr(self, name) is not None and getattr(self, name) is not False for name in (first, second)):
                raise ReliveError(f"{first} cannot apply with {second}: {reason}. Remove one of the two.")
        if self.keep_latents and self.random_shift_pixels:
            raise ReliveError("keep_latents leaves no frames to shift. Remove it, or random_shift_pixels.")
        if self.latent_goals and ((self.n_step > 1 and "n_step" in self.stated()) or self.hindsight is False):
            raise ReliveError("latent_goals relabels single steps, so it needs hindsight and n_step=1. Remove those.")
        if self.fresh and (name := next((one for one in _NEED_REPLAY if getattr(self, one)), None)):
            raise ReliveError(f"{name} cannot apply with fresh: it needs a replay to draw from. Remove one of the two.")
        if self.learning_rate * self.weight_decay >= 1:
            raise ReliveError("weight_decay times learning_rate must be below 1, or each update wipes the weights.")

    def resolved(self, budget: Budget) -> Self:
        """With every automatic setting an absolute number, so that extending the run stretches nothing."""
        settings = self.filled(warmup_steps=0) if self.fresh else self
        settings = settings.filled(
            replay_capacity=min(USUAL_CAPACITY, budget.replay_rows),
            warmup_steps=0 if budget.has_experience else min(1000, (budget.steps or 5000) // 5),
        )
        for prefix in ("learning_rate_decay", "priority_beta"):
            if self.length(prefix) is None:
                settings = settings.filled(**budget.share(1, prefix))
        return settings

    def random_steps(self) -> int:
        """How many of the first steps are played at random."""
        return self.warmup_steps or 0 if self.warmup_actions == "random" else 0

    def length(self, prefix: str) -> Period | None:
        """What `<prefix>_steps` or `<prefix>_episodes` says."""
        steps, episodes = getattr(self, f"{prefix}_steps"), getattr(self, f"{prefix}_episodes")
        return Period(steps) if steps else Period(episodes, "episodes") if episodes else None

    def schedule(self, prefix: str, start: float, end: float, curve: Curve = "linear") -> Schedule:
        period = self.length(prefix) or Period(1)
        return Schedule([(0, start), (period.length, end)], curve, period.unit)

    def betas(self) -> Schedule:
        return self.schedule("priority_beta", self.priority_beta, 1.0)

    def learning_rates(self, start: float | None = None) -> Schedule:
        start = start or self.learning_rate
        if self.learning_rate_schedule == "constant":
            return Schedule.constant(start)
        end = start * self.learning_rate_end_share
        return self.schedule("learning_rate_decay", start, end, self.learning_rate_schedule)

    def target_period(self) -> Period | None:
        periods = (Period(getattr(self, name), unit) for name, unit in _HARD_SYNCS.items() if getattr(self, name))
        return next(periods, None)
