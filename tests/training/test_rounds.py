"""A run with no stated length."""

import json
import types
from pathlib import Path

import pytest
from run_tools import differences
from small_runs import refusal
from toy_envs import Constant

import relive
from relive.agents import default_rules
from relive.training import rounds
from relive.training.settings import RunSettings


def length(returns_at, is_searching=False, reads_images=False, **settings):
    """The steps of a run whose policy at each step plays episodes with these returns."""
    judge = rounds.Rounds(RunSettings(steps=50_000, extend_to_steps=700_000, **settings), is_searching, reads_images)

    def play(entrants):
        return [
            [types.SimpleNamespace(total_reward=one) for one in returns_at(weights["step"])] for weights in entrants
        ]

    while (step := judge.next_step) < judge.steps:
        judge.judge(step, {"step": step}, play)
    return judge.steps


def test_it_goes_on_while_the_policy_improves_and_no_longer():
    # The comparisons are of 22,500 with 45,000, that with 90,000, and so on.
    assert length(lambda step: [5] * 9) == 50_000
    assert length(lambda step: [min(step, 80_000)] * 9) == 200_000
    assert length(lambda step: [step] * 9) == 700_000
    assert length(lambda step: [-step] * 9) == 50_000


def test_a_gain_that_is_luck_or_tiny_is_no_reason():
    assert length(lambda step: [step, -0.5 * step] * 4) == 50_000
    assert length(lambda step: [1e9 + step] * 9) == 50_000


def test_an_unmet_goal_or_a_fruitless_search_gets_the_usual_length():
    assert length(lambda step: [0] * 9, stop_at=1) == length(lambda step: [0] * 9, is_searching=True) == 200_000
    assert length(lambda step: [1] * 9, is_searching=True) == 50_000
    assert length(lambda step: [step, -step] * 4, stop_at=1) == 400_000


def test_with_images_a_noisy_plateau_does_not_end_the_run():
    assert length(lambda step: [step, -step] * 4, reads_images=True) == 700_000
    assert length(lambda step: [20] * 8, reads_images=True) == 50_000
    assert length(lambda step: [-step, -2 * step] * 4, reads_images=True) == 50_000  # a clear loss is no plateau


def test_with_no_episode_to_judge_by_it_gets_the_usual_length():
    judge = rounds.Rounds(RunSettings(steps=50_000, extend_to_steps=10**6), False)
    for step in range(25_000, 200_001, 25_000):
        judge.judge(step, {"step": step}, None)
    assert judge.steps == 200_000


@pytest.fixture
def short_rounds(monkeypatch):
    monkeypatch.setattr(default_rules, "FIRST_ROUND_STEPS", 200)
    monkeypatch.setattr(rounds, "DEFAULT_STEPS", 800)
    return dict(
        stop_at=1e9,
        adapt=True,
        warmup_steps=50,
        hidden=8,
        batch_size=8,
        log_every_steps=50,
        report=False,
        tensorboard=False,
        threads=1,
    )


def test_an_open_run_resumes_exactly_and_a_stated_length_ends_its_rounds(short_rounds):
    given = short_rounds | dict(extend_to_steps=800)
    whole = relive.train("CartPole-v1", out="whole", progress=False, **given)
    assert whole.steps == whole.choices["steps"] == 800
    for stop in (100, 200, 450, 800):
        for event in relive.Training("CartPole-v1", out="parts", resume=True, **given):
            if stop <= event.step < 800:
                break
    assert differences("whole", "parts", ["episodes.csv", "last.safetensors", "choices.json"]) == []
    assert "goes on to 400 steps" in " ".join(json.loads(Path("whole/choices.json").read_text())["evidence"])

    for event in relive.Training("CartPole-v1", out="given", **short_rounds):
        if event.step >= 250:
            break
    assert relive.resume("given", steps=330, progress=False).steps == 330
    assert relive.resume("given", progress=False).steps == 330
    assert relive.train(config="given/config.toml", steps=100, progress=False).steps == 100


def test_the_learning_rate_starts_again_from_half_in_each_round():
    schedule = relive.DQN(learning_rate=1, learning_rate_decay_steps=100, learning_rate_restarts=True).learning_rates()
    found = [schedule(types.SimpleNamespace(steps=step)) for step in (0, 100, 101, 150, 200, 201, 400)]
    assert found == pytest.approx([1, 0.05, 0.5, 0.275, 0.05, 0.5, 0.05], abs=0.005)


def test_it_needs_validation():
    assert "extend_to_steps cannot apply" in refusal(Constant, extend_to_steps=1000)
