"""The groups of settings that every agent has, joined into one flat class."""

import dataclasses
from typing import TYPE_CHECKING, ClassVar

from relive.agents.auxiliary.dynamics.settings import DynaSettings
from relive.agents.auxiliary.knowledge.settings import KnowledgeSettings
from relive.agents.auxiliary.vae.settings import VaeEncoderSettings
from relive.agents.settings.hindsight import GoalSettings
from relive.agents.settings.memory import MemorySettings
from relive.agents.settings.observation import ObservationSettings
from relive.agents.settings.optimizer import OptimizerSettings
from relive.agents.settings.replay import ReplaySettings
from relive.agents.settings.returns import ReturnSettings
from relive.agents.settings.target_network import TargetNetworkSettings
from relive.core.errors import ReliveError
from relive.core.schedules import Schedule
from relive.settings.base import setting
from relive.settings.convert import Code

if TYPE_CHECKING:
    from relive.core.observation_spec import Layout, ObservationSpec
    from relive.envs.spaces import Spaces

_NEED_REPLAY = ("prioritized", "hindsight", "dyna", "counterfactual", "latent_goals")
_CLASHES = {
    ("counterfactual", "hindsight"): "each works a step's reward out again by its own rule",
    ("keep_latents", "heuristic"): "the heuristic reads the frames",
    ("latent_goals", "heuristic"): "a goal that is sampled in latent space has no observation to estimate",
}


class AgentSettings(
    MemorySettings,
    OptimizerSettings,
    TargetNetworkSettings,
    ReplaySettings,
    ReturnSettings,
    KnowledgeSettings,
    VaeEncoderSettings,
    DynaSettings,
    GoalSettings,
    ObservationSettings,
):
    """The base of every agent's settings. An agent adds its own groups, and names in `idle` what it has no use for."""

    learns_offline: ClassVar[bool] = False  # given data, it learns from that alone
    is_on_policy: ClassVar[bool] = False  # its loss needs whole rollouts of its own policy
    learns_in_epochs: ClassVar[bool] = False  # it goes through each rollout several times

    action_branches: bool | None = setting(
        None,
        "Give each element of a discrete action its own outputs, in place of one for each combination.",
        auto="if there are many combinations",
    )

    adapt: bool | None = setting(
        None,
        "Fit the settings that you do not state to the task: the discount, a memory, regularisation, a novelty bonus "
        "and the action range.",
        auto="for DQN and the off-policy actor-critics, learning from vectors in an environment",
    )
    action_low: tuple[float, ...] = setting(
        (), "With action_high, the part of its bounds in which a continuous action stays.", actions="continuous"
    )
    action_high: tuple[float, ...] = setting(
        (), "The upper ends of that range, one for each element, flattened.", actions="continuous"
    )

    def acting_spaces(self, spaces: "Spaces") -> "Spaces":
        """Returns the spaces with the action narrowed to `action_low` and `action_high`."""
        return spaces.narrowed(self.action_low, self.action_high) if self.action_low or self.action_high else spaces

    def obs_spec(self, spaces: "Spaces", declared_layout: "Layout | None" = None) -> "ObservationSpec":
        """Returns what the agent stores and sees, with its memory. `pixels` and `action_masks` must be resolved."""
        from relive.core.traces import traces_size

        obs_spec = super().obs_spec(spaces, declared_layout)
        if self.memory in ("none", "auto"):
            return obs_spec
        size = self.recurrent_size
        if self.memory == "traces":
            size = traces_size(self.latent_obs_spec(obs_spec) if self.vae else obs_spec)
        return dataclasses.replace(obs_spec, memory=self.memory, memory_size=size)

    def update_schedule(self) -> tuple[float, int]:
        """Returns the replay ratio, and the steps between two bursts of updates."""
        return self.updates_per_step, self.update_every_steps

    def check_actions(self, spaces: "Spaces") -> None:
        """Raises ReliveError if the agent, or one of these settings, does not fit the kind of action."""
        for name in self.changed():
            needs = self.describe()[name].actions
            if needs and not (spaces.actions.discrete if needs == "discrete" else spaces.actions.continuous):
                kind = "discrete" if spaces.actions.is_discrete else "continuous"
                raise ReliveError(f"{name} cannot apply: the actions, {spaces.action_space}, are {kind}. Remove it.")

    @property
    def keeps_info(self) -> bool:
        """Whether the replay buffer must keep each step's info, to work its reward out again."""
        return bool((self.hindsight and not self.latent_goals) or self.counterfactual)

    def own_epsilons(self, count: int, seed: int) -> list[Schedule]:
        """Returns an ε schedule for each of `count` actors or environments; or none, if they all explore alike."""
        return []

    def has_own_layers(self) -> bool:
        """Returns whether the user's own module reads the observation."""
        return False

    def has_own_code(self) -> bool:
        """Returns whether any setting holds the user's code."""
        return any(kind == Code | None and getattr(self, name) is not None for name, kind in self.kinds().items())

    def check(self) -> None:
        super().check()
        self.check_memory()
        for (first, second), reason in _CLASHES.items():
            if all(getattr(self, name) is not None and getattr(self, name) is not False for name in (first, second)):
                raise ReliveError(f"{first} cannot apply with {second}: {reason}. Remove one of the two.")
        if self.keep_latents and self.random_shift_pixels:
            raise ReliveError("keep_latents leaves no frames to shift. Remove it, or random_shift_pixels.")
        if self.latent_goals and ((self.n_step > 1 and "n_step" in self.stated()) or self.hindsight is False):
            raise ReliveError("latent_goals relabels single steps, so it needs hindsight and n_step=1. Remove those.")
        if self.fresh and (name := next((one for one in _NEED_REPLAY if getattr(self, one)), None)):
            if "fresh" in self.idle:
                raise ReliveError(
                    f"{name} cannot apply: it needs a replay buffer, and this agent is on-policy. Remove it."
                )
            raise ReliveError(f"{name} cannot apply with fresh: it needs a replay buffer. Remove one of the two.")
