"""The Q-learner's switches, and a few configurations among which every pair of their values occurs."""

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import relive
from relive.nets.encoders import smallest_side

OFF_ON = ("-", "on")
SWITCHES = {
    "observation": ("vector", "dict", "image", "dict+image"),
    "image_encoder": ("-", "small", "grid", "nature", "der", "impala"),
    "own": ("-", "encoder", "network"),
    "head": ("scalar", "categorical", "quantile", "implicit"),
    "dueling": ("-", "on", "streams"),
    "noisy": ("-", "factorized", "independent"),
    "exploration": ("epsilon", "boltzmann"),
    "n_step": ("1", "3"),
    "history": ("1", "3"),
    "history_actions": OFF_ON,
    "double": OFF_ON,
    "prioritized": OFF_ON,
    "munchausen": OFF_ON,
    "masks": OFF_ON,
    "shift": OFF_ON,
}

# A column for each switch, in that order. test_switches.py names any pair that is missing.
_TABLE = """
vector      -       -        categorical  streams  -            boltzmann  3  1  on  -   -   -   -   -
vector      -       encoder  quantile     -        independent  epsilon    1  1  -   -   on  -   on  -
vector      -       encoder  implicit     on       factorized   boltzmann  3  3  on  on  on  on  on  -
vector      -       network  scalar       -        -            boltzmann  3  3  -   on  on  on  -   -
dict        -       -        categorical  on       -            boltzmann  3  3  -   -   on  on  -   -
dict        -       -        implicit     streams  independent  boltzmann  3  1  on  on  on  -   -   -
dict        -       encoder  quantile     -        factorized   boltzmann  1  3  -   on  -   on  -   -
dict        -       network  scalar       -        -            epsilon    3  1  on  on  -   -   on  -
image       -       encoder  categorical  streams  -            epsilon    1  3  on  -   on  on  on  on
image       -       network  scalar       -        -            boltzmann  1  3  -   -   -   -   -   on
image       small   -        quantile     on       independent  boltzmann  3  3  -   on  on  on  -   -
image       grid    -        scalar       on       -            epsilon    1  1  on  -   -   -   -   on
image       grid    -        categorical  streams  independent  boltzmann  1  1  on  -   on  -   -   on
image       grid    -        implicit     -        factorized   boltzmann  1  3  on  on  -   on  -   -
image       nature  -        quantile     streams  factorized   epsilon    1  3  -   on  on  on  -   on
image       der     -        implicit     on       factorized   boltzmann  3  1  -   on  on  on  on  -
image       impala  -        scalar       streams  factorized   epsilon    1  1  on  -   on  on  on  -
dict+image  -       encoder  scalar       on       factorized   epsilon    1  3  on  -   on  on  on  on
dict+image  -       network  scalar       -        -            epsilon    3  3  -   on  on  on  on  -
dict+image  small   -        scalar       -        -            boltzmann  1  3  on  on  on  -   on  -
dict+image  small   -        categorical  streams  factorized   epsilon    3  3  on  on  -   -   -   on
dict+image  small   -        implicit     streams  independent  epsilon    3  1  on  -   on  on  -   -
dict+image  grid    -        quantile     streams  -            epsilon    3  3  -   on  on  -   on  -
dict+image  nature  -        scalar       -        independent  boltzmann  3  1  -   -   -   on  -   on
dict+image  nature  -        categorical  on       -            boltzmann  1  3  on  on  -   on  -   on
dict+image  nature  -        implicit     streams  -            epsilon    3  1  on  -   -   -   on  -
dict+image  der     -        scalar       -        independent  epsilon    3  1  -   on  on  on  -   -
dict+image  der     -        categorical  streams  -            boltzmann  1  3  -   -   on  -   on  on
dict+image  der     -        quantile     streams  independent  epsilon    3  1  on  on  -   on  -   -
dict+image  impala  -        categorical  -        independent  epsilon    1  3  -   -   on  -   -   -
dict+image  impala  -        quantile     streams  -            boltzmann  3  3  -   on  on  -   on  -
dict+image  impala  -        implicit     on       -            boltzmann  3  1  -   -   -   on  on  on
"""
CONFIGURATIONS = [dict(zip(SWITCHES, line.split(), strict=True)) for line in _TABLE.strip().splitlines()]

