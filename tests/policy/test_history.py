"""Acting, learning, a loaded policy and an exported one must all see the same past."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import command
from policy_tools import Exported, network_values
from run_tools import differences, resume, train, train_until
from small_runs import Run, refusal
from torch import nn

import relive
from relive.core.observation_spec import PAST_ACTIONS

MODES = [mode.value for mode in gym.vector.AutoresetMode]
FIELDS = {"vector": ["observation"], "image": ["observation"], "dict": ["image", "parity", "vector"]}


def parts(tag, actions):
    """All that can be seen of an episode after these actions. Both the vector and the image spell it out."""
    numbers = [tag, len(actions), sum(action * 3**step for step, action in enumerate(actions))]
    image = np.random.default_rng(numbers).integers(256, size=(12, 11, 2), dtype=np.uint8)
    image[0, :3, 1] = numbers
    return {"image": image, "parity": np.int64(len(actions) % 2 - 1), "vector": np.float32(numbers)}


class Diary(gym.Env):
    """Each observation tells the episode's whole past, so the right history can be worked out from the latest."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, kind="vector", render_mode=None):
        whole = spaces.Dict(
            image=spaces.Box(0, 255, (12, 11, 2), np.uint8),
            parity=spaces.Discrete(2, start=-1),
            vector=spaces.Box(0, 255, (3,)),
        )
        self.kind, self.render_mode = kind, render_mode
        self.observation_space = whole if kind == "dict" else whole[kind]
        self.action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tag, self.actions = int(self.np_random.integers(256)), ()
        return self.observe(), {}

    def step(self, action):
        self.actions += (int(action) + 1,)
        is_over = len(self.actions) == 1 + self.tag % 5
        return self.observe(), float(action), is_over and self.tag < 128, is_over and self.tag >= 128, {}

    def observe(self):
        return observation(self.kind, self.tag, self.actions)

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


def observation(kind, tag, actions):
    return parts(tag, actions) if kind == "dict" else parts(tag, actions)[kind]


def window(kind, tag, actions, history):
    """The latest observations on a new first axis, and the actions that led to them."""
    steps = [max(0, len(actions) - age) for age in reversed(range(history))]
    keys = {name: name if kind == "dict" else kind for name in FIELDS[kind]}
    stacks = {name: np.stack([parts(tag, actions[:step])[key] for step in steps]) for name, key in keys.items()}
    return stacks, np.array([actions[step - 1] if step else 3 for step in steps])


def expected(kind, tag, actions, history):
    """What the network should be given."""
    stacks, past = window(kind, tag, actions, history)
    joined = {name: np.concatenate(stack, 2) if stack.ndim == 4 else stack for name, stack in stacks.items()}
    return ({name: stack[0] for name, stack in stacks.items()} if history == 1 else joined) | {PAST_ACTIONS: past}


