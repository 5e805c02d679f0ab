"""An episode in progress, with what it takes to play it again.

That is how a resume brings it back. Environments are not pickled, since that silently loses many simulators' state.
"""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from relive.core.errors import ReliveError
from relive.core.types import State
from relive.envs.episode_stats import EpisodeStats, InfoKeys
from relive.envs.vector import EnvBatch, Outcome

LONGEST_REPLAYED_EPISODE = 100_000
MISMATCH = "the same seed and actions gave a different result, so the environment has chance of its own"


class NotRepeatable(Exception):
    """Says why an episode cannot be brought back."""


@dataclass
class OpenEpisode:
    """An unfinished episode: its seed, its actions and its running totals."""

    seed: int
    stats: EpisodeStats = field(default_factory=EpisodeStats)
    actions: list[Any] = field(default_factory=list)
    earlier: list[Any] = field(default_factory=list)  # the actions of the episodes between the seed and this one

    def begin(self, env_batch: EnvBatch, env_index: int) -> Any:
        return env_batch.begin(env_index, None if self.earlier else self.seed)

    def record(self, action: Any) -> None:
        if len(self.actions) < LONGEST_REPLAYED_EPISODE:
            self.actions.append(action)

    def unseeded_successor(self, steps_per_seed: int) -> "OpenEpisode | None":
        """Returns the next episode, if it is too soon for a new seed."""
        if len(self.earlier) + self.stats.length >= steps_per_seed:
            return None
        return OpenEpisode(self.seed, earlier=self.earlier + self.actions)

    def play_earlier(self, env_batch: EnvBatch, env_index: int) -> None:
        """Brings the environment to just before this episode."""
        is_over = True
        for count, action in enumerate(self.earlier):
            if is_over:
                env_batch.begin(env_index, None if count else self.seed)
            is_over = any(_step(env_batch, env_index, action)[2:4])

    def play_again(self, env_batch: EnvBatch, env_index: int, keys: InfoKeys) -> Any:
        """Brings the environment to where this episode stands, and returns the observation there."""
        if len(self.actions) < self.stats.length:
            raise NotRepeatable(f"an episode was longer than {LONGEST_REPLAYED_EPISODE:,} steps")
        self.play_earlier(env_batch, env_index)
        observation = self.begin(env_batch, env_index)
        stats = EpisodeStats()
        for action in self.actions:
            observation, reward, terminated, truncated, info = _step(env_batch, env_index, action)
            stats.add(reward, info, keys)
            if terminated or truncated:
                raise NotRepeatable(MISMATCH)
        if stats.total_reward != self.stats.total_reward:
            raise NotRepeatable(MISMATCH)
        return observation

    def state_dict(self) -> State:
        dtype = np.float32 if self.actions and np.asarray(self.actions[0]).dtype.kind == "f" else np.int32
        played = {"actions": np.array(self.actions, dtype), "earlier": np.array(self.earlier, dtype)}
        return {"seed": self.seed, "tally": asdict(self.stats)} | played

    @classmethod
    def restored(cls, state: State) -> "OpenEpisode":
        return cls(state["seed"], EpisodeStats(**state["tally"]), state["actions"].tolist(), state["earlier"].tolist())


def actions_to_repeat(actor_state: State) -> int | None:
    """Returns how many actions bring a saved actor's environments back, or None if it has no environments."""
    if "actors" in actor_state:
        return sum(actions_to_repeat(one["state"] or {}) or 0 for one in actor_state["actors"].values())
    if "begun" not in actor_state:
        return None
    episodes = [*actor_state["episodes"].values(), *actor_state.get("unseeded", {}).values()]
    return sum(len(one["actions"]) + len(one["earlier"]) for one in episodes)


def check_env_count(actor_state: State, env_batch: EnvBatch) -> None:
    """Raises ReliveError unless a saved actor had as many environments."""
    if len(actor_state["begun"]) != env_batch.count:
        raise ReliveError(f"The run had {len(actor_state['begun'])} environments. Resume it with as many.")


def _step(env_batch: EnvBatch, env_index: int, action: Any) -> Outcome:
    env_batch.send({env_index: env_batch.spaces.actions.decode(action)})
    return env_batch.receive(env_index)
