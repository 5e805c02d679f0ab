"""When updates, target syncs and the run's end fall."""

import math
from fractions import Fraction

import pytest
import torch
from gymnasium.vector import SyncVectorEnv
from small_runs import Run, small
from toy_envs import Counter, Maker

import relive
from relive.core.schedules import Counters, Schedule


def updates_by_step(env=Counter, **settings):
    return Run(env, log_every_steps=1, **settings).metric("progress", "updates")


def test_three_tenths_of_an_update_a_step_is_exact():
    assert Run(Counter, steps=1000, warmup_steps=0, updates_per_step=0.3, executor="auto").result.updates == 300


@pytest.mark.parametrize("envs", [1, 3, 16])
@pytest.mark.parametrize("ratio", ["3/10", "1/3", "5/2"])
def test_updates_are_spread_evenly_after_the_warm_up(ratio, envs):
    wanted = {step: math.floor(max(0, step - 20) * Fraction(ratio)) for step in range(1, 51)}
    assert updates_by_step(updates_per_step=ratio, envs=envs, steps=50) == wanted


@pytest.mark.parametrize("envs", [1, 3])
def test_bursts_by_steps_keep_the_ratio(envs):
    found = updates_by_step(updates_per_step=0.3, update_every_steps=8, envs=envs)
    bursts = {28: 2, 36: 4, 44: 7, 52: 9, 60: 12}
    assert found == {step: max([0, *(count for at, count in bursts.items() if at <= step)]) for step in range(1, 61)}


def test_bursts_by_episodes_wait_for_whole_episodes():
    found = updates_by_step(Counter(7), update_every_episodes=2)
    bursts = {28: 4, 42: 11, 56: 18}
    assert found == {step: max([0, *(count for at, count in bursts.items() if at <= step)]) for step in range(1, 61)}


@pytest.mark.parametrize("replay_ratio", [{}, {"update_every_steps": 7}, {"update_every_episodes": 2}], ids=str)
def test_how_often_a_run_logs_does_not_change_what_it_learns(replay_ratio):
    often, seldom = (
        Run("CartPole-v1", steps=150, envs=3, updates_per_step=0.3, log_every_steps=period, **replay_ratio).result
        for period in (1, 1000)
    )
    assert often.updates == seldom.updates > 0
    assert often.policy.values([0, 0.1, 0, 0]).tolist() == seldom.policy.values([0, 0.1, 0, 0]).tolist()


def syncs(env=Counter, **settings):
    """The step and number of each update whose target network differed from that of the one before."""
    found, before = [], None

    def spy(network, batch, values):
        nonlocal before
        if training is not None and training._loop.counters.steps:
            counters, agent = training._loop.counters, training._loop.compiled.agent
            target, online = (
                torch.nn.utils.parameters_to_vector(net.parameters()) for net in (agent.target, agent.online)
            )
            if before is not None and not torch.equal(before, target):
                assert torch.equal(target, online)
                found.append((counters.steps, counters.updates))
            before = target
        return values.sum() * 0

    training = None
    # A growing reward unit would rescale the target network too.
    training = relive.Training(env, **small(extra_loss=spy, normalize_rewards=False, warmup_steps=0, **settings))
    list(training)
    return found


@pytest.mark.parametrize(("envs", "ratio"), [(1, 1), (3, 1), (16, 1), (3, 3)])
def test_target_sync_has_the_same_period_however_steps_are_grouped(envs, ratio):
    found = syncs(target_sync_steps=10, envs=envs, updates_per_step=ratio, steps=55)
    assert [step for step, _ in found] == [10, 20, 30, 40, 50]


def test_a_sync_between_two_updates_is_neither_skipped_nor_restarts_the_count():
    assert [step for step, _ in syncs(target_sync_steps=10, updates_per_step=0.25)] == [12, 20, 32, 40, 52, 60]


def test_target_sync_by_updates_falls_inside_a_burst():
    found = syncs(target_sync_updates=7, updates_per_step=1, update_every_steps=20, steps=40, envs=3)
    assert found == [(20, 7), (20, 14), (40, 21), (40, 28), (40, 35)]


def test_target_sync_by_episodes():
    assert [step for step, _ in syncs(Counter(6), target_sync_episodes=3, updates_per_step=1)] == [18, 36, 54]


@pytest.mark.parametrize("envs", [1, 3, 16])
def test_a_step_limit_is_exact(envs):
    maker = Maker()
    assert Run(maker, envs=envs, steps=101).result.steps == sum(len(env.actions) for env in maker.made) == 101


@pytest.mark.parametrize("is_vector", [False, True])
def test_an_episode_limit_is_exact_when_many_end_together(is_vector):
    env, envs = (SyncVectorEnv([Counter] * 4), ...) if is_vector else (Counter, 4)
    run = Run(env, envs=envs, steps=..., episodes=6)
    assert (run.result.episodes, len(run.returns), run.result.stopped) == (6, 6, "episodes")
    assert run.result.steps == 38  # four episodes of five steps, four steps of each of four more, and two last steps


@pytest.mark.parametrize(("episodes", "end"), [(3, (15, "episodes")), (30, (60, "steps"))])
def test_the_first_of_two_limits_ends_the_run(episodes, end):
    result = Run(Counter, episodes=episodes).result
    assert (result.steps, result.stopped) == end


def test_a_run_that_never_learned_says_so():
    assert "nothing was learned" in Run(Counter, warmup_steps=100).notices
    assert "nothing was learned" not in Run(Counter).notices


@pytest.mark.parametrize(
    ("schedule", "at_a_quarter"),
    [("linear", 1 - 0.25 * 15 / 16), ("exponential", 0.5), ("cosine", 1 / 16 + 15 / 32 * (1 + 0.5**0.5))],
)
def test_learning_rate_falls_over_the_run(schedule, at_a_quarter):
    run = Run(Counter, learning_rate_schedule=schedule, learning_rate_end_share=1 / 16, log_every_steps=15)
    rates = run.metric("progress", "learning_rate")
    assert [rates[15], rates[60]] == pytest.approx([1e-3 * at_a_quarter, 1e-3 / 16])


def test_a_schedule_is_level_outside_its_points():
    schedule = Schedule([(10, 1.0), (20, 0.0), (40, 0.5)], unit="updates")
    assert [schedule(Counters(steps=15, updates=n)) for n in (0, 10, 15, 20, 30, 40, 99)] == [
        1,
        1,
        0.5,
        0,
        0.25,
        0.5,
        0.5,
    ]
