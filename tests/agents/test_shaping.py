"""A heuristic shapes what is learned from, and nothing that is reported."""

import numpy as np
import pytest
from helpers import command
from small_runs import Run, refusal
from toy_envs import Constant, Counter, Tabular, value_iteration

import relive

# The near reward is the smaller, and the heuristic points at it.
LINE = [
    [[(1, None, 1)] if state == 0 else [(1, state - 1, 0)], [(1, None, 4)] if state == 4 else [(1, state + 1, 0)]]
    for state in range(5)
]
MISLEADING = [8.0, 6.0, 4.0, 2.0, -3.0]
TABLE = dict(agent="tabular", hidden=..., batch_size=..., warmup_steps=...)


def squared_count(observation):
    return observation[2] ** 2


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_an_n_step_return_is_the_sum_of_its_shaped_steps(ending):
    plan = dict(heuristic=squared_count, heuristic_weight=2, n_step=3, gamma=0.5, cut_n_step=False, batch_size=100)
    run = Run(lambda: Counter(5, ending), **plan, warmup_steps=58)

    def shaped(count):  # of the step that leads there
        potential = 0 if (count, ending) == (5, "terminated") else 2 * count**2
        return count + 0.5 * potential - 2 * (count - 1) ** 2

    batch = run.training._loop.learner.sampler.sample()
    starts = batch.observation["observation"][:, 2].astype(int)
    expected = [
        sum(0.5**i * shaped(count) for i, count in enumerate(range(start + 1, min(start + 3, 5) + 1)))
        for start in starts
    ]
    np.testing.assert_allclose(batch.reward, expected)
    assert set(starts) == set(range(5))
    assert set(run.returns) == {15}


@pytest.mark.parametrize(
    "settings",
    [
        TABLE | dict(heuristic=MISLEADING, n_step=3),
        dict(heuristic=dict(enumerate(MISLEADING))),
        dict(heuristic=MISLEADING.__getitem__, agent="lookahead", model_hidden=(32,), model_learning_rate=0.02),
    ],
)
def test_a_misleading_heuristic_leaves_the_true_values_under_a_time_limit(settings):
    plan = dict(steps=2400, hidden=(32,), batch_size=32, learning_rate=0.02, gamma=0.8, epsilon=1, executor="auto")
    plan |= {"learning_rate": 0.5} if settings.get("agent") == "tabular" else {}
    policy = Run(lambda: Tabular(LINE, starts=range(5), limit=4), **plan | settings).result.policy
    np.testing.assert_allclose([policy.values(state) for state in range(5)], value_iteration(LINE, 0.8), atol=0.15)


def test_values_of_a_box_are_reported_whole_with_no_code():
    plan = dict(steps=900, gamma=0.5, learning_rate=0.02, executor="auto", heuristic=lambda observation: 7.0)
    run = Run(lambda: Constant(4, "truncated"), **plan)
    assert relive.load(run.result.run).values(np.ones(3)) == pytest.approx([2, 2], abs=0.1)
    assert list(run.metric("progress", "value").values())[-1] == pytest.approx(2, abs=0.1)


def test_a_table_comes_from_a_file_or_the_command_line_and_a_list_is_kept_with_the_run():
    np.save("near.npy", np.array([[0, 0.5, 1]]))
    words = ["train", "relive/GridWorld-v0", "--set=env_kwargs.map=S.G", "--agent=tabular", "--steps=1"]
    for out, table in (("a", "near.npy"), ("b", "[0, 0.5, 1]")):
        assert command(*words, f"--set=heuristic={table}", "--out", out).status == 0
        assert command("resume", out, "--steps=2").status == 0
        assert relive.load(out).values(1).max() == pytest.approx(0.5, abs=0.3)


def test_a_faulty_heuristic_is_refused_with_the_cause():
    def line():
        return Tabular(LINE)

    assert "has shape [2], but the observation has [5] values" in refusal(line, heuristic=[1, 2])
    assert "not finite at [3]" in refusal(line, heuristic=[0, 0, 0, np.inf, 0])
    assert "no entry for the observation 0" in refusal(line, heuristic={1: 0})
    assert "gave None for the observation 0" in refusal(line, heuristic=lambda observation: None)
    assert "must take one argument" in refusal(line, heuristic=lambda observation, more: 0)
    assert "needs a discrete observation" in refusal(Counter, heuristic=[1, 2])
    assert "it is not there" in refusal(line, heuristic="gone.npy")
    assert "heuristic_weight cannot apply" in refusal(line, heuristic_weight=2)


def test_clipping_touches_the_rewards_and_not_their_shaping():
    plan = dict(heuristic=[0, 20, 40, 0, 0], reward_clip=1, clamp_targets=True, gamma=0.5, epsilon=1, steps=300)
    limits = Run(lambda: Tabular(LINE, starts=range(5), limit=4), **plan).training._loop.compiled.agent.agent.limits
    assert limits.rewards.tolist() == [0 + 0.5 * 0 - 40, 0 + 0.5 * 40 - 0]


def test_a_warm_start_under_another_heuristic_says_that_values_shift():
    first = Run(lambda: Tabular(LINE), heuristic=[0] * 5).result.run
    for heuristic, count in (([0] * 5, 0), ([5] * 5, 1)):
        notices = Run(lambda: Tabular(LINE), heuristic=heuristic, warm_start=first).of_kind("notice")
        assert sum("another one shifts them" in notice.message for notice in notices) == count
