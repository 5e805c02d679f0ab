"""Memory in training: what the learner reads back from the replay buffer, and what `Online` keeps for each user."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from diaries import Diary, naive_traces, step_through, watch_updates
from online_tools import online
from small_runs import Run

from relive.core.observation_spec import ROWS
from relive.core.types import FIRST
from relive.engine.pytree import map_leaves

# The buffer wraps several times, and episodes are longer than a sequence and than a stream's share of it.
WRAPPING = dict(steps=240, envs=3, replay_capacity=50, batch_size=24, updates_per_step=0.2, gamma=0.5, cut_n_step=False)
RECURRENT = dict(memory="recurrent", recurrent_size=6, sequence_steps=6)
STILL = dict(learning_rate=1e-12, normalize_observations=False)  # so that no stored state goes stale


def check_return(diary, batch, row, next_observation):
    """Returns how many steps a row's transition takes, having checked it against its episode."""
    episode, time = diary.find(batch.observation["observation"][row])
    same, end = diary.find(next_observation)
    assert same is episode and end > time and batch.action[row] == episode.actions[time]
    assert batch.reward[row] == pytest.approx(np.polyval(episode.rewards[time:end][::-1], 0.5), abs=1e-5)
    is_final = episode.end == "terminated" and end == len(episode.actions)
    assert batch.discount[row] == (0 if is_final else 0.5 ** (end - time))
    return end - time


@pytest.mark.parametrize("executor", ["eager", "auto"])
def test_traces_from_the_replay_equal_summaries_of_the_whole_episode(executor, monkeypatch):
    diary, batches = Diary(limit=25, ending_chance=0.07), []
    watch_updates(monkeypatch, after=lambda agent, batch: batches.append((agent, batch)))
    run = Run(diary.env, "dqn", memory="traces", n_step=3, executor=executor, **WRAPPING)
    assert run.buffer.oldest > 150
    times = set()
    for agent, batch in batches:
        for side in (batch.observation, batch.next_observation):
            places = list(map(diary.find, side["observation"]))
            agent.inputs(map_leaves(torch.from_numpy, side))
            np.testing.assert_allclose(agent.inputs.traces.state, [naive_traces(*one) for one in places], atol=1e-5)
            times |= {time for _, time in places}
    assert times == set(range(26))


@pytest.mark.parametrize("prioritized", [False, True])
def test_a_batch_of_sequences_gives_the_values_of_acting_from_each_episodes_start(prioritized, monkeypatch):
    diary, batches = Diary(limit=25, ending_chance=0.07), []
    watch_updates(monkeypatch, after=lambda agent, batch: batches.append((agent, batch)))
    settings = WRAPPING | RECURRENT | STILL | dict(normalize_rewards=False, prioritized=prioritized)
    run = Run(diary.env, "dqn", n_step=3, **settings)
    assert run.buffer.oldest > 150
    agent = batches[0][0]
    episodes = {episode for episode, _ in diary.steps}
    acted = {one: step_through(agent, one, lambda inputs: agent.act(inputs)["values"][0]) for one in episodes}
    lengths = set()
    for _, batch in batches:
        rows, seen = np.flatnonzero(batch.weight), batch.observation["observation"]
        ends = seen[batch.next_observation[ROWS]]
        lengths |= {check_return(diary, batch, row, ends[row]) for row in rows}
        for side, observations in ((batch.observation, seen), (batch.next_observation, ends)):
            wanted = [acted[episode][time] for episode, time in map(diary.find, observations[rows])]
            found = agent.act(map_leaves(torch.from_numpy, side))["values"][rows]
            torch.testing.assert_close(found, torch.stack(wanted), atol=1e-5, rtol=1e-4)
    assert lengths == {1, 2, 3}


