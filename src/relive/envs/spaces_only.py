"""A placeholder environment for runs that have only spaces, such as offline RL, and those spaces' saved form."""

from typing import Any

import gymnasium as gym
import numpy as np

from relive.core.observation_spec import MASK_KEY
from relive.core.types import Field, State, describe_field, read_field
from relive.envs.actions.spec import ActionSpec
from relive.envs.names import Naming
from relive.envs.spaces import Spaces, action_space_of, example_observation, space_of
from relive.envs.table import Table
from relive.envs.vector import EnvBatch, SyncEnvBatch


class SpacesOnlyEnv(gym.Env[Any, Any]):
    """An environment whose reset gives a dummy observation, with every action legal. It is never stepped."""

    def __init__(self, spaces: Spaces, gives_masks: bool) -> None:
        self.observation_space = spaces.observation_space
        self.action_space = spaces.action_space
        self._fields = spaces.fields
        self._info = {MASK_KEY: np.ones(spaces.actions.count, bool)} if gives_masks else {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return example_observation(self._fields, lambda field: np.ones(field.shape, field.dtype)), self._info


def spaces_only_env(spaces: Spaces, gives_masks: bool = False) -> EnvBatch:
    """Returns an EnvBatch of one SpacesOnlyEnv. With `gives_masks`, its info has an action mask."""
    env_batch = SyncEnvBatch([SpacesOnlyEnv(spaces, gives_masks)], is_ours=True)
    env_batch.spaces = env_batch.spaces.named(spaces.naming)
    return env_batch


def describe_spaces(spaces: Spaces) -> State:
    """Returns the spaces as JSON data. Each observation Box keeps only its widest bounds, for image detection."""
    parts = {field.name: spaces.part(field) for field in spaces.fields}
    boxes = {name: part for name, part in parts.items() if isinstance(part, gym.spaces.Box) and part.dtype != bool}
    return {
        "observation": list(map(describe_field, spaces.fields)),
        "bounds": [(name, box.low.min().item(), box.high.max().item()) for name, box in boxes.items()],
        "actions": spaces.actions.describe(),
        "table": spaces.naming.table and spaces.naming.table.describe(),
    }


def read_spaces(state: State) -> Spaces:
    """Returns the spaces that `describe_spaces` described."""
    fields: tuple[Field, ...] = tuple(map(read_field, state["observation"]))
    bounds = {name: (low, high) for name, low, high in state["bounds"]}
    naming = Naming(table=Table.read(state.get("table")))
    return Spaces(space_of(fields, bounds), action_space_of(ActionSpec.read(state["actions"])), naming=naming)
