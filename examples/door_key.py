"""An automaton for MiniGrid's DoorKey, whose own reward comes only at the very end. Needs `pip install minigrid`.

relive train examples/door_key.py:door_key --set task=examples/door_key.py:TASK --steps 40000
"""

import gymnasium as gym
from minigrid.core.world_object import Door
from minigrid.wrappers import ImgObsWrapper

import relive


def door_key(size=8):
    """Without the mission's text, which is always the same."""
    return ImgObsWrapper(gym.make(f"MiniGrid-DoorKey-{size}x{size}-v0"))


def events(env, observation, info):
    """A detector may read what the agent cannot see."""
    world = env.unwrapped
    door, here = next(thing for thing in world.grid.grid if isinstance(thing, Door)), world.grid.get(*world.agent_pos)
    return {
        "has_key": world.carrying is not None,
        "door_open": door.is_open,
        "past_door": world.agent_pos[0] > door.cur_pos[0],
        "at_goal": here is not None and here.type == "goal",
    }


TASK = relive.Automaton(
    events=["has_key", "door_open", "past_door", "at_goal"],
    states=["find_key", "open_door", "go_through", "find_goal", "done"],
    accept="done",
    edges=[
        ("find_key", "has_key", "open_door", 0.2),
        ("open_door", "not has_key and not door_open", "find_key", -0.2),  # or dropping the key would pay
        ("open_door", "door_open", "go_through", 0.2),
        ("go_through", "past_door", "find_goal", 0.2),
        ("find_goal", "at_goal", "done"),  # the environment pays for this one
    ],
    detector=events,
)
