"""A grid world defined by a text map."""

from typing import Any, ClassVar, Literal

import gymnasium as gym
import numpy as np

from relive.core.errors import ReliveError
from relive.envs.bundled.maps import FLOOR, WALL, Cell, cells_with, next_cell, read_map, render_map
from relive.settings.base import Settings, setting

START = "S"
GOAL = "G"
PIT = "X"
LEGEND = {FLOOR: "floor", WALL: "a wall", START: "a start", GOAL: "a goal", PIT: "a pit"}
# Sutton and Barto (2018), figure 8.2.
DYNA_MAZE = """
    .......#G
    ..#....#.
    S.#....#.
    ..#......
    .....#...
    .........
"""
_COLOURS = {FLOOR: (240,) * 3, START: (240,) * 3, WALL: (60,) * 3, GOAL: (40, 170, 90), PIT: (220, 60, 50)}


class _Rules(Settings):
    slip: float = setting(0.0, "", at_least=0, at_most=1)
    step_reward: float = setting(0.0, "")
    goal_reward: float = setting(1.0, "")
    pit_reward: float = setting(-1.0, "")
    max_steps: int | None = setting(None, "", at_least=1)
    observation: Literal["index", "position"] = setting("index", "")


class GridWorld(gym.Env[Any, Any]):
    """A grid world whose actions are up, right, down and left. A goal or a pit ends the episode.

    map: rows of . (floor), # (wall), S (a start), G (a goal) and X (a pit); as text, a list or a file's path.
    slip: the probability of moving at right angles instead, to either side alike.
    step_reward: paid in every step. `goal_reward` or `pit_reward` is added to it in the last.
    max_steps: the time limit; by default 20 for each cell.
    observation: "index" is row × width + column, and "position" is [row, column].
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 8}  # type: ignore[misc]

    def __init__(
        self,
        map: Any = DYNA_MAZE,
        *,
        slip: float = 0.0,
        step_reward: float = 0.0,
        goal_reward: float = 1.0,
        pit_reward: float = -1.0,
        max_steps: int | None = None,
        observation: str = "index",
        render_mode: str | None = None,
    ) -> None:
        self.rows = read_map(map, LEGEND)
        self.render_mode = render_mode
        rewards: dict[str, Any] = {"step_reward": step_reward, "goal_reward": goal_reward, "pit_reward": pit_reward}
        self._rules = _Rules(slip=slip, max_steps=max_steps, observation=observation, **rewards)  # type: ignore[arg-type]
        height = len(self.rows)
        width = len(self.rows[0])
        self._starts = cells_with(self.rows, START)
        self._limit = self._rules.max_steps or 20 * height * width
        self._check_goals()
        self._is_index = self._rules.observation == "index"
        cells = gym.spaces.Discrete(height * width) if self._is_index else gym.spaces.MultiDiscrete([height, width])
        self.observation_space = cells
        self.action_space = gym.spaces.Discrete(4)

    def _check_goals(self) -> None:
        for symbol in (START, GOAL):
            if not cells_with(self.rows, symbol):
                raise ReliveError(f"The map has no {symbol}. Mark {LEGEND[symbol]} with it.")
        reached = set(frontier := cells_with(self.rows, GOAL))
        while frontier:
            cell = frontier.pop()
            for y, x in {next_cell(self.rows, cell, action) for action in range(4)} - reached:
                if self.rows[y][x] != PIT:
                    reached.add((y, x))
                    frontier.append((y, x))
        if cut_off := [cell for cell in self._starts if cell not in reached]:
            y, x = cut_off[0]
            raise ReliveError(
                f"On the map, no goal can be reached from the S in row {y + 1}, cell {x + 1}. Open a way."
            )

    def observation_at(self, cell: Cell) -> Any:
        """Returns the observation of an agent in `cell`, which is (row, column)."""
        return cell[0] * len(self.rows[0]) + cell[1] if self._is_index else np.array(cell, np.int64)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._cell = self._starts[self.np_random.integers(len(self._starts))]
        self._steps = 0
        return self.observation_at(self._cell), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        rules = self._rules
        if rules.slip and (uniform := self.np_random.random()) < rules.slip:
            action += 1 if uniform < rules.slip / 2 else 3
        self._cell = next_cell(self.rows, self._cell, int(action) % 4)
        self._steps += 1
        symbol = self.rows[self._cell[0]][self._cell[1]]
        reward = rules.step_reward + {GOAL: rules.goal_reward, PIT: rules.pit_reward}.get(symbol, 0.0)
        ends = (symbol in (GOAL, PIT), self._steps >= self._limit)
        return self.observation_at(self._cell), reward, *ends, {"is_success": symbol == GOAL}

    def render(self) -> Any:
        longest_side = max(len(self.rows), len(self.rows[0]))
        return render_map(self.rows, _COLOURS, self._cell, side=max(4, min(32, 640 // longest_side)))
