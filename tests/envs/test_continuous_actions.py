"""Continuous actions: their spaces, their exploration, and the choice of an agent for them."""

import tomllib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import command, quick_flags, read_rows
from run_tools import Drift, train

import relive
from relive.core.schedules import Counters, Schedule
from relive.engine.runtime import open_session
from relive.envs.spaces import action_spec_of
from relive.exploration.action_noise import ActionNoiseExplorer, Noise

SPACES = {
    "uneven bounds": spaces.Box(np.float32([0, -3, 2]), np.float32([10, -1, 2])),
    "scalar": spaces.Box(0.1, 0.3, (), np.float64),
    "matrix": spaces.Box(-1, 0, (2, 3), np.float16),
    "whole numbers": spaces.Box(-1, 2, (2,), np.int32),
    "nested": spaces.Dict(arm=spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.Box(5, 6, ())]), hand=spaces.Box(-9, -8)),
}


class Strict(gym.Env):
    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, space):
        self.action_space, self.taken = space, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.taken.append(spaces.flatten(self.action_space, action).astype(float))
        if isinstance(action, np.ndarray):
            action[...] = 77  # which must not reach the replay buffer
        self.time += 1
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), self.taken[-1][0], False, self.time == 9, {}


@pytest.mark.parametrize("name", SPACES)
def test_actions_cover_their_bounds_and_stay_inside(name):
    space, env = SPACES[name], Strict(SPACES[name])
    result = train("run", env, validation=False, hold_max_steps=1, warmup_steps=300)
    taken, flat = np.array(env.taken), spaces.flatten_space(space)
    assert (taken.min(0) <= flat.low + 0.05 * (flat.high - flat.low)).all()
    assert (taken.max(0) >= flat.high - 0.05 * (flat.high - flat.low)).all()

    policy, observation = relive.load("run"), np.float32([0.3, -0.7])
    action = policy.act(observation)
    assert space.contains(action)
    assert all(space.contains(policy.act(observation, explore=True)) for _ in range(20))
    assert command("export", "run", "--out", "policy.onnx").status == 0
    parts = open_session(Path("policy.onnx").read_bytes()).run(None, {"observation": observation[None]})
    np.testing.assert_allclose(np.concatenate([one.ravel() for one in parts]), spaces.flatten(space, action), atol=1e-6)
    scores = relive.evaluate(result.run, Strict(space), episodes=2, baseline=lambda _: space.sample(), csv="steps.csv")
    assert len(scores.baseline.returns) == 2
    assert Path("steps.csv").read_text().partition("\n")[0].count("action") == flat.shape[0]


def test_the_ends_and_the_middle_map_to_the_bounds():
    decode = action_spec_of(SPACES["uneven bounds"]).decode
    assert [decode(np.full(3, unit)).tolist() for unit in (-1, 0, 1)] == [[0, -3, 2], [5, -2, 2], [10, -1, 2]]
    whole = [action_spec_of(SPACES["whole numbers"]).decode(unit)[0] for unit in np.linspace(-1, 1, 400)]
    assert np.bincount(np.add(whole, 1)).tolist() == [100] * 4


def test_a_vector_environment_takes_nested_actions():
    env = gym.vector.SyncVectorEnv([lambda: Strict(SPACES["nested"])] * 2)
    assert train("run", env, validation=False, steps=120).steps == 120


@pytest.mark.parametrize("high", [np.inf, np.finfo(np.float32).max])
def test_an_infinite_bound_is_refused_with_a_remedy(high):
    with pytest.raises(relive.ReliveError, match=r"infinite bound.*TransformAction"):
        train("run", Strict(spaces.Box(0, high, (2,))))
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "space",
    [
        spaces.Dict(gear=spaces.Discrete(3, start=1), pedal=spaces.Box(0, 1, (2,))),
        spaces.Tuple([spaces.Box(-2, 2), spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])]),
    ],
)
def test_mixed_actions_stay_in_their_space_and_cover_it(space):
    env = Strict(space)
    train("run", env, validation=False, steps=150, hold_max_steps=1, executor="eager")
    assert (np.ptp(env.taken, axis=0) > 0.8).all()


def test_a_policy_refuses_an_environment_with_narrower_bounds():
    run = train("run", Strict(spaces.Box(0, 1)), validation=False, steps=110).run
    with pytest.raises(relive.ReliveError, match="same bounds"):
        relive.evaluate(run, Strict(spaces.Box(0, 0.5)))
    assert len(relive.evaluate(run, Strict(spaces.Box(0, 2)), episodes=1).returns) == 1  # which allows all it does
    policy = relive.load(run)
    with pytest.raises(relive.ReliveError, match="continuous"):
        policy.values([0, 0])
    with pytest.raises(relive.ReliveError, match="mask cannot apply"):
        policy.act([0, 0], mask=[True])


