"""The bit-flipping task that introduced hindsight experience replay (Andrychowicz et al., 2017)."""

from typing import Any

import gymnasium as gym
import numpy as np

from relive.core.errors import ReliveError
from relive.core.types import ACHIEVED, DESIRED, Arrays


class BitFlipping(gym.Env[Any, Any]):
    """Flip one of `bits` bits in each step to match a random goal, within `bits` steps. Each miss costs 1.

    Random play meets the goal about once in 2 ** bits steps.
    """

    def __init__(self, bits: int = 30) -> None:
        if type(bits) is not int or bits < 1:
            raise ReliveError(f"bits must be a whole number of at least 1, not {bits!r}.")
        self.bits = bits
        parts: dict[str, Any] = {key: gym.spaces.MultiBinary(bits) for key in ("observation", ACHIEVED, DESIRED)}
        self.observation_space = gym.spaces.Dict(parts)
        self.action_space = gym.spaces.Discrete(bits)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Arrays, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = np.zeros(self.bits, np.int8)
        self._goal = self._state
        while (self._state == self._goal).all():
            self._state, self._goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self._steps = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Arrays, float, bool, bool, dict[str, Any]]:
        self._state[action] ^= 1
        self._steps += 1
        is_success = bool(self.compute_terminated(self._state, self._goal, {}))
        return self._observe(), is_success - 1.0, is_success, self._steps >= self.bits, {"is_success": is_success}

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        """Returns 0 where the goal is reached and -1 elsewhere, for one goal or a batch."""
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        """Returns whether the goal is reached, for one goal or a batch."""
        return (achieved_goal == desired_goal).all(-1)

    def _observe(self) -> Arrays:
        return {"observation": self._state.copy(), ACHIEVED: self._state.copy(), DESIRED: self._goal.copy()}
