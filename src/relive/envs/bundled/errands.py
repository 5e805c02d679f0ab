"""A reward-machine task: four errands in a fixed order. Each is down a dead end, so a memoryless policy fails."""

from typing import Any, ClassVar, Literal

import gymnasium as gym
import numpy as np

from relive.envs.bundled.maps import FLOOR, WALL, cells_with, next_cell, render_map
from relive.envs.reward_machine.machine import Automaton
from relive.settings.base import Settings, setting

TOWN = [
    "B#...#S",
    ".#.X.#.",
    ".......",
    "..#X#..",
    ".......",
    ".#...#.",
    "H#.X.#P",
]
EVENTS = {"B": "bank", "P": "post", "S": "shop", "H": "home", "X": "lava"}
TIME_LIMIT = 80
_COLOURS = {
    FLOOR: (0, 0, 0),
    WALL: (110, 110, 110),
    "X": (230, 50, 30),
    "B": (230, 200, 40),
    "P": (40, 200, 200),
    "S": (200, 60, 200),
    "H": (50, 200, 70),
}


class _Options(Settings):
    observation: Literal["vector", "image"] = setting("vector", "")
    task: bool = setting(True, "")


class Town(gym.Env[Any, Any]):
    """The grid without its task: no reward, and no end but a time limit. `info["events"]` names the place entered."""

    metadata: ClassVar[dict[str, Any]] = {  # type: ignore[misc]
        "render_modes": ["rgb_array"],
        "render_fps": 8,
        "image_layout": "channels_last",
    }

    def __init__(self, is_image: bool, render_mode: str | None = None) -> None:
        self._is_image = is_image
        self.render_mode = render_mode
        self.action_space = gym.spaces.Discrete(4)
        side = len(TOWN)
        image = gym.spaces.Box(0, 255, (side, side, 3), np.uint8)
        self.observation_space = image if is_image else gym.spaces.Box(0, side - 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        floor = cells_with(TOWN, FLOOR)
        self._cell = floor[self.np_random.integers(len(floor))]
        self._steps = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._cell = next_cell(TOWN, self._cell, int(action))
        self._steps += 1
        symbol = TOWN[self._cell[0]][self._cell[1]]
        events = [EVENTS[symbol]] if symbol in EVENTS else []
        return self._observe(), 0.0, False, self._steps >= TIME_LIMIT, {"events": events}

    def _observe(self) -> Any:
        return render_map(TOWN, _COLOURS, self._cell, side=1) if self._is_image else np.array(self._cell, np.float32)

    def render(self) -> Any:
        return render_map(TOWN, _COLOURS, self._cell, side=40)


def errands(observation: str = "vector", task: bool = True, render_mode: str | None = None) -> gym.Env[Any, Any]:
    """Returns the task: visit the bank, post office, shop and home in order, and avoid lava. Each errand pays 0.25.

    observation: "vector" is [row, column], and "image" is the town from above, a pixel to a cell.
    task: false gives the bare town, for an automaton of your own.
    """
    options = _Options(observation=observation, task=task)  # type: ignore[arg-type]
    town = Town(options.observation == "image", render_mode)
    places = ["bank", "post", "shop", "home"]
    states = [*(f"to_{place}" for place in places), "done", "burnt"]
    edges = [(states[i], place, states[i + 1], 0.25) for i, place in enumerate(places)] + [("*", "lava", "burnt", 0)]
    automaton = Automaton(
        events=[*places, "lava"], states=states, edges=edges, accept="done", fail="burnt", exclusive_events=True
    )
    return automaton.wrap(town) if options.task else town