def story(kind, seen, row):
    """The tag and actions that a row's latest observation spells out."""
    latest = seen["vector" if kind == "dict" else "observation"][row]
    tag, steps, digits = map(int, latest[0, :3, -1] if kind == "image" else latest.reshape(-1, 3)[-1])
    return tag, tuple(digits // 3**step % 3 for step in range(steps))


def assert_sees(kind, seen, row, tag, actions, history):
    right = expected(kind, tag, actions, history)
    assert seen.keys() >= set(FIELDS[kind])
    for name, rows in seen.items():
        np.testing.assert_array_equal(rows[row], right[name], err_msg=name)


def diaries(kind, mode):
    return gym.vector.SyncVectorEnv([lambda: Diary(kind)] * 3, autoreset_mode=mode)


@pytest.fixture
def evaluated(monkeypatch):
    """Copies of what any policy's network is given."""
    inputs, evaluate = [], relive.Policy._step

    def spy(policy, *arguments):
        result = evaluate(policy, *arguments)
        inputs.append(copy.deepcopy(policy._acting.inputs))
        return result

    monkeypatch.setattr(relive.Policy, "_step", spy)
    return inputs


@pytest.mark.parametrize(
    ("kind", "mode", "history", "past"),
    [
        ("vector", None, 3, False),
        ("vector", None, 1, True),
        ("image", None, 4, True),
        ("dict", None, 2, True),
        *(("dict", mode, 3, True) for mode in MODES),
    ],
)
def test_the_actor_and_the_replay_see_the_true_past(kind, mode, history, past):
    env = diaries(kind, mode) if mode else lambda: Diary(kind)
    training = relive.Training(
        env, envs=3, history=history, history_actions=past, steps=150, warmup_steps=12, n_step=1, hidden=(8,),
        batch_size=64, updates_per_step=0.05, replay_capacity=70, executor="eager", validation=False, report=False,
    )  # fmt: skip
    actor, checked = training._loop.actor, []
    act, copies = actor._acting.explore, env.envs if mode else actor.env_batch.envs

    def spy(*arguments):
        for env_index in actor._ready:
            assert_sees(
                kind, actor._acting.inputs, env_index, copies[env_index].tag, copies[env_index].actions, history
            )
            checked.append(len(copies[env_index].actions))
        return act(*arguments)

    actor._acting.explore = spy
    list(training)
    assert len(checked) > 130 and set(checked) == set(range(5))

    batch = training._loop.learner.sampler.sample()  # from a ring that has wrapped twice
    assert (PAST_ACTIONS in batch.observation) == past
    for row, action in enumerate(batch.action.tolist()):
        tag, actions = story(kind, batch.observation, row)
        assert_sees(kind, batch.observation, row, tag, actions, history)
        assert_sees(kind, batch.next_observation, row, tag, (*actions, action), history)


@pytest.mark.parametrize(
    ("kind", "history", "past"), [("vector", 3, False), ("vector", 1, True), ("image", 4, False), ("dict", 3, True)]
)
def test_a_loaded_policy_and_an_exported_one_agree_with_the_network_on_the_true_past(kind, history, past):
    run = Run(Diary, env_kwargs={"kind": kind}, history=history, history_actions=past)
    policy, values, stories = relive.load(run.result.run), [], []
    for tag in (4, 9, 200):
        policy.reset(seed=tag)
        actions = ()
        for _ in range(5):
            now = observation(kind, tag, actions)
            policy.values(observation(kind, 77, ()))  # which must leave no trace
            values.append(policy.values(now))
            stories.append((tag, actions))
            actions += (int(policy.act(now, explore=True, mask=np.arange(3) != len(actions) % 3)) + 1,)

    seen = [expected(kind, *one, history) for one in stories]
    names = FIELDS[kind] + [PAST_ACTIONS] * past
    right = network_values(run, {name: np.stack([one[name] for one in seen]) for name in names})
    np.testing.assert_allclose(values, right, atol=1e-5)

    windows, exported = [window(kind, *one, history) for one in stories], Exported(run.result.run)
    inputs = {name: np.stack([stacks[name] for stacks, _ in windows]) for name in FIELDS[kind]}
    inputs = {name: rows[:, 0] if history == 1 else rows for name, rows in inputs.items()}
    actions, values = exported(**inputs | ({"past_actions": np.stack([one for _, one in windows])} if past else {}))
    np.testing.assert_allclose(values, right, atol=1e-5)
    assert actions.tolist() == (right.argmax(1) - 1).tolist()
    assert ("oldest first" in exported.said.out, "or as 3 for" in exported.said.out) == (history > 1, past)


@pytest.mark.parametrize("mode", [None, *MODES])
def test_validation_evaluation_and_play_keep_each_episodes_own_past(evaluated, mode):
    env = dict(env=f"{__file__}:diaries", env_kwargs={"kind": "dict", "mode": mode})
    env = env if mode else dict(env=f"{__file__}:Diary", env_kwargs={"kind": "dict"})
    run = Run(**env, history=3, history_actions=True, validation=True, validation_episodes=6, validation_epsilon=0.5)
    counts = [len(evaluated)]
    relive.evaluate(run.result.run, episodes=7, epsilon=0.5)  # a random action, too, must be the one remembered
    counts.append(len(evaluated))
    assert command("play", run.result.run, "--episodes", 3, "--video", "play.gif").status == 0
    assert 0 < counts[0] < counts[1] < len(evaluated)
    for seen in evaluated:
        assert_sees("dict", seen, 0, *story("dict", seen, 0), 3)


def test_an_evaluation_and_a_copy_leave_a_policys_history_alone():
    policy = Run(Diary, history=3, history_actions=True).result.policy
    first, second = observation("vector", 4, ()), observation("vector", 4, (1,))
    at_a_start = policy.values(second)
    policy.act(first)
    later = policy.values(second)
    assert not np.allclose(later, at_a_start)

    relive.evaluate(policy, Diary, episodes=2)
    for twin in (copy.copy(policy), pickle.loads(pickle.dumps(policy))):
        np.testing.assert_array_equal(twin.values(second), later)
        twin.act(second)
    with pytest.raises(relive.ReliveError, match="shape"):
        policy.act(np.zeros(4))
    np.testing.assert_array_equal(policy.values(second), later)
    policy.reset()
    np.testing.assert_array_equal(policy.values(second), at_a_start)


def test_a_run_with_history_resumes_exactly():
    settings = dict(env=Diary, env_kwargs={"kind": "dict"}, history=3, history_actions=True, envs=3, steps=160)
    settings |= dict(warmup_steps=30, log_every_steps=20, validation_episodes=2, executor="eager")
    train("whole", **settings)
    assert train_until(80, "parts", **settings).steps == 80
    assert resume("parts") == []
    assert differences("whole", "parts") == []


def test_a_users_encoder_gets_the_history_in_the_space_that_it_is_told_of():
    told = []

    class Encoder(nn.Module):
        def __init__(self, observation_space):
            super().__init__()
            told.append(observation_space)

        def forward(self, seen):
            assert seen["observation"].shape[1:] == (2, 3) and seen["past_actions"].shape[1:] == (2 * 4,)
            return seen["observation"].flatten(1)

    Run(Diary, history=2, history_actions=True, encoder=Encoder)
    assert told[0]["observation"].shape == (2, 3)
    assert told[0]["past_actions"] == spaces.MultiDiscrete([4, 4])


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"history": 0}, "history must be"), ({"history": 8, "envs": 4, "replay_capacity": 30}, "above 36")],
)
def test_a_bad_history_is_refused(settings, words):
    assert words in refusal(Diary, **settings)
