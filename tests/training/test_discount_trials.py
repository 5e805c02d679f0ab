"""gamma=auto, on tasks whose best discount is known."""

import contextlib
import json
import signal
import types
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from run_tools import differences
from small_runs import Run, refusal

import relive
from relive.builder.dry_run import dry_run
from relive.builder.open_run import Request
from relive.training import discount_trials, forks

SMALL = dict(
    hidden=16,
    batch_size=32,
    learning_rate=0.01,
    tau=0.2,
    warmup_steps=50,
    updates_per_step=0.5,
    report=False,
    tensorboard=False,
)
SMALL |= dict(progress=False, threads=1)


class Orchard(gym.Env):
    """Take 1 now, or wait. Six waits in a row pay 20, so only a discount above about 0.7 prefers them."""

    observation_space, action_space = gym.spaces.Discrete(6), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = self.time = 0
        return 0, {}

    def step(self, action):
        self.time, self.age = self.time + 1, (self.age + 1) * action
        reward = 20.0 if self.age == 6 else 1.0 - action
        self.age %= 6
        return self.age, reward, False, self.time == 18, {}


@pytest.fixture(autouse=True)
def early_trials(monkeypatch):
    monkeypatch.setattr(discount_trials, "FIRST_STEP", 300)
    monkeypatch.setattr(forks, "UPDATES", 320)


def test_a_run_that_starts_short_sighted_finds_the_longer_horizon_and_says_so(capsys):
    given = SMALL | dict(steps=900, gamma=0.3, center_rewards=True, epsilon=0.5, n_step=1)
    assert relive.train(Orchard, out="fixed", **given).validation_return == 18
    given |= dict(progress=True, report=True)
    assert relive.train(Orchard, out="run", gamma_trials=(0.1, 0.3, 0.95), **given).validation_return == 60

    printed = capsys.readouterr()
    assert "The run chose gamma=0.95." in " ".join((printed.out + printed.err).split())
    saved = json.loads(Path("run/choices.json").read_text())
    assert saved["settings"] == {"gamma": 0.95}
    assert any("gamma becomes 0.95" in line and "0.95: +42 ± 0" in line for line in saved["evidence"])
    assert "gamma becomes 0.95" in Path("run/report.html").read_text(encoding="utf-8")
    assert not Path("fixed/choices.json").exists()

    later = relive.Training(Orchard, warm_start="run", steps=10, report=False)
    assert later.hyperparameters["gamma"] == 0.95


def test_auto_sets_the_ladder_and_leaves_what_is_stated():
    def resolved(**settings):
        agent = relive.Training(Orchard, gamma="auto", steps=10, **settings)._loop.compiled.settings
        return agent.gamma, agent.gamma_trials, agent.n_step_trials, agent.center_rewards

    assert resolved() == (0.99, (0.5, 0.9, 0.99, 0.999), (1, 1, 4, 8), True)
    assert resolved(n_step=2, center_rewards=False) == (0.99, (0.5, 0.9, 0.99, 0.999), (), False)


