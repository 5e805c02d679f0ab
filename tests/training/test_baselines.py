"""A run's baselines, on a task where each constant action's return is known."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import command, quick_flags, read_rows
from run_tools import Drift, differences, resume, train

import relive


class Lever(gym.Env):
    """Each of four steps pays the action, plus luck that is the same for every player."""

    observation_space, action_space = gym.spaces.Box(0, 4, (1,)), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.luck = 0, self.np_random.normal(0, 0.2)
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), action + self.luck, self.time == 4, False, {}


class Alternating:
    def reset(self):
        self.calls = 0

    def act(self, observation):
        self.calls += 1
        return 2 * (self.calls == 1)


def middle(observation):
    return 1


LEARNS = dict(env=Lever, gamma=0.0, learning_rate=0.02, validation_every_steps=200)


@pytest.mark.parametrize("where", [{}, dict(validation_process=True)], ids=str)
def test_every_kind_of_baseline_is_scored_on_the_policys_own_episodes(where):
    other = train("other", **LEARNS)
    baselines = [f"{__file__}:middle", Alternating(), 0, "full", other]
    result = train("run", **LEARNS, baseline=baselines, action_labels=["off", "half", "full"], **where)
    gains = {one.name: one.gain for one in result.baselines}
    names = ["test_baselines.py:middle", "Alternating", "always 0", "always full", "other"]
    assert gains == pytest.approx(dict(zip(names, [4, 6, 8, 0, 0], strict=True)))
    assert [one.won for one in result.baselines] == [1, 1, 1, 0, 0]
    last = read_rows("run/validation.csv")[-1]
    assert last["validation_baseline"] == last["validation_return"]


def test_random_play_is_the_reference_unless_there_is_none_and_neither_changes_the_run():
    (comparison,) = train("random", **LEARNS, validation_episodes=200).baselines
    assert comparison.name == "random" and comparison.interval[0] < 4 < comparison.interval[1]
    assert train("none", **LEARNS, validation_episodes=200, baseline="none").baselines == ()
    assert differences("random", "none", ["policy.safetensors", "last.safetensors", "episodes.csv"]) == []


def test_the_last_line_gives_the_verdict_and_the_report_draws_the_baseline():
    words = ["train", f"{__file__}:Lever", *quick_flags(), "--set", "gamma=0", "--set", "learning_rate=0.02"]
    done = command(*words, "--baseline", "1", "--out", "run")
    assert done.out.splitlines()[-1].startswith("The policy beats the baseline always 1 by 4 ")
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert "<title>baseline always 1</title>" in page and "No warnings." in page


@pytest.mark.parametrize("is_scored", [True, False])
def test_a_report_never_says_that_all_is_well_about_a_loser(is_scored):
    result = train("run", Lever, baseline=2, learning_rate=1e-9, seed=1, report=True)
    assert result.baselines[0].gain < 0
    if not is_scored:  # as after a kill
        Path("run/score.json").unlink()
    report = relive.report("run")
    assert "behind_baseline" in [one["kind"] for one in report.warnings]
    assert "No warnings" not in report.page.read_text(encoding="utf-8")


def test_a_resume_finds_its_baseline_from_anywhere_and_may_change_it(monkeypatch):
    Path("rules.py").write_text("def rule(observation):\n    return 1\n")
    train("run", **LEARNS, baseline="rules.py:rule")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for steps, settings, name in ((500, {}, "rules.py:rule"), (500, {"baseline": 0}, "always 0")):
        resume("../run", steps=steps, **settings)
        assert [one["name"] for one in json.loads(Path("../run/score.json").read_text())["baselines"]] == [name]


@pytest.mark.parametrize(
    ("baseline", "name"), [([0.5], "always 0.5"), (np.float32([2]), "always 2.0"), ("1.5", "always 1.5")]
)
def test_a_continuous_constant(baseline, name):
    result = train("run", env_kwargs={"continuous": True}, baseline=baseline, steps=110)
    assert [one.name for one in result.baselines] == [name]


@pytest.mark.parametrize(
    ("baseline", "words"), [(lambda observation: 9, "not in the action space"), ("missing", "baseline must be")]
)
def test_a_broken_baseline_is_refused_before_any_training(baseline, words):
    with pytest.raises(relive.ReliveError, match=words):
        train("run", Drift, baseline=baseline)
    assert not Path("run").exists()
