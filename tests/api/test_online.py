"""relive.Online, as a program that owns its loop uses it."""

import gc
import json
import shutil
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import command, read_rows
from online_tools import SEEN, online
from run_tools import Drift, differences, train
from switches import Scene

import relive


class Program:
    """Several users, whose rewards come late or never. It outlives any one agent."""

    def __init__(self, make_env, users=("a", 7, ("host", 80))):
        self.envs, self.rng, self.post, self.now = {user: make_env() for user in users}, np.random.default_rng(0), [], 0
        self.latest = {user: env.reset(seed=i) for i, (user, env) in enumerate(self.envs.items())}

    def run(self, agent, rounds):
        for self.now in range(self.now + 1, self.now + 1 + rounds):  # noqa: B020
            for user, env in self.envs.items():
                observation, info = self.latest[user]
                action, ticket = agent.act(observation, user, mask=info.get("action_mask"))
                assert env.action_space.contains(action)
                observation, reward, terminated, truncated, info = env.step(action)
                if self.rng.random() > 0.1:
                    self.post.append((self.now + self.rng.integers(6), json.dumps(ticket), reward))
                if terminated or truncated:
                    agent.end(observation, user, terminated=terminated, truncated=truncated)
                self.latest[user] = env.reset() if terminated or truncated else (observation, info)
            due, self.post = ([one for one in self.post if (one[0] <= self.now) == side] for side in (True, False))
            for _, ticket, reward in due:
                assert agent.reward(json.loads(ticket), reward)


CASES = {
    "dqn": (Drift, {}),
    "rainbow": (Drift, dict(agent="rainbow", history=2, history_actions=True)),
    "boltzmann, masks": (lambda: Scene(masked=True), dict(exploration="boltzmann", action_masks=True)),
    "sac": (lambda: Drift(continuous=True), dict(history=2, history_actions=True, action_noise="pink")),
    "td3, images": (lambda: Scene("dict+image", continuous=True), dict(agent="td3", updates_per_step=0.1)),
}


@pytest.mark.parametrize(("make_env", "settings"), CASES.values(), ids=CASES)
def test_a_run_resumes_exactly_with_its_waiting_steps(make_env, settings):
    settings = settings | dict(max_wait_steps=30)
    with online(make_env(), "unbroken", **settings) as whole:
        Program(make_env).run(whole, 70)
    program = Program(make_env)
    with online(make_env(), "broken", resume=True, **settings) as first:
        program.run(first, 41)
    assert first.counts["waiting_steps"] > 5
    with online(make_env(), "broken", resume=True, **settings) as second:
        assert second.counts == first.counts
        program.run(second, 29)
    assert differences("unbroken", "broken", ["last.safetensors", "episodes.csv"]) == []
    assert second.counts == whole.counts
    assert min(whole.counts["updates"], whole.counts["dropped_steps"]) > 5


def test_it_learns_a_value_from_late_rewards_and_goes_on_past_its_steps():
    """Reward 1 at each step and a time limit after 4, so the value is 1 / (1 - 0.8)."""
    agent, tickets = online(gamma=0.8, steps=900, updates_per_step=1, tau=0.1, learning_rate=1e-2), []
    for step in range(1, 1001):
        tickets.append(agent.act(SEEN)[1])
        if step % 4 == 0:
            agent.end(SEEN)
        while step % 20 == 0 and tickets:
            agent.reward(tickets.pop(), 1)
    assert agent.policy.values(SEEN).max() == pytest.approx(5, abs=0.1)
    assert agent.counts == dict(
        actions=1000, steps=1000, episodes=250, updates=960, users=0, waiting_steps=0, dropped_steps=0, late_rewards=0
    )
    agent.close()
    assert {(row["return"], row["length"]) for row in read_rows("run/episodes.csv")} == {(4, 4)}
    assert read_rows("run/progress.csv")[-1]["actions"] == 1000
    assert (
        online(gamma=0.8, steps=900, updates_per_step=1, tau=0.1, learning_rate=1e-2, resume=True).counts
        == agent.counts
    )


def test_act_never_learns_and_learning_can_be_left_to_a_call():
    agent = online(auto_learn=False, warmup_steps=10)
    for _ in range(51):
        agent.reward(agent.act(SEEN)[1], 1)
    before = agent.policy
    assert (agent.counts["steps"], agent.counts["updates"]) == (50, 0)
    assert [agent.learn(3), agent.learn(), agent.learn()] == [3, 17, 0]
    assert not np.array_equal(agent.policy.values(SEEN), before.values(SEEN))

    eager = online(out="other", warmup_steps=0, updates_per_step=1)
    eager.reward(eager.act(SEEN)[1], 1)
    eager.act(SEEN)  # which completes that step
    assert (eager.counts["steps"], eager.counts["updates"]) == (1, 0)


def test_a_batch_acts_as_the_policy_does_for_each_users_own_history():
    agent, rng = online(history=3, history_actions=True), np.random.default_rng(0)
    seen = rng.normal(0, 3, (4, 70, 3)).astype(np.float32)  # two whole batches, and some alone
    rounds = [agent.act_many(dict(enumerate(now[: 70 - 2 * i])), explore=False) for i, now in enumerate(seen)]
    policy = agent.policy
    for user in range(64):
        policy.reset()
        assert [answers[user][0] for answers in rounds] == [policy.act(one) for one in seen[:, user]]
    assert len({action for answers in rounds for action, _ in answers.values()}) > 1


