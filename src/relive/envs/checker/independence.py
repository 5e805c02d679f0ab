"""Tests whether an environment's copies all drive one simulator, before a default steps several side by side."""

import copy
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from relive.envs.actions.masks import Masks
from relive.envs.vector import Lanes

_STEPS = 3


def disturb_each_other(lanes: Lanes) -> bool:
    """Whether a few steps of one copy, which repeat when it is alone, change when another moves between them."""
    alone, again = _first_lanes_steps(lanes, (0,)), _first_lanes_steps(lanes, (0,))
    if not data_equivalence(alone, again):
        return False
    beside = _first_lanes_steps(lanes, (0, 1))
    return not data_equivalence(alone[: len(beside)], beside)


def _first_lanes_steps(lanes: Lanes, moving: tuple[int, ...]) -> list[Any]:
    actions, steps = lanes.spaces.actions, []
    masks = Masks(lanes) if actions.count else None
    latest = {lane: (lanes.begin(lane, lane), lanes.start_info(lane)) for lane in moving}
    for lane in moving * _STEPS:
        legal = masks.find(lane, *latest[lane]) if masks else None
        lanes.send({lane: actions.decode(actions.draw(legal, np.random.default_rng(0)))})
        observation, reward, terminated, truncated, info = lanes.receive(lane)
        latest[lane] = observation, info
        if lane == 0:
            steps.append(copy.deepcopy((observation, reward)))
        if terminated or truncated:
            break
    return steps