@pytest.mark.parametrize(
    "settings",
    [
        dict(agent="dqn", prioritized=True, novelty_bonus=0.1),
        dict(agent="sac", envs=2, memory="traces"),
    ],
    ids=lambda settings: settings["agent"],
)
@pytest.mark.parametrize("device", ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def test_a_run_with_every_adaptation_resumes_exactly(settings, device):
    given = SMALL | settings | dict(gamma="auto", adapt=True, adaptive_regularization=True, steps=700, device=device)
    del given["progress"]
    relive.train(Orchard, out="whole", progress=False, log_every_steps=100, **given)
    for stop in (250, 450, 700):
        for event in relive.Training(Orchard, out="parts", resume=True, log_every_steps=100, **given):
            if stop <= event.step < 700:
                break
    assert differences("whole", "parts", ["episodes.csv", "validation.csv", "last.safetensors", "choices.json"]) == []
    assert len(json.loads(Path("whole/choices.json").read_text())["evidence"]) == 3  # two trials, and the noise


def test_an_error_in_a_trials_episodes_leaves_the_agent_as_it_was():
    training = relive.Training(Orchard, gamma="auto", steps=200, **{k: v for k, v in SMALL.items() if k != "progress"})
    list(training)
    loop = training._loop
    before = loop.compiled.weights()

    def fail(entrants):
        assert len(entrants) == 2  # within ten steps, 0.999 is too like 0.99 to try
        raise OSError

    with pytest.raises(OSError):
        loop.trials.run(loop.counters, 10, fail)
    np.testing.assert_equal(loop.compiled.weights(), before)
    assert (training.hyperparameters["gamma"], training.hyperparameters["n_step"]) == (0.99, 4)
    assert loop.learner.sampler.reader.spec.gamma == 0.99 and loop.trials.next_step == 300


def test_one_step_episodes_need_no_trial():
    def never(entrants):
        raise AssertionError

    loop = relive.Training(Orchard, gamma="auto", steps=10)._loop
    assert loop.trials.run(loop.counters, 1, never) is None


@pytest.mark.parametrize(
    ("agent", "settings", "words"),
    [
        ("dqn", {}, "need validation episodes"),
        ("ppo", dict(warmup_steps=...), "needs DQN or an off-policy actor-critic"),
        ("dqn", dict(target_sync_steps=5, validation=True), "gamma=auto cannot apply with target_sync_steps"),
    ],
)
def test_auto_is_refused_where_it_could_not_choose(agent, settings, words):
    assert words in refusal(Orchard, agent, gamma="auto", **settings)


def trained(**settings):
    """The loop of a run that has stopped before its first trial."""
    return Run(Orchard, gamma="auto", validation=True, steps=100, threads=1, **settings).training._loop


def tie(entrants):
    return [[types.SimpleNamespace(total_reward=1.0, length=9)] * 2 for _ in entrants]


@pytest.mark.parametrize(
    ("longest", "gains", "chosen"),
    [(2000, [0, 0], 0.999), (2000, [0, 5], 0.999), (2000, [-1, 5], 0.99), (2000, [0.1, 5], 0.99), (100, [0, 0], 0.99)],
)
def test_a_tie_is_enough_for_a_longer_discount_only_where_episodes_outlast_the_horizon(longest, gains, chosen):
    def play(entrants):
        return [*tie(entrants[:-1]), [types.SimpleNamespace(total_reward=1.0 + gain, length=9) for gain in gains]]

    loop = trained()
    trial = loop.trials.run(loop.counters, longest, play)
    assert trial.chosen == chosen
    assert ("never lost" in trial.in_words()) == (chosen == 0.999)


def test_hard_target_updates_go_on_after_a_trial():
    loop = trained(target_sync_updates=10)
    loop.trials.run(loop.counters, 10, tie)
    assert loop.compiled.updaters[0].syncs <= loop.counters.updates // 10


def test_each_copy_clamps_its_targets_for_its_own_discount():
    loop, ends = trained(clamp_targets=True), []

    def play(entrants):
        ends.extend(weights["limits.ends"].max() for weights in entrants)
        return tie(entrants)

    loop.trials.run(loop.counters, 10, play)
    assert ends[0] == pytest.approx(10 * ends[1], rel=1e-3)  # the horizons of 0.99 and 0.9


def test_ctrl_c_ends_a_trial_within_a_few_updates_and_the_resume_is_exact(monkeypatch):
    given = SMALL | dict(gamma="auto", steps=400, envs=2)
    relive.train(Orchard, out="whole", **given)
    del given["progress"]
    training = relive.Training(Orchard, out="parts", **given)
    loop, calls = training._loop, []
    run = loop.learner.executor.run

    def interrupting(count, counters):
        if counters is not loop.counters:
            calls.append(count)
            if len(calls) == 1:
                signal.raise_signal(signal.SIGINT)
        run(count, counters)

    monkeypatch.setattr(loop.learner.executor, "run", interrupting)
    with contextlib.suppress(KeyboardInterrupt):
        list(training)
    assert calls == [16] and not loop.trials.trials
    list(relive.Training(Orchard, out="parts", resume=True, **given))
    assert differences("whole", "parts", ["episodes.csv", "last.safetensors", "choices.json"]) == []


def test_auto_starts_from_a_warm_starts_discount_and_still_holds_trials():
    Run(Orchard, gamma=0.95, out="source")
    agent = relive.Training(Orchard, warm_start="source", gamma="auto", steps=10)._loop.compiled.settings
    assert (agent.gamma, agent.gamma_trials) == (0.95, (0.5, 0.9, 0.99, 0.999))


def test_a_flag_turns_the_adaptations_of_a_runs_config_on_or_off():
    def resolved(run, **settings):
        agent = relive.Training(config=f"{run}/config.toml", **settings)._loop.compiled.settings
        return agent.gamma, len(agent.gamma_trials), agent.input_penalty

    on = dict(gamma="auto", adaptive_regularization=True)
    Run("CartPole-v1", out="plain", validation=True)
    Run("CartPole-v1", out="adaptive", validation=True, **on)
    assert resolved("plain", **on) == resolved("adaptive") == resolved("adaptive", **on) == (0.99, 4, 0.8)
    assert resolved("adaptive", gamma=0.9, adaptive_regularization=False) == (0.9, 0, 0)


def test_a_dry_run_also_refuses_auto_without_validation():
    with pytest.raises(relive.ReliveError, match="need validation episodes"):
        dry_run(Request.of(None, None, False, dict(env=Orchard, gamma="auto", validation=False)), False)


def gains(*returns):
    return lambda entrants: [
        [types.SimpleNamespace(total_reward=one, length=9)] * 2 for one in returns[: len(entrants)]
    ]


def test_what_the_user_sets_during_a_run_is_no_longer_adapted():
    given = {name: value for name, value in SMALL.items() if name != "progress"}
    training = relive.Training(Orchard, steps=700, adapt=True, **given)
    training.hyperparameters.update(gamma=0.3, weight_decay=0.01)
    list(training)
    assert (training.hyperparameters["gamma"], training.hyperparameters["weight_decay"]) == (0.3, 0.01)
    assert not training._loop.trials.trials


def test_a_runs_config_gives_up_what_another_start_cannot_follow():
    def resolved(**settings):
        agent = relive.Training(config="run/config.toml", **settings)._loop.compiled.settings
        return bool(agent.gamma_trials), agent.average_weights, agent.input_penalty

    relive.Training("CartPole-v1", out="run", steps=10_000)
    assert resolved() == (True, True, 0.8)
    assert resolved(validation=False) == resolved(gamma=0.9) == (False, True, 0.8)
    for plain in (dict(adapt=False), dict(target_sync_steps=9), dict(agent="nature-dqn")):
        assert resolved(**plain) == (False, False, 0)


@pytest.mark.parametrize(
    ("env", "episodes", "wanted"), [(Orchard, 2, 0.9), ("CartPole-v1", 2, 0.99), ("CartPole-v1", 5, 0.9)]
)
def test_where_episodes_terminate_a_shorter_horizon_needs_five_of_them(env, episodes, wanted):
    def play(entrants):
        return [[types.SimpleNamespace(total_reward=one, length=9)] * episodes for one in (0, 1)]

    loop = Run(env, gamma="auto", validation=True, steps=100, threads=1).training._loop
    assert loop.trials.run(loop.counters, 10, play).chosen == wanted


@pytest.mark.parametrize(("lengths", "wanted"), [((9, 9), 0.999), ((9, 8), 0.99), ((9, 8, 9, 8, 9), 0.999)])
def test_where_they_end_at_varying_times_so_does_the_longest_horizon(lengths, wanted):
    def play(entrants):
        return [[types.SimpleNamespace(total_reward=one, length=length) for length in lengths] for one in (0, 0, 1)]

    loop = Run("CartPole-v1", gamma="auto", validation=True, steps=100, threads=1).training._loop
    assert loop.trials.run(loop.counters, 1000, play).chosen == wanted
