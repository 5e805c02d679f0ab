"""Relabelled transitions against values worked out on paper, and against a naive relabelling of whole episodes."""

import collections

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import command, read_rows
from run_tools import differences, train, train_until

import relive
from relive.engine.runtime import open_session
from relive.envs.goals import goal_rules
from relive.envs.vector import SyncEnvBatch
from relive.replay.info_store import InfoStore, packed


class Line(gym.Env):
    """Achieves 1000 × the episode's number + the step's, so that each goal says where it came from."""

    episodes = 0

    def __init__(self, length=5, ends_on_goal=False, goal_step=None, fails=False):
        box = spaces.Box(-1e9, 1e9, (1,), np.float64)
        self.observation_space = spaces.Dict(observation=box, achieved_goal=box, desired_goal=box)
        self.action_space = spaces.Discrete(2)
        self.length, self.ends_on_goal, self.goal_step, self.fails = length, ends_on_goal, goal_step, fails

    def reset(self, *, seed=None, options=None):
        Line.episodes += 1
        self.start, self.time, self.costs = 1000.0 * Line.episodes, 0, np.zeros(2)
        return self.observe(), {}

    def observe(self):
        here, goal = self.start + self.time, self.start + (self.goal_step or 999)
        return {"observation": np.array([here]), "achieved_goal": np.array([here]), "desired_goal": np.array([goal])}

    def step(self, action):
        self.time += 1
        self.costs[1] = self.time / 8  # in one array, which a later step overwrites
        seen, info = self.observe(), {"costs": {"both": self.costs}, "note": "text"}
        info |= {"toll": 2} if self.time == 3 else {}
        goals = seen["achieved_goal"], seen["desired_goal"]
        is_over = self.time == self.length
        terminated = (self.ends_on_goal and self.time == self.goal_step) or (self.fails and is_over)
        return seen, self.compute_reward(*goals, info), terminated, is_over, info

    def compute_reward(self, achieved, desired, info):
        return 10.0 * (achieved[0] == desired[0]) - info["costs"]["both"][1] - info.get("toll", 0)


class SaysWhenItEnds(Line):
    def compute_terminated(self, achieved, desired, info):
        return bool(self.ends_on_goal and np.linalg.norm(achieved - desired) == 0)  # one answer, even for a batch


def drawn(env=Line, steps=60, batches=12, **settings):
    """Each sampled transition as (start, goal, reward, discount, end), after random play."""
    plain = dict(gamma=0.5, n_step=1, cut_n_step=False, warmup_steps=10**6, validation=False, tensorboard=False)
    training = relive.Training(
        env, steps=steps, batch_size=64, hidden=4, report=False, success_rate=False, **plain | settings
    )
    assert [event.message for event in training if event.kind == "notice" and "first update" not in event.message] == []
    rows = []
    for _ in range(batches):
        batch = training._loop.learner.sampler.sample()
        now, then = (
            {key: seen.reshape(64, -1) for key, seen in side.items()}
            for side in (batch.observation, batch.next_observation)
        )
        assert (now["desired_goal"] == then["desired_goal"][:, :1]).all()  # throughout any history
        assert (then["desired_goal"] == now["desired_goal"][:, :1]).all()
        columns = now["observation"][:, -1], now["desired_goal"][:, 0], batch.reward, batch.discount
        rows += zip(*(column.tolist() for column in (*columns, then["observation"][:, -1])), strict=True)
    return rows


def naive(start, goal, n_step, length, ends_on_goal=False, fails=False):
    reward, discount, here = 0.0, 1.0, start
    while here - start < n_step and here % 1000 < length and discount:
        here += 1
        reward += discount * (10 * (here == goal) - here % 1000 / 8 - 2 * (here % 1000 == 3))
        discount *= 0 if (ends_on_goal and here == goal) or (fails and here % 1000 == length) else 0.5
    return reward, discount, here


