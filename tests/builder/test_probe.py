"""Random play before a run, on tasks that are known to need a memory, a search or a narrow range, or not."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from run_tools import differences
from small_runs import Run, refusal, small

import relive
from relive.builder.probe.random_play import RandomPlay
from relive.builder.probe.verdicts import Probe
from relive.envs.vector import SyncEnvBatch


class Cue(gym.Env):
    """The first observation names the action that pays on every step. With `stays`, so do the others."""

    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)

    def __init__(self, stays=False):
        self.stays = stays

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.time += 1
        return self.cue if self.stays else 2, float(action == self.cue), self.time == 10, False, {}


def without_velocity():
    return gym.wrappers.TransformObservation(
        gym.make("Pendulum-v1"), lambda seen: seen[:2], gym.spaces.Box(-1, 1, (2,))
    )


def verdict(env, name="memory"):
    return Probe(RandomPlay(SyncEnvBatch([env], is_ours=True), 0, 4000))(name, relive.SAC())


@pytest.mark.parametrize("name", ["CartPole-v1", "Acrobot-v1", "Pendulum-v1", "FrozenLake-v1"])
def test_a_markov_task_needs_none(name):
    assert not verdict(gym.make(name))[0]


def test_a_hidden_velocity_needs_one():
    assert verdict(without_velocity())[0]


def test_the_share_that_a_cue_explains_is_that_of_the_steps_that_hide_it():
    is_needed, evidence = verdict(Cue())
    assert is_needed and int(evidence.split("further ")[1].split("%")[0]) == pytest.approx(90, abs=5)


def test_observations_too_large_to_test_are_said_to_be():
    env = gym.wrappers.TransformObservation(Cue(), lambda _: np.zeros(200), gym.spaces.Box(0, 1, (200,)))
    is_needed, evidence = verdict(env)
    assert not is_needed and "state memory=traces" in evidence


@pytest.mark.parametrize(("stays", "wanted"), [(True, "none"), (False, "traces")])
def test_the_run_is_that_of_its_choice_and_resumes_by_the_same_call(stays, wanted):
    given = small(env_kwargs=dict(stays=stays), progress=False)
    relive.train(Cue, out="stated", memory=wanted, **given)
    relive.train(Cue, out="auto", memory="auto", **given)
    assert differences("stated", "auto", ["episodes.csv", "last.safetensors"]) == []
    assert relive.train(Cue, out="auto", memory="auto", resume=True, **given | dict(steps=80)).steps == 80
    assert json.loads(Path("auto/choices.json").read_text())["settings"]["memory"] == wanted


def test_the_evidence_is_a_notice():
    assert "The policy gets a memory" in Run(Cue, memory="auto").notices


def test_it_needs_an_environment():
    with pytest.raises(relive.ReliveError, match="needs an environment to play in"):
        relive.Online(Cue.observation_space, Cue.action_space, memory="auto")
    assert "dyna cannot apply" in refusal(Cue, memory="auto", dyna=True)


@pytest.mark.parametrize(("memory", "stays"), [("none", False), ("traces", True)])
def test_after_a_warm_start_auto_is_the_memory_that_the_weights_are_for(memory, stays):
    Run(Cue, memory=memory, weight_by_variance=True, out="source")
    run = Run(Cue, env_kwargs={"stays": stays}, memory="auto", warm_start="source")
    assert run.training._loop.compiled.settings.memory == memory


def test_many_environments_give_the_regression_no_more_steps():
    play = RandomPlay(SyncEnvBatch([Cue() for _ in range(32)], is_ours=True), 0, 200)
    assert [len(steps.reward) for steps in play.transitions(play.env_batch.spaces.actions, False)] == [50, 200]


def chosen(env, **settings):
    """The agent's settings in a run that is long enough for random play."""
    return relive.Training(env, **dict(steps=20_000, executor="eager") | settings)._loop.compiled.settings


def test_by_default_only_a_long_enough_run_that_states_no_memory_is_tested():
    assert chosen(Cue).memory == "traces"
    for settings in (dict(memory="none"), dict(adapt=False), dict(steps=19_000), dict(agent="rainbow")):
        assert chosen(Cue, **settings).memory == "none"


class Lock(gym.Env):
    """Only 30 steps to the right pay. Each costs `toll`, and every step `rent`."""

    observation_space, action_space = gym.spaces.Discrete(31), gym.spaces.Discrete(2)

    def __init__(self, toll=0.0, rent=0.0):
        self.toll, self.rent = toll, rent

    def reset(self, *, seed=None, options=None):
        self.place = self.time = 0
        return 0, {}

    def step(self, action):
        self.place, self.time = (self.place + 1) * int(action), self.time + 1
        return self.place, (self.place == 30) - self.toll * action - self.rent, self.time == 30, False, {}