_ENCODERS, _VECTORS = SWITCHES["image_encoder"][1:], ("vector", "dict")
# Values that cannot go together, and words from the reason that is given.
REFUSALS = [
    (("observation", _VECTORS), ("image_encoder", _ENCODERS), "image_encoder cannot apply: there is no image in"),
    (("observation", _VECTORS), ("shift", ("on",)), "random_shift_pixels cannot apply: there is no image in"),
    (("own", ("encoder", "network")), ("image_encoder", _ENCODERS), "image_encoder cannot apply: .* takes its place"),
    (("own", ("network",)), ("head", SWITCHES["head"][1:]), "only their mean, from which no distribution follows"),
    (("own", ("network",)), ("noisy", SWITCHES["noisy"][1:]), "a σ for each weight of relive's dense layers"),
    (("own", ("network",)), ("dueling", SWITCHES["dueling"][1:]), "a state's value and its actions' advantages"),
]


class Scene(gym.Env):
    """A point that drifts along a line, seen in any of four ways. Episodes vary in length and end both ways.

    A Dict observation holds the mask, and the others give it in info.
    """

    def __init__(self, observation="vector", side=8, masked=False, continuous=False):
        self.action_space = gym.spaces.Box(0, 2, (1,)) if continuous else gym.spaces.Discrete(3)
        self.is_dict, self.is_image = "dict" in observation, "image" in observation
        self.shape, self.masked = (side, side + 2, 3) if self.is_image else (3,), masked
        space = gym.spaces.Box(0, 255, self.shape, np.uint8) if self.is_image else gym.spaces.Box(-9, 9, self.shape)
        parts = {"place": space, "half": gym.spaces.Discrete(2)}
        parts |= {"action_mask": gym.spaces.MultiBinary(3)} if masked else {}
        self.observation_space = gym.spaces.Dict(parts) if self.is_dict else space
        if "goal" in observation:
            self.observation_space = gym.spaces.Dict(observation=space, desired_goal=space)
        self.has_goal = "goal" in observation

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.uniform(-0.3, 0.3), 0
        return self.observe()

    def step(self, action):
        assert not self.masked or self.legal[action], "an illegal action"
        self.place += 0.15 * (float(np.sum(action)) - 1) + 0.1 * self.np_random.normal()
        self.time += 1
        observation, info = self.observe()
        info = info | {"left": self.place < -0.1, "right": self.place > 0.1}
        return observation, 0.5 - abs(self.place), abs(self.place) > 1, self.time == 13, info

    def observe(self):
        self.legal = np.arange(3) != self.np_random.integers(4)
        seen = (self.place + 0.1 * self.np_random.normal(size=self.shape)).astype(np.float32)
        if self.is_image:
            seen = self.np_random.integers(0, 60, self.shape, np.uint8)
            seen[:, int(np.interp(self.place, (-1, 1), (0, self.shape[1] - 1)))] = (250, 120, 0)
        if self.has_goal:
            self.goal = seen[:, ::-1].copy() if self.time == 0 else self.goal
            seen = {"observation": seen, "desired_goal": self.goal}
        masks = {"action_mask": self.legal.astype(np.int8 if self.is_dict else bool)} if self.masked else {}
        return ({"place": seen, "half": int(self.place > 0)} | masks, {}) if self.is_dict else (seen, masks)


