"""One episode at a time, a step at a time, from any kind of environment."""

from typing import Any

from relive.envs.vector import EnvBatch, Outcome


class SingleEnv:
    """Plays the first lane. A vector environment's other lanes only keep it company."""

    def __init__(self, env_batch: EnvBatch) -> None:
        self._env_batch, self._seed = env_batch, 0

    def reset(self, seed: int | None) -> Any:
        self._seed = seed or 0
        self._env_batch.abandon()
        return self._env_batch.begin(0, seed)

    def step(self, action: Any) -> Outcome:
        for env_index in range(
            1, self._env_batch.count
        ):  # a vector environment steps only if all its lanes are running
            self._env_batch.begin(env_index, self._seed)
        self._env_batch.send({0: action})
        return self._env_batch.receive(0)