def test_a_reward_comes_from_the_goal_achieved_after_the_action_and_that_steps_info():
    rows = {(start % 1000, goal % 1000): (reward, discount) for start, goal, reward, discount, _ in drawn()}
    assert rows[0, 1] == (10 - 1 / 8, 0.5)
    assert rows[0, 2] == (-1 / 8, 0.5)
    assert rows[2, 3] == (10 - 3 / 8 - 2, 0.5)  # only that step has a toll
    assert rows[4, 999] == (-5 / 8, 0.5)


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize(
    ("env", "kwargs", "settings"),
    [
        (Line, {}, dict(envs=3, replay_capacity=41, history=2)),
        (Line, dict(fails=True), dict(prioritized=True)),
        (SaysWhenItEnds, dict(ends_on_goal=True), dict(envs=2, replay_capacity=29)),
        (SaysWhenItEnds, dict(ends_on_goal=True, goal_step=5), {}),
        (SaysWhenItEnds, dict(ends_on_goal=True, fails=True), {}),
        (Line, dict(ends_on_goal=True, goal_step=5), {}),  # which only its real successes show
        (Line, dict(goal_step=2), {}),
    ],
)
def test_rewards_and_ends_are_worked_out_again_through_the_whole_window(env, kwargs, settings, n_step):
    rows = drawn(env, env_kwargs=kwargs, n_step=n_step, **settings)
    for start, goal, *found in rows:
        assert found == list(naive(start, goal, n_step, 5, kwargs.get("ends_on_goal"), kwargs.get("fails")))
        is_real = goal % 1000 == kwargs.get("goal_step", 999)
        assert goal // 1000 == start // 1000
        assert is_real or start < goal <= start // 1000 * 1000 + 5
    assert len({(start % 1000, goal % 1000) for start, goal, *_ in rows}) >= 15


def test_an_episode_that_ended_at_its_own_goal_goes_on_under_another():
    kwargs = dict(ends_on_goal=True, goal_step=3)
    rows = drawn(SaysWhenItEnds, env_kwargs=kwargs, hindsight_strategy="episode")
    discounts = {goal % 1000: discount for start, goal, _, discount, _ in rows if start % 1000 == 2}
    assert discounts == {1: 0.5, 2: 0.5, 3: 0.0}


@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        ({}, {2: 0.2, 3: 0.2, 4: 0.2, 5: 0.2, 999: 0.2}),
        (dict(hindsight_strategy="final", hindsight_ratio=1), {5: 0.5, 999: 0.5}),
        (dict(hindsight_strategy="episode", hindsight_ratio=5), dict.fromkeys([1, 2, 3, 4, 5, 999], 1 / 6)),
    ],
)
def test_each_strategy_draws_its_goals_evenly(settings, shares):
    counts = collections.Counter(goal % 1000 for start, goal, *_ in drawn(batches=120, **settings) if start % 1000 == 1)
    assert {goal: count / counts.total() for goal, count in counts.items()} == pytest.approx(shares, abs=0.05)


def test_a_window_stops_before_an_exploratory_action_under_a_new_goal_too():
    assert {end - start for start, *_, end in drawn(n_step=3, cut_n_step=True)} == {1}


def test_the_reward_may_be_the_distance_for_real_goals_too():
    rows = drawn(goal_reward="distance", reward_clip=500)
    assert [reward for _, _, reward, _, _ in rows] == [-min(abs(goal - end), 500) for _, goal, _, _, end in rows]
    assert {goal % 1000 for _, goal, *_ in rows} == {1, 2, 3, 4, 5, 999}