@pytest.mark.parametrize(
    ("costs", "bonus", "unit"), [({}, 0.3, 0), (dict(toll=0.001), 1, 0.3), (dict(toll=1, rent=1), 0.3, 0)]
)
def test_a_search_outweighs_the_costs_only_where_idling_is_free(costs, bonus, unit):
    agent = chosen(Lock, env_kwargs=costs)
    assert (agent.novelty_bonus, agent.least_reward_unit) == pytest.approx((bonus, unit))


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_there_is_no_search_where_random_play_tells_actions_apart(name):
    assert not verdict(gym.make(name), "novelty_bonus").value


class Dose(gym.Env):
    """Each element should be at its `best`. With a `fee` for each order, stock lasts, and few large orders do best."""

    observation_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, best=(10,), fee=0, log=None):
        self.best, self.fee, self.log = np.array(best), fee, log
        self.action_space = gym.spaces.Box(0, 1000, (len(best),))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.stock = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        if self.log:
            with open(self.log, "a") as file:
                print(action[0], file=file)
        cost = np.abs(action - self.best).sum()
        if self.fee:
            self.stock += action[0]
            sold = min(self.stock, self.best[0])
            self.stock -= sold
            cost = self.fee * (action[0] > 0) + action[0] - 5 * sold
        return np.zeros(1, np.float32), -float(cost), False, self.time == 60, {}


@pytest.mark.parametrize(
    ("task", "wanted"),
    [
        # Uniform actions do best up to about 14, and 1/64 of the bounds is the nearest trial: 3 × 15.6.
        (dict(best=(10,)), [(0,), (46.9,)]),
        (dict(best=(990,)), [(953.1,), (1000,)]),
        (dict(best=(10, 10, 10, 10, 10, 500)), None),
        (dict(best=(10,), fee=20), [(0,), (375,)]),
        (dict(best=(500,)), None),
        (dict(best=(0,)), None),  # as for a body that falls unless it stands still
    ],
)
def test_the_range_is_a_corner_only_where_that_holds_the_best_action(task, wanted):
    found = verdict(Dose(**task), "action_range").value
    if len(task["best"]) > 1:
        assert found is None or found[1][-1] == 1000
    else:
        assert found == wanted


@pytest.mark.parametrize("actors", [0, 1])
def test_training_the_policy_and_a_warm_start_keep_to_a_stated_range(actors):
    log = str(Path("actions.txt").resolve())
    run = Run(Dose, env_kwargs=dict(log=log), action_low=[5], action_high=[20], actors=actors, executor="auto")
    taken = np.loadtxt(log)
    assert 5 <= taken.min() < 10 < 15 < taken.max() <= 20
    assert 5 < relive.load(run.result.run).act([0])[0] < 20
    Path("alone.safetensors").write_bytes((run.result.run / "policy.safetensors").read_bytes())
    for source in (run.result.run, "alone.safetensors"):
        assert chosen(Dose, warm_start=source, hidden=(8,)).action_high == (20,)


def test_online_starts_from_a_narrow_policy_and_resumes():
    source, env = Run(Dose, action_high=[20]).result.run, Dose()
    for _ in range(2):
        with relive.Online(env.observation_space, env.action_space, warm_start=source, out="live", resume=True) as live:
            assert 0 <= live.act([0])[0][0] <= 20


@pytest.mark.parametrize(
    ("settings", "words"),
    [(dict(action_high=[2000]), "within the bounds"), (dict(action_low=[1, 2]), "need 1 numbers each")],
)
def test_a_range_that_does_not_fit_is_refused(settings, words):
    assert words in refusal(Dose, **settings)


def test_a_policy_that_presses_on_its_range_is_told_of():
    given = dict(steps=900, action_high=[20], learning_rate=0.02, temperature_start=1e-4, gamma=0, executor="auto")
    assert "a wider range may do better" in Run(Dose, env_kwargs=dict(best=[500]), **given).notices
    assert "a wider range" not in Run(Dose, env_kwargs=dict(best=[500]), **given | dict(action_high=[1000])).notices


def test_sac_keeps_two_critics_and_its_entropy_where_it_can_fail_or_nothing_else_explores():
    def noisy():
        rng = np.random.default_rng(0)
        return gym.wrappers.TransformReward(Dose(best=[500]), lambda reward: reward + 300 * rng.normal())

    def falls():
        return gym.wrappers.TransformAction(
            gym.make("CartPole-v1"), lambda push: int(push[0] > 0), gym.spaces.Box(-1, 1)
        )

    found = [
        (agent.critics, agent.target_entropy_per_element)
        for agent in map(chosen, (noisy, falls, "MountainCarContinuous-v0"))
    ]
    assert found == [(1, -3.5), (2, -0.5), (2, -0.5)]


def test_dqn_is_regularised_only_where_random_play_shows_noise():
    assert [chosen(env).adaptive_regularization for env in ("CartPole-v1", "Blackjack-v1")] == [False, True]
