"""Two small tasks with image observations of discs. Both sample their start and their goal at random."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from relive.core.types import DESIRED, Array
from relive.envs.bundled.maps import MOVES

SIDE = 32
# As fractions of the image's side.
_RADIUS = 0.125
_MARGIN = 0.1
_IMAGE = ((SIDE, SIDE, 3), np.uint8)
_BLUE = (40, 140, 255)
_RED = (255, 60, 0)


def picture(discs: list[tuple[Array, tuple[int, int, int]]], side: int = SIDE) -> Array:
    """Returns a uint8 image, [side, side, 3], of discs given as ([row, column] from 0 to 1, colour).

    Their edges are antialiased, so that a small move shows.
    """
    centres = (np.arange(side) + 0.5) / side
    light = np.zeros((side, side, 3))
    for position, colour in discs:
        down, across = centres - (_MARGIN + (1 - 2 * _MARGIN) * position[:, None])
        cover = ((_RADIUS - np.hypot(down[:, None], across)) * side + 0.5).clip(0, 1)
        light += cover[:, :, None] * colour
    return light.clip(0, 255).astype(np.uint8)


class PixelGrid(gym.Env[Any, Any]):
    """Move the blue disc up, right, down or left onto the red one, on a grid of 8 × 8, within 20 steps.

    That pays 1, and each step costs 0.02. Each info has the episode's `best_return`.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 6}  # type: ignore[misc]
    CELLS = 8
    NEAREST_START = 4
    TIME_LIMIT = 20
    STEP_COST = 0.02

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Box(0, 255, *_IMAGE)
        self.action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        distance = 0
        self._steps = 0
        while distance < self.NEAREST_START:
            self._agent, self._goal = self.np_random.integers(self.CELLS, size=(2, 2))
            distance = int(np.abs(self._agent - self._goal).sum())
        self._info = {"best_return": 1 - self.STEP_COST * distance}
        return self._picture(SIDE), dict(self._info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._agent = (self._agent + MOVES[action]).clip(0, self.CELLS - 1)
        self._steps += 1
        is_success = bool((self._agent == self._goal).all())
        ends = (is_success, self._steps >= self.TIME_LIMIT)
        return self._picture(SIDE), is_success - self.STEP_COST, *ends, self._info | {"is_success": is_success}

    def _picture(self, side: int) -> Array:
        return picture([(self._agent / (self.CELLS - 1), _BLUE), (self._goal / (self.CELLS - 1), _RED)], side)

    def render(self) -> Any:
        return self._picture(8 * SIDE)


class PixelReach(gym.Env[Any, Any]):
    """Steer the disc to where `desired_goal` shows it, in a square of side 1, and be there after 25 steps.

    An action is its move, of up to 0.1 each way. The reward is minus the true distance, which info has too.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 10}  # type: ignore[misc]
    GOAL_RADIUS = 0.08
    LONGEST_MOVE = 0.1
    TIME_LIMIT = 25

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        parts: list[Any] = [(key, gym.spaces.Box(0, 255, *_IMAGE)) for key in ("observation", DESIRED)]
        self.observation_space = gym.spaces.Dict(parts)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._agent, self._goal = self.np_random.random((2, 2))
        self._steps = 0
        self._goal_picture = picture([(self._goal, _BLUE)])
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._agent = (self._agent + self.LONGEST_MOVE * np.clip(action, -1, 1)).clip(0, 1)
        self._steps += 1
        distance = float(np.linalg.norm(self._agent - self._goal))
        info = {"distance": distance, "is_success": distance <= self.GOAL_RADIUS}
        return self._observe(), -distance, False, self._steps >= self.TIME_LIMIT, info

    def _observe(self) -> dict[str, Array]:
        return {"observation": picture([(self._agent, _BLUE)]), DESIRED: self._goal_picture.copy()}

    def render(self) -> Any:
        return picture([(self._agent, _BLUE), (self._goal, _RED)], 8 * SIDE)
