"""Tests whether copies of an environment share one simulator, before a default runs several in parallel."""

import copy
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from relive.envs.actions.masks import Masks
from relive.envs.vector import EnvBatch

_STEPS = 3


def copies_share_state(env_batch: EnvBatch) -> bool:
    """Returns whether one copy's steps, which are reproducible alone, change when another steps between them."""
    alone = _first_env_steps(env_batch, (0,))
    again = _first_env_steps(env_batch, (0,))
    if not data_equivalence(alone, again):
        return False
    interleaved = _first_env_steps(env_batch, (0, 1))
    return not data_equivalence(alone[: len(interleaved)], interleaved)


def _first_env_steps(env_batch: EnvBatch, env_indices: tuple[int, ...]) -> list[Any]:
    """Steps these environments in turn, and returns the observations and rewards of environment 0."""
    actions = env_batch.spaces.actions
    steps = []
    masks = Masks(env_batch) if actions.discrete else None
    latest = {
        env_index: (env_batch.begin(env_index, env_index), env_batch.start_info(env_index)) for env_index in env_indices
    }
    for env_index in env_indices * _STEPS:
        legal = masks.find(env_index, *latest[env_index]) if masks else None
        env_batch.send({env_index: actions.decode(actions.sample(legal, np.random.default_rng(0)))})
        observation, reward, terminated, truncated, info = env_batch.receive(env_index)
        latest[env_index] = observation, info
        if env_index == 0:
            steps.append(copy.deepcopy((observation, reward)))
        if terminated or truncated:
            break
    return steps
