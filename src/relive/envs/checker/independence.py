"""Tests whether an environment's copies all drive one simulator, before a default steps several side by side."""

import copy
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from relive.envs.actions.masks import Masks
from relive.envs.vector import EnvBatch

_STEPS = 3


def disturb_each_other(env_batch: EnvBatch) -> bool:
    """Whether a few steps of one copy, which repeat when it is alone, change when another moves between them."""
    alone, again = _first_lanes_steps(env_batch, (0,)), _first_lanes_steps(env_batch, (0,))
    if not data_equivalence(alone, again):
        return False
    beside = _first_lanes_steps(env_batch, (0, 1))
    return not data_equivalence(alone[: len(beside)], beside)


def _first_lanes_steps(env_batch: EnvBatch, moving: tuple[int, ...]) -> list[Any]:
    actions, steps = env_batch.spaces.actions, []
    masks = Masks(env_batch) if actions.is_discrete else None
    latest = {
        env_index: (env_batch.begin(env_index, env_index), env_batch.start_info(env_index)) for env_index in moving
    }
    for env_index in moving * _STEPS:
        legal = masks.find(env_index, *latest[env_index]) if masks else None
        env_batch.send({env_index: actions.decode(actions.sample(legal, np.random.default_rng(0)))})
        observation, reward, terminated, truncated, info = env_batch.receive(env_index)
        latest[env_index] = observation, info
        if env_index == 0:
            steps.append(copy.deepcopy((observation, reward)))
        if terminated or truncated:
            break
    return steps