_BOX = gym.spaces.Box(0, 2, (1,))
_MANY = gym.spaces.MultiDiscrete([3, 4, 5, 6, 7, 8], start=[0, 1, 0, -2, 0, 0])
# In each, the first discrete element has three choices.
ACTION_SPACES = {
    "branches": _MANY,
    "factored": gym.spaces.Tuple([gym.spaces.Discrete(3), gym.spaces.MultiBinary(7)]),
    "mixed": gym.spaces.Dict(machine=gym.spaces.Discrete(3), speed=_BOX),
    "mixed branches": gym.spaces.Dict(orders=_MANY, rest=gym.spaces.Tuple([_BOX, gym.spaces.MultiBinary(2)])),
}


class Depot(gym.Wrapper):
    """A Scene with one of ACTION_SPACES, a set of items in its observation, or both."""

    def __init__(self, actions=None, items=False, masked=False, **scene):
        super().__init__(Scene(**scene))
        self.has_items, self.masked = items, masked
        self.action_space = ACTION_SPACES.get(actions, self.env.action_space)
        self.counts = [count for leaf in leaves_of(self.action_space) for count in _counts(leaf)]
        if items:
            item = gym.spaces.Dict(size=gym.spaces.Box(-9, 9, (2,)), kind=gym.spaces.Discrete(3))
            self.observation_space = gym.spaces.Dict(scene=self.env.observation_space, jobs=gym.spaces.Sequence(item))

    def reset(self, *, seed=None, options=None):
        return self.observe(*self.env.reset(seed=seed))

    def step(self, action):
        assert self.action_space.contains(action)
        if self.masked:
            assert (gym.spaces.flatten(*self.discrete_parts(action)) <= self.legal).all(), "an illegal action"
        push = np.concatenate([np.ravel(leaf) for leaf in leaves_of(action)])
        observation, *outcome, info = self.env.step(push[0] + 0.05 * np.sin(push[1:].sum()))
        observation, info = self.observe(observation, info)
        return observation, *outcome, info

    def discrete_parts(self, action):
        """As one MultiDiscrete and its value, which Gymnasium flattens to a mask's layout."""
        pairs = zip(leaves_of(self.action_space), leaves_of(action), strict=True)
        choices = [
            np.ravel(leaf - getattr(one, "start", 0)) for one, leaf in pairs if not isinstance(one, gym.spaces.Box)
        ]
        return gym.spaces.MultiDiscrete(self.counts), np.concatenate(choices)

    def observe(self, observation, info):
        rng = self.np_random
        if self.has_items:
            jobs = [{"size": np.float32(rng.normal(size=2)), "kind": rng.integers(3)} for _ in range(rng.integers(6))]
            observation = {"scene": observation, "jobs": tuple(jobs)}
        if self.masked:
            parts = tuple(np.arange(count) != rng.integers(count + 1) for count in self.counts)
            self.legal = np.concatenate(parts)
            info = info | {"action_mask": parts if len(parts) > 1 else parts[0]}
        return observation, info


THERE_AND_BACK = relive.Automaton(
    events=["left", "right"], states=["out", "back", "again", "done"], accept="done", exclusive_events=True,
    edges=[("out", "right", "back", 0.5), ("back", "not right", "again", 0.5), ("again", "right", "done", 1)],
)  # fmt: skip


def lean_right(observation):
    """A heuristic for any of those."""
    return float(np.tanh(sum(np.mean(leaf) for leaf in leaves_of(observation))))


class OwnLayers(nn.Module):
    """Reads any of those, an image through a convolution. Its three outputs serve as features or as values."""

    def __init__(self, observation_space):
        super().__init__()
        images = [space for space in leaves_of(observation_space) if len(space.shape) == 3]
        self.convolution = nn.Conv2d(images[0].shape[0], 2, 3, 2) if images else None
        self.last = nn.LazyLinear(3)

    def forward(self, observation):
        parts = [self.convolution(part).relu() if part.ndim == 4 else part for part in leaves_of(observation)]
        return self.last(torch.cat([part.flatten(1) for part in parts], 1))


