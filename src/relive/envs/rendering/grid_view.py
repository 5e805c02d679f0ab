"""Which environments are maps, so that a report can picture what has been learned in each cell."""

from typing import Any, NamedTuple

from relive.envs.bundled.grid_world import GOAL, PIT, START, GridWorld
from relive.envs.bundled.maps import ARROWS, FLOOR, Cell, cells_with
from relive.envs.spaces import Spaces

_MOST_CELLS = 2500


class Grid(NamedTuple):
    rows: list[str]  # in GridWorld's signs
    arrows: str  # for each action
    observations: dict[Cell, Any]  # in each cell that an action is taken in


def grid_of(env: Any, spaces: Spaces) -> Grid | None:
    """For a GridWorld, and for Gymnasium's FrozenLake and CliffWalking, unless a wrapper changes their spaces."""
    inner: Any = getattr(env, "unwrapped", env)
    kind = f"{type(inner).__module__}.{type(inner).__name__}"
    if isinstance(inner, GridWorld):
        rows, arrows = inner.rows, ARROWS
    elif kind == "gymnasium.envs.toy_text.frozen_lake.FrozenLakeEnv":
        rows, arrows = [b"".join(row).decode().replace("F", FLOOR).replace("H", PIT) for row in inner.desc], "←↓→↑"
    elif kind == "gymnasium.envs.toy_text.cliffwalking.CliffWalkingEnv":
        height, width = inner.shape
        rows, arrows = [FLOOR * width] * (height - 1) + [START + PIT * (width - 2) + GOAL], ARROWS
    else:
        return None
    is_as_made = (inner.observation_space, inner.action_space) == (spaces.observation_space, spaces.action_space)
    if not is_as_made or len(rows) * len(rows[0]) > _MOST_CELLS:
        return None
    seen_at = inner.observation_at if isinstance(inner, GridWorld) else lambda cell: cell[0] * len(rows[0]) + cell[1]
    return Grid(rows, arrows, {cell: seen_at(cell) for cell in cells_with(rows, FLOOR + START)})
