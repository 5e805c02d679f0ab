"""Recognises grid worlds, so that a report can draw the learned value and action in each cell."""

from typing import Any, NamedTuple

from relive.envs.bundled.grid_world import GOAL, PIT, START, GridWorld
from relive.envs.bundled.maps import ARROWS, FLOOR, Cell, cells_with
from relive.envs.spaces import Spaces

_MOST_CELLS = 2500


class Grid(NamedTuple):
    """A grid world's map, the arrow for each action, and the observation in each cell where the agent acts."""

    rows: list[str]  # in GridWorld's symbols
    arrows: str
    observations: dict[Cell, Any]


def grid_of(env: Any, spaces: Spaces) -> Grid | None:
    """Returns the Grid of a GridWorld, FrozenLake or CliffWalking, or None.

    It is None too if the map is very large, or if a wrapper changes the spaces.
    """
    inner: Any = getattr(env, "unwrapped", env)
    kind = f"{type(inner).__module__}.{type(inner).__name__}"
    if isinstance(inner, GridWorld):
        rows = inner.rows
        arrows = ARROWS
    elif kind == "gymnasium.envs.toy_text.frozen_lake.FrozenLakeEnv":
        rows = [b"".join(row).decode().replace("F", FLOOR).replace("H", PIT) for row in inner.desc]
        arrows = "←↓→↑"
    elif kind == "gymnasium.envs.toy_text.cliffwalking.CliffWalkingEnv":
        height, width = inner.shape
        rows = [FLOOR * width] * (height - 1) + [START + PIT * (width - 2) + GOAL]
        arrows = ARROWS
    else:
        return None
    has_own_spaces = (inner.observation_space, inner.action_space) == (spaces.observation_space, spaces.action_space)
    if not has_own_spaces or len(rows) * len(rows[0]) > _MOST_CELLS:
        return None
    observe = inner.observation_at if isinstance(inner, GridWorld) else lambda cell: cell[0] * len(rows[0]) + cell[1]
    return Grid(rows, arrows, {cell: observe(cell) for cell in cells_with(rows, FLOOR + START)})