@pytest.mark.parametrize(("env", "agent"), [("CartPole-v1", "dqn"), ("Pendulum-v1", "sac")])
def test_the_spaces_choose_the_agent(env, agent):
    for _ in range(2):  # the same command resumes it
        assert command("train", env, "--out", "run", "--resume", "--set", "report=false", *quick_flags()).status == 0
    assert tomllib.loads(Path("run/config.toml").read_text())["agent"] == agent
    assert command("check", env, "--json").json["agent"] == agent


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("Pendulum-v1 --set dueling=true", "dueling is a setting of dqn, cql, not of sac, the agent for continuous"),
        ("CartPole-v1 --set critics=3", "critics is a setting of ddpg, td3, sac, iql, not of dqn"),
        ("Pendulum-v1 --set critcs=3", "critics"),
        ("Pendulum-v1 --agent rainbow", "name sac, td3, ddpg or ppo"),
        ("CartPole-v1 --agent sac --set action_noise=ou", "action_noise cannot apply: the actions"),
        ("Pendulum-v1 --set target_entropy_share=0.5", "are continuous"),
        ("Pendulum-v1 --set action_masks=true", "action_masks cannot apply"),
        ("Pendulum-v1 --set batch_norm=true --set tau=0.1", "tau cannot apply"),
    ],
)
def test_settings_that_do_not_fit_the_actions_are_refused(words, message):
    done = command("train", *words.split())
    assert (done.status, message in done.err) == (2, True), done.err


def noise_of(settings, steps=2**14):
    noise = Noise(settings.noise()[0], 8, 1, np.random.default_rng(0))
    return np.array([noise.draw(0) for _ in range(steps)])


@pytest.mark.parametrize(("kind", "slope"), [("gaussian", 0), ("pink", -1)])
def test_noise_is_standard_and_has_its_colour(kind, slope):
    draws = noise_of(relive.DDPG(action_noise=kind))
    assert draws.std() == pytest.approx(1, abs=0.05)
    frequencies, power = np.fft.rfftfreq(len(draws)), (np.abs(np.fft.rfft(draws, axis=0)) ** 2).mean(1)
    band = (frequencies > 0.002) & (frequencies < 0.2)
    assert np.polyfit(np.log(frequencies[band]), np.log(power[band]), 1)[0] == pytest.approx(slope, abs=0.12)


def test_ornstein_uhlenbeck_noise_fades_by_theta():
    draws = noise_of(relive.DDPG(action_noise="ou", ou_theta=0.25))
    assert [(draws[lag:] * draws[: len(draws) - lag]).mean() for lag in (0, 1, 2)] == pytest.approx(
        [1, 0.75, 0.5625], abs=0.03
    )


def test_random_actions_come_in_their_scheduled_share_and_noise_has_its_size():
    epsilons = Schedule([(0, 0.8), (1000, 0.2)])
    explorer = ActionNoiseExplorer(
        epsilons, 0, [1.0], action_spec_of(spaces.Box(-1, 1)), 4000, 0, lambda: 0.0, (0.0,), 0.1
    )
    outputs = {"center": np.full((4000, 1), np.arctanh(0.5)), "spread": np.zeros((4000, 1))}
    outputs["action"] = np.tanh(outputs["center"])
    choices = explorer.choose(list(range(4000)), Counters(steps=500), lambda: outputs, None)
    random, noisy = ([action for _, action, explored in choices if explored == kind] for kind in (True, False))
    assert len(random) / 4000 == pytest.approx(0.5, abs=0.03)
    assert (np.mean(random), np.std(random)) == pytest.approx((0, 3**-0.5), abs=0.04)
    assert (np.mean(noisy), np.std(noisy)) == pytest.approx((0.5, 0.1), abs=0.01)


class Aim(gym.Env):
    """Pays 1 less the squared miss of a target, and then ends or is cut off."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Box(0, 10, (1,))

    def __init__(self, terminates):
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.seen, {}

    def step(self, action):
        miss = (action[0] - 5 - 3 * self.seen[0]) / 3
        return self.seen, 1 - miss**2, self.terminates, True, {}


@pytest.mark.parametrize("terminates", [True, False])
@pytest.mark.parametrize("agent", ["ddpg", "td3", "sac"])
def test_each_agent_finds_the_best_action_and_bootstraps_past_a_time_limit(agent, terminates):
    settings = dict(steps=1500, hidden=(32, 32), batch_size=32, gamma=0.5, learning_rate=5e-3, tau=0.05)
    settings |= {
        "td3": dict(target_noise_sigma=0.05),
        "sac": dict(entropy_in_targets=False, temperature_start=0.05),
    }.get(agent, {})
    policy = train("run", Aim, agent, env_kwargs={"terminates": terminates}, validation=False, **settings).policy
    assert [policy.act([x])[0] for x in (-0.8, 0, 0.8)] == pytest.approx([2.6, 5, 7.4], abs=0.6)
    assert read_rows("run/progress.csv")[-1]["value"] == pytest.approx(1 if terminates else 2, abs=0.2)


def test_a_new_unit_of_reward_leaves_values_and_temperature_as_they_were():
    training = relive.Training(Drift, env_kwargs={"continuous": True}, steps=50, hidden=8, report=False)
    list(training)
    compiled = training._loop.compiled

    def diagnostics():
        values = compiled.engine.probe(lambda seen: {"value": compiled.agent.value(seen)}, compiled.examples(4))[
            "value"
        ]
        return [*values, training._loop.actor.explorer.level(Counters()).temperature]

    before, unit = diagnostics(), compiled.agent.scale.current_unit()
    compiled.agent.scale.observe(np.float32([1000]), np.uint8([0]))
    compiled.agent.prepare()
    assert compiled.agent.scale.current_unit() > 10 * unit
    assert diagnostics() == pytest.approx(before, rel=1e-4)
