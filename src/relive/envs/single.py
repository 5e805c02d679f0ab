"""A plain reset-and-step interface to one environment of an EnvBatch."""

from typing import Any

from relive.envs.vector import EnvBatch, Outcome


class SingleEnv:
    """The first environment of an EnvBatch. A vector environment's others step too, and are ignored."""

    def __init__(self, env_batch: EnvBatch) -> None:
        self._env_batch = env_batch
        self._seed = 0

    def reset(self, seed: int | None) -> Any:
        """Discards any open episode, and returns the first observation of a new one."""
        self._seed = seed or 0
        self._env_batch.abandon()
        return self._env_batch.begin(0, seed)

    def step(self, action: Any) -> Outcome:
        """Returns the observation, reward, terminated, truncated and info for `action`."""
        # A vector environment steps only if all its sub-environments have an open episode.
        for env_index in range(1, self._env_batch.count):
            self._env_batch.begin(env_index, self._seed)
        self._env_batch.send({0: action})
        return self._env_batch.receive(0)