@pytest.mark.parametrize(
    ("reward", "calls"),
    [
        (lambda achieved, desired, info: -np.abs(achieved - desired).sum(-1), 1),
        (lambda achieved, desired, info: -np.abs(achieved - desired).sum(), 4),
        (lambda achieved, desired, info: -np.abs(achieved - desired).sum(0), 4),
        (lambda achieved, desired, info: -float(np.abs(achieved - desired).sum()) * info.get("factor", 1), 4),
    ],
)
def test_a_reward_function_gets_batches_only_if_it_is_right_on_them(reward, calls):
    env, seen = Line(), []
    env.compute_reward = lambda *arguments: seen.append(1) or reward(*arguments)
    rule, infos = goal_rules(SyncEnvBatch([env], False), False).reward, np.array([{}] * 4)
    achieved, desired = np.arange(16.0).reshape(4, 4), np.ones((4, 4))
    rule(achieved, desired, infos)
    seen.clear()
    assert rule(achieved, desired, infos).tolist() == [-4, -18, -34, -50]
    assert len(seen) == calls


def test_info_comes_back_with_its_types_and_only_where_it_was():
    infos, given = (
        InfoStore(2),
        {"a": True, "b": {"c": np.arange(2, dtype=np.int16)}, "d": 0.1, "e": "text", "f": [[1], 2]},
    )
    for slot, info in ((0, {"old": 1}), (1, given), (0, {"d": 7})):
        infos.put(slot, packed(info))
    first, second = infos.read(np.arange(2))
    assert repr(first) == "{'d': 7}"
    assert repr(second) == "{'a': True, 'b': {'c': array([0, 1], dtype=int16)}, 'd': 0.1}"


class Point(gym.Env):
    """Moves on a plane, far from the origin, towards goals that it seldom meets by chance."""

    def __init__(self, discrete=False):
        box = spaces.Box(-np.inf, np.inf, (2,))
        self.observation_space = spaces.Dict(observation=box, achieved_goal=box, desired_goal=box)
        self.action_space = spaces.MultiDiscrete([3, 3], start=[-1, -1]) if discrete else spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.place, self.goal), self.time = self.np_random.uniform(97, 103, (2, 2)).astype(np.float32), 0
        return self.observe(), {}

    def observe(self):
        return {"observation": self.place, "achieved_goal": self.place, "desired_goal": self.goal}

    def step(self, action):
        self.place, self.time = (self.place + action).astype(np.float32), self.time + 1
        reward = self.compute_reward(self.place, self.goal, {})
        info = {"is_success": reward == 100} | ({"late": 1.0} if self.place[0] > 106 else {})
        return self.observe(), reward, False, self.time == 10, info

    def compute_reward(self, achieved, desired, info):
        return 100.0 * (np.linalg.norm(achieved - desired, axis=-1) < 0.8)


@pytest.mark.parametrize("agent", ["dqn", "rainbow", "ddpg", "td3", "sac"])
def test_every_agent_relabels_by_default_and_resumes_exactly(agent):
    settings = dict(env=Point, agent=agent, env_kwargs={"discrete": agent in ("dqn", "rainbow")}, envs=2, steps=260)
    settings |= dict(replay_capacity=90, validation_episodes=2)
    assert train("whole", **settings).executor == "native"
    assert "hindsight = true" in open("whole/config.toml").read()  # noqa: SIM115
    train_until(150, "broken", **settings, checkpoint_every_steps=153)
    train_until(10**9, "broken", **settings)
    assert differences("whole", "broken") == []