def test_a_given_epsilon_is_the_chance_of_a_random_legal_action():
    agent, mask = online(action_masks=True), [True, False, True]
    best = agent.act(SEEN, mask=mask, explore=False)[0]
    users = range(2000)
    answers = agent.act_many(dict.fromkeys(users, SEEN), masks=dict.fromkeys(users, mask), epsilon=0.4)
    actions = [action for action, _ in answers.values()]
    assert set(actions) == {0, 2}
    assert actions.count(best) / 2000 == pytest.approx(0.8, abs=0.03)


def test_threads_lose_no_step():
    agent, failures = online(updates_per_step=0.25), []

    def serve(user):
        try:
            for step in range(150):
                agent.reward(agent.act(np.full(3, user, np.float32), user)[1], user)
                if step % 50 == 49:
                    agent.end(np.full(3, user, np.float32), user)
                    agent.policy.act(SEEN)
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=serve, args=(user,)) for user in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not failures
    assert (agent.counts["steps"], agent.counts["updates"]) == (600, 140)
    batch = agent._run.loop.learner.sampler.sample()
    assert (batch.observation["observation"] == batch.next_observation["observation"]).all()
    agent.close()
    assert sorted(row["return"] for row in read_rows("run/episodes.csv")) == sorted([0, 50, 100, 150] * 3)


def test_bad_calls_are_refused_and_change_nothing():
    agent = online()
    ticket = agent.act(SEEN, "a")[1]
    before = agent.counts
    for call, words in [
        (lambda: agent.act([0, np.nan, 0], "a"), "user 'a'.*NaN"),
        (lambda: agent.act_many({"b": SEEN, "c": [1, 2]}), "user 'c'.*shape"),
        (lambda: agent.act_many([SEEN]), "a dict from each user"),
        (lambda: agent.act(SEEN, user=1.5), "string, a whole number"),
        (lambda: agent.act(SEEN, epsilon=2), "from 0 to 1"),
        (lambda: agent.act(SEEN, mask=[1, 1, 0]), "action_masks=True"),
        (lambda: agent.reward(ticket, float("inf")), "finite"),
        (lambda: agent.reward(ticket, None), "one number"),
        (lambda: agent.reward(1.0, ticket), "not a ticket"),
        (lambda: agent.reward(("b", 0), 1), "unknown"),
        (lambda: agent.end(SEEN, "nobody"), "no episode to end"),
        (lambda: agent.learn(-1), "at least 0"),
    ]:
        with pytest.raises(relive.ReliveError, match=words):
            call()
        assert agent.counts == before
    assert agent.reward(ticket, 0)
    with pytest.raises(relive.ReliveError, match="already had its reward"):
        agent.reward(ticket, 0)
    agent.end(user="a", truncated=True)
    assert agent.counts["dropped_steps"] == 1
    agent.close()
    with pytest.raises(relive.ReliveError, match=r"is closed.*resume=True"):
        agent.act(SEEN)


@pytest.mark.parametrize(
    "setting", [dict(envs=2), dict(stop_at=3), dict(validation_episodes=2), dict(max_wait_steps=0)]
)
def test_settings_that_cannot_apply_are_refused_before_a_folder_is_made(setting):
    with pytest.raises(relive.ReliveError, match=next(iter(setting))):
        online(**setting)
    assert not Path("run").exists()


def test_many_dropped_steps_bring_a_notice(capsys):
    agent = online(max_wait_steps=1)
    for _ in range(1100):
        agent.act(SEEN)
    agent.learn()
    assert "are being dropped" in capsys.readouterr().err


def test_an_agent_that_is_never_closed_saves_and_its_run_serves_the_commands():
    agent = online(gym.make("CartPole-v1"))
    Program(lambda: gym.make("CartPole-v1"), users=[0]).run(agent, 60)
    steps = agent.counts["steps"]
    del agent
    gc.collect()
    assert relive.load("run").step == steps
    assert command("eval", "run", "CartPole-v1", "--episodes", 2).status == command("report", "run").status == 0
    assert "Name one after the run" in command("eval", "run").err
    assert "relive.Online(" in command("resume", "run").err


def test_a_crash_loses_only_what_came_after_the_last_checkpoint():
    agent, program = online(checkpoint_every_steps=50, max_wait_steps=30), Program(Drift)
    program.run(agent, 50)
    shutil.copytree("run", "crashed")
    steps = online(out="crashed", resume=True, checkpoint_every_steps=50).counts["steps"]
    assert agent.counts["steps"] - 50 < steps <= agent.counts["steps"]


def test_a_trained_run_is_a_warm_start_but_cannot_be_resumed_live():
    trained = train("trained", hidden=(8,), steps=120).policy
    with pytest.raises(relive.ReliveError, match="warm_start"):
        relive.Online(Drift().observation_space, Drift().action_space, out="trained", resume=True)
    np.testing.assert_allclose(online(warm_start="trained").policy.values(SEEN), trained.values(SEEN), rtol=1e-5)


def test_a_resume_with_other_bounds_is_refused_and_a_user_may_come_as_a_list():
    env = Drift(continuous=True)
    with online(env) as agent:
        assert agent.act(SEEN, ["host", 80])[1] == (("host", 80), 0)
    env.action_space = gym.spaces.Box(-100, 100, (1,))
    with pytest.raises(relive.ReliveError, match="same bounds"):
        online(env, resume=True)