@pytest.mark.parametrize("settings", [dict(memory="traces"), RECURRENT], ids=["traces", "recurrent"])
def test_interleaved_users_are_remembered_as_each_would_be_alone(settings):
    def serve(out, turns):
        """Returns each observation's stored memory and action. A user's episodes have six steps."""
        given = dict(auto_learn=False, executor="eager", normalize_observations=False) | settings
        with online(Diary().env(), out, **given) as agent:
            clocks = dict.fromkeys(range(3), 0)
            for users in turns:
                seen = {user: np.float32([user + 1, np.sin(clocks[user])]) for user in users}
                for user, (_, ticket) in agent.act_many(seen, explore=False).items():
                    agent.reward(ticket, 0)
                    clocks[user] += 1
                    if clocks[user] % 6 == 0:
                        agent.end(np.float32([user + 1, np.cos(clocks[user])]), user, truncated=True)
            buffer = agent._run.loop.learner.buffer
            rows = buffer.read(buffer.oldest, buffer.end)
        columns = np.column_stack([rows["extras/memory"], rows["action"]])
        pairs = zip(rows["observation/observation"].tolist(), columns, rows["flags"] & FIRST, strict=True)
        return {tuple(seen): stored for seen, stored, is_first in pairs if not is_first}

    together = serve("together", [[0], [1, 0], [2, 1], [0, 2, 1], [2]] * 4)
    alone = serve("alone", [[user] for user in range(3) for _ in range(12)])
    assert together.keys() == alone.keys() and len(alone) == 36
    for seen, stored in alone.items():
        assert stored[:6].any()
        np.testing.assert_allclose(together[seen], stored, atol=1e-5)


@pytest.mark.parametrize("how", [{}, dict(epsilon=0.5)], ids=str)
def test_each_users_traces_follow_the_actions_that_it_was_given_though_they_were_random(how):
    diary, rng = Diary(), np.random.default_rng(0)
    envs = [diary.env() for _ in range(3)]
    seen = [env.reset(seed=user)[0] for user, env in enumerate(envs)]
    with online(envs[0], memory="traces", executor="eager") as agent:
        for user in rng.integers(3, size=80).tolist():
            action, ticket = agent.act(seen[user], user, **how)
            seen[user], reward, terminated, truncated, _ = envs[user].step(action)
            agent.reward(ticket, reward)
            if terminated or truncated:
                agent.end(seen[user], user, terminated=terminated)
                seen[user], _ = envs[user].reset()
        buffer = agent._run.loop.learner.buffer
        rows = buffer.read(buffer.oldest, buffer.end)
    later = rows["flags"] & FIRST == 0
    wanted = [
        naive_traces(episode, time - 1) for episode, time in map(diary.find, rows["observation/observation"][later])
    ]
    assert len(wanted) > 70
    np.testing.assert_allclose(rows["extras/memory"][later, :-2], wanted, atol=1e-5)


@pytest.mark.parametrize("settings", [dict(memory="traces"), RECURRENT], ids=["traces", "recurrent"])
def test_a_policy_remembers_what_it_acted_on_until_it_is_reset(settings):
    policy = Run(Diary().env, "dqn", batch_size=12, **settings).result.policy
    seen = np.float32([0.5, -0.5])
    first = policy.values(seen)
    assert (policy.values(seen) == first).all()
    policy.act(-seen)
    assert (policy.values(seen) != first).all()
    policy.reset()
    assert (policy.values(seen) == first).all()


class Cue(gym.Env):
    """Shows a cue, then nothing, and at the fourth step pays 1 for the action that the cue named."""

    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([0, self.time == 3]), float(self.time == 4 and action == self.cue), self.time == 4, False, {}


@pytest.mark.parametrize(
    ("settings", "remembers"),
    [(dict(memory="none"), False), (dict(memory="traces"), True), (RECURRENT, True)],
    ids=["none", "traces", "recurrent"],
)
def test_only_a_memory_recalls_a_cue(settings, remembers):
    given = dict(steps=600, warmup_steps=200, hidden=(32,), batch_size=36, learning_rate=3e-3, updates_per_step=0.5)
    policy, env = Run(Cue, "dqn", envs=4, gamma=0.9, **given | settings).result.policy, Cue()
    paid = {}
    for seed in range(8):
        policy.reset()
        observation, _ = env.reset(seed=seed)
        for _ in range(4):
            observation, paid[env.cue], *_ = env.step(policy.act(observation))
    assert sorted(paid.values()) == ([1, 1] if remembers else [0, 1])