def test_scales_count_relabelled_goals_and_are_the_same_everywhere():
    settings = dict(
        steps=200, warmup_steps=199, updates_per_step=1, hidden=8, observation_clip=104, validation=False, report=False
    )
    training = relive.Training(Point, out="run", **settings)
    list(training)
    learner = training._loop.learner
    stored, inputs = learner.buffer.read(0, learner.buffer.end), learner.compiled.agent.inputs
    goals = np.concatenate([stored["observation/achieved_goal"], stored["observation/desired_goal"]]).clip(max=104)
    assert stored["observation/achieved_goal"].max() > 104
    asked = {name: np.float32([[101, 0], [500, 99]]) for name in inputs.names}
    expected = ((asked["desired_goal"].clip(max=104) - goals.mean(0)) / goals.std(0)).clip(-5, 5)
    np.testing.assert_allclose(learner.compiled.engine.probe(inputs, asked)["desired_goal"], expected, atol=1e-3)
    assert expected[0, 1] == -5
    assert learner.compiled.agent.scale.current_unit() > 70  # the RMS of 100 and 0, though real successes are rare

    assert command("export", "run", "--out", "policy.onnx").status == 0
    exported = open_session(open("policy.onnx", "rb").read()).run(None, asked)[0]  # noqa: SIM115
    for row in range(2):
        observation = {name: array[row] for name, array in asked.items()}
        np.testing.assert_allclose(relive.load("run").act(observation), exported[row], atol=1e-6)
        np.testing.assert_allclose(training.policy.act(observation), exported[row], atol=1e-6)


def test_hindsight_learns_what_plain_replay_cannot():
    settings = dict(env_kwargs={"bits": 10}, steps=5000, validation=False, report=False, progress=False)
    runs = [relive.train("relive/BitFlipping-v0", hindsight=is_on, **settings).run for is_on in (True, False)]
    with_it, without = (relive.evaluate(run).success_rate for run in runs)
    assert with_it > 0.7
    assert without < 0.2


def test_success_is_that_of_the_last_step():
    class Passing(Line):
        def step(self, action):
            *outcome, info = super().step(action)
            return *outcome, info | ({"success": True} if self.time == self.start // 1000 % 2 + 4 else {})

    train("run", Passing, validation_episodes=4, steps=120)
    assert {row["success"] for row in read_rows("run/episodes.csv")} == {0, 1}
    assert read_rows("run/validation.csv")[-1]["validation_success"] == 0.5
    assert relive.evaluate("run", Passing, episodes=6).success_rate == 0.5


def notices(env, **settings):
    events = []
    train(None, env, steps=110, on_event=events.append, **settings)
    return " ".join(event.message for event in events if event.kind == "notice")


def test_a_wrapper_that_changes_the_rewards_is_pointed_out():
    assert notices(Point) == ""
    assert "does not give the rewards" in notices(lambda: gym.wrappers.TransformReward(Point(), lambda r: r - 1))


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_vector_environment_has_its_goals_relabelled(mode):
    kind = gym.vector.SyncVectorEnv if mode == "sync" else gym.vector.AsyncVectorEnv
    env = kind([relive.BitFlipping] * 2)
    assert notices(env, validation=False) == ""
    env.close()


def test_goals_that_cannot_be_relabelled_say_why():
    class Mute(Point):
        compute_reward = None

        def step(self, action):
            return self.observe(), 0.0, False, True, {"is_success": False}

    assert "no method compute_reward" in notices(Mute)
    assert notices(Mute, goal_reward="distance") == notices(Mute, hindsight=False) == ""
    with pytest.raises(relive.ReliveError, match="hindsight cannot apply: the environment has no method"):
        notices(Mute, hindsight=True)
    with pytest.raises(relive.ReliveError, match="hindsight_strategy cannot apply: the observation is no Dict"):
        notices("CartPole-v1", hindsight_strategy="final")


def test_bit_flipping_pays_and_ends_as_its_methods_say():
    env = relive.BitFlipping(4)
    seen, _ = env.reset(seed=3)
    wrong = np.flatnonzero(seen["achieved_goal"] != seen["desired_goal"])
    outcomes = [env.step(bit)[1:3] for bit in wrong]
    assert outcomes == [(-1, False)] * (len(wrong) - 1) + [(0, True)]
    env.reset(seed=3)
    assert [env.step((wrong[0] + 1) % 4 if len(wrong) == 1 else wrong[0])[3] for _ in range(4)] == [0, 0, 0, 1]


def test_fetch_trains_by_its_plain_id():
    pytest.importorskip("gymnasium_robotics")
    assert notices("FetchReach-v4", validation_episodes=1) == ""