def _counts(space):
    if isinstance(space, gym.spaces.Box):
        return []
    return space.nvec if isinstance(space, gym.spaces.MultiDiscrete) else [2] * space.n if space.shape else [space.n]


def leaves_of(tree):
    if isinstance(tree, tuple | gym.spaces.Tuple):
        return [leaf for child in tree for leaf in leaves_of(child)]
    if not isinstance(tree, dict | gym.spaces.Dict):
        return [tree]
    return [leaf for name in sorted(tree.keys()) for leaf in leaves_of(tree[name])]


def settings_of(switches):
    """Every switch that applies is stated, so that no default for images takes part."""
    is_on = {name: value != "-" for name, value in switches.items()}
    encoder, is_image = switches["image_encoder"], "image" in switches["observation"]
    side = max(8, smallest_side(encoder) + 1)
    settings = dict(env=Scene, env_kwargs=dict(observation=switches["observation"], side=side, masked=is_on["masks"]))
    settings |= {name: switches[name] for name in ("head", "exploration", "n_step", "history")}
    settings |= {name: is_on[name] for name in ("history_actions", "double", "prioritized", "munchausen", "noisy")}
    if is_on["own"]:
        settings[switches["own"]] = OwnLayers
    if switches["own"] == "network":
        settings["hidden"] = None
    if switches["own"] != "network" or is_on["dueling"]:
        settings |= dict(dueling=is_on["dueling"]) | (
            dict(dueling_streams=True) if switches["dueling"] == "streams" else {}
        )
    if is_on["noisy"]:
        settings["noise"] = switches["noisy"]
    if is_on["image_encoder"]:
        settings["image_encoder"] = encoder
    if is_image or is_on["shift"]:
        settings["random_shift_pixels"] = 2 * is_on["shift"]
    if is_image:
        settings |= dict(pixels=True, resize="none", grayscale=False, target_sync_updates=7)
    return settings


RECURRENT, TRACES = dict(memory="recurrent", recurrent_size=6, sequence_steps=5, batch_size=10), dict(memory="traces")
ROLLOUTS = dict(
    rollout_steps=20, epochs=2, batch_size=10, warmup_steps=None, updates_per_step=None, replay_capacity=None
)
_PAST = dict(history=2, history_actions=True)
# An agent, the Depot's arguments, and settings.
WIDER_SPACES = [
    ("dqn", dict(actions="branches", masked=True), dict(munchausen=True, prioritized=True, envs=2) | TRACES),
    ("dqn", dict(actions="branches", items=True), dict(head="quantile", exploration="boltzmann") | _PAST),
    (
        "dqn",
        dict(actions="factored", masked=True, items=True),
        dict(prioritized=True, envs=3, adam_epsilon=1e-4) | RECURRENT,
    ),
    ("dqn", dict(observation="image", side=9, masked=True), dict(head="categorical") | RECURRENT | _PAST),
    ("cql", dict(actions="branches", masked=True), {}),
    ("sac", dict(actions="mixed", masked=True), dict(envs=2) | _PAST),
    ("sac", dict(actions="mixed branches", masked=True, items=True), RECURRENT),
    ("sac", dict(actions="branches", observation="image", side=9), TRACES),
    ("td3", dict(actions="mixed", items=True), TRACES),
    ("iql", dict(actions="mixed branches"), RECURRENT),
    ("a3c", dict(actions="mixed branches", masked=True), dict(envs=2) | TRACES),
    ("a3c", dict(continuous=True), RECURRENT),
    ("ppo", dict(actions="branches", masked=True, items=True), RECURRENT | ROLLOUTS | dict(envs=3)),
    ("ppo", dict(actions="mixed", masked=True, observation="dict+image"), TRACES | ROLLOUTS),
    ("ppo", dict(actions="factored"), ROLLOUTS | _PAST | dict(envs=2)),
]
