"""A reward machine for MiniGrid's DoorKey, whose own reward comes only at the end. Needs `pip install minigrid`.

python examples/door_key.py [--steps N]
"""

import argparse

import gymnasium as gym
from minigrid.core.world_object import Door
from minigrid.wrappers import ImgObsWrapper

import relive


def door_key(size=6):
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
# The observation is a grid of codes, and no picture; and to hold a turn or a toggle is of no use.
FOR_MINIGRID = dict(pixels=False, normalize_observations=False, hold_max_steps=1, gamma=0.95)
# Its machine states follow from the world's, so most counterfactual steps could never happen.
FOR_TASK = dict(task=TASK, counterfactual=False, logic_epsilon=True)


def main(words=None):
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=30_000)
    result = relive.train(door_key, steps=parser.parse_args(words).steps, stop_at=1.4, **FOR_MINIGRID, **FOR_TASK)
    print(f"It succeeds in {relive.evaluate(result.policy, TASK.wrap(door_key()), episodes=20).success_rate:.0%}.")


if __name__ == "__main__":
    main()
