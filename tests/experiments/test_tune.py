"""Most searches here are over made-up runs, whose logs are known. One is over real ones."""

import json
import re
import tomllib
from pathlib import Path

import pytest
from helpers import command, quick_flags

from relive.experiments.sweep.pool import Change, LocalRun
from relive.experiments.tune import search
from relive.experiments.tune.space import as_range, make_space
from relive.reporting.write import Report
from relive.settings.toml import toml_text

SEARCH = ["tune", "CartPole-v1", "--steps", 1000, "--over", "gamma=0.0..1.0", "--jobs", 1, "--json"]


@pytest.fixture
def returns(monkeypatch):
    """Its `of(settings, step)` gives the runs' validation returns. Each run goes a tenth on when it is looked at."""

    class Returns:
        last_step, fresh_score = 1000, None

        @staticmethod
        def of(settings, step):
            return step * (1 - abs(settings.get("gamma", 0.99) - 0.3))

    def start(self, folder, name, threads):
        self.name, self._folder, self.step, self.is_asked_to_stop = name, folder, 0, False
        self.settings, self.run = folder.read_plan().settings(name), folder.run(name)
        folder.log(name).parent.mkdir(exist_ok=True)
        self.run.path.mkdir(exist_ok=True)
        self.run.config.write_text(toml_text({"": self.settings | {"validation": True}}, {}))
        self.run.validations.write_text("step,validation_return,validation_best\n")

    def has_ended(self):
        if self.is_asked_to_stop or self.step == Returns.last_step or Returns.of(self.settings, 0) is None:
            return True
        self.step += 100
        with self.run.validations.open("a") as log:
            log.write("{0},{1},{1}\n".format(self.step, Returns.of(self.settings, self.step)))
        return False

    def ending(self, was_asked_to_stop):
        cause = "It diverged." if Returns.of(self.settings, 0) is None else ""
        if cause or self.step == Returns.last_step:
            self._folder.note_end(self.name, cause)
        if not cause and self.step:
            score = Returns.fresh_score or Returns.of(self.settings, self.step)
            figures = {"return": score, "standard_error": 1.0, "episodes": 10, "cut_at": None}
            steps = {"format": 4, "step": self.step, "policy_step": self.step}
            (self.run.path / "score.json").write_text(json.dumps(steps | figures))
        return Change(
            self.name, "failed" if cause else "finished" if self.step == Returns.last_step else "stopped", cause
        )

    def ask_to_stop(self):
        self.is_asked_to_stop = True

    methods = dict(__init__=start, has_ended=has_ended, ending=ending, ask_to_stop=ask_to_stop, kill=ask_to_stop)
    for name, method in methods.items():
        monkeypatch.setattr(LocalRun, name, method)
    monkeypatch.setattr("relive.experiments.sweep.pool._POLL_SECONDS", 0)
    monkeypatch.setattr(search, "_LOOK_SECONDS", 0)
    monkeypatch.setattr(search, "write_report", lambda runs, page: Report(page, [], None))
    return Returns


def best_settings(done):
    return tomllib.loads(Path(done.json["config"]).read_text())


def test_it_finds_the_peak_and_prunes_what_falls_behind(returns):
    done = command(*SEARCH, "--trials", 16)
    trials = done.json["trials"]
    assert best_settings(done)["gamma"] == pytest.approx(0.3, abs=0.08)
    assert trials[0]["score"] == pytest.approx(0.31 * (1000 + 550) / 2)
    assert "is confirmed" in done.err
    pruned = [number for number, trial in enumerate(trials) if trial["status"] == "pruned"]
    assert pruned
    assert done.json["chosen"] not in pruned
    for number in pruned:
        assert Path(f"runs/tune_1/runs/trial_{number}/validation.csv").read_text().count("\n") < 7


def test_a_winner_by_luck_is_not_kept(returns):
    returns.of = lambda settings, step: settings.get("gamma", -1) * (-1 if settings["seed"] >= 10**6 else 1)
    done = command(*SEARCH, "--trials", 3)
    assert (done.json["chosen"], done.status) == (0, 0)
    assert done.json["winner"]["trial"] > 0
    assert best_settings(done) == {"format": 4, "agent": "dqn", "env": "CartPole-v1", "steps": 1000}
    seeds = [run["seed"] for run in json.loads(Path("runs/tune_1/runs/sweep.json").read_text())["runs"].values()]
    assert sorted(seeds) == [0, 1, 2, *sorted(2 * [*range(10**6, 10**6 + 3)]), *range(2 * 10**6, 2 * 10**6 + 3)]


def test_the_chosen_settings_are_reported_by_runs_that_did_not_choose_them(returns):
    """Every run's return is 50, but for a searched gamma's luck on the seeds of the trials and the confirmation."""
    returns.of = lambda settings, step: 50 + 30 * ("gamma" in settings and settings["seed"] < 2 * 10**6)
    done = command(*SEARCH, "--trials", 2)
    assert (done.json["chosen"], done.json["winner"]["returns"]) == (1, [80] * 3)
    assert done.json["measured"] == {"trial": 1, "scores": [50] * 3, "returns": [50] * 3}
    assert "Expect a final return of 50" in done.err


@pytest.mark.parametrize("last_step", [200, 1000])
def test_trials_and_sweeps_go_by_the_score_that_did_not_choose_the_policy(returns, last_step):
    """The last validation is a lucky 90, where the policy's worth is 40. At step 200 it is as if it met stop_at."""
    returns.of = lambda settings, step: 90 if step == last_step else 40
    returns.last_step, returns.fresh_score = last_step, 40
    (trial,) = command(*SEARCH, "--trials", 1).json["trials"]
    assert trial["score"] == pytest.approx((40 + (9 * 40 + 90) / 10) / 2)
    assert "return 40 after" in command("sweep", "CartPole-v1", "--steps", 1000, "--seeds", 1).err


def test_it_says_when_a_comparison_shows_little(returns):
    said = command(*SEARCH, "--trials", 3, "--seeds", 1, "--over", "env_kwargs.sutton_barto_reward=true,false").err
    assert ("may be luck" in said, "env_kwargs.sutton_barto_reward changes the task" in said) == (True, True)


def test_a_search_in_parts_is_the_same_as_one_in_one_go(returns):
    whole = command(*SEARCH, "--trials", 9, "--out", "whole").json
    assert command(*SEARCH, "--trials", 9, "--max-minutes", 1e-9).json["stopped"] == "max_minutes"
    assert len(command(*SEARCH, "--trials", 4).json["trials"]) == 4
    parts = command(*SEARCH, "--trials", 9).json
    assert (parts["folder"], parts["trials"], parts["chosen"]) == ("runs/tune_1", whole["trials"], whole["chosen"])
    assert command(*SEARCH, "--trials", 1, "--seed", 1).json["folder"] == "runs/tune_2"
    refused = command(*SEARCH, "--seed", 1, "--out", "whole")
    assert (refused.status, "it has seed = 0, not 1" in refused.err) == (2, True)


def test_failures_are_passed_over_but_end_a_search_in_which_nothing_works(returns):
    returns.of = lambda settings, step: None
    done = command(*SEARCH, "--trials", 9)
    assert (done.status, done.json["stopped"], len(done.json["trials"])) == (1, "failed", 3)
    returns.of = lambda settings, step: settings.get("gamma")  # so only the settings as given fail
    done = command(*SEARCH, "--trials", 4)
    assert (done.status, done.json["trials"][0]["cause"]) == (0, "It diverged.")
    assert best_settings(done)["gamma"] == max(float(one["values"]["gamma"]) for one in done.json["trials"][1:])


def test_values_that_clash_fail_only_their_trial(returns):
    over = ["--over", "epsilon_start=0.1,0.9", "--over", "epsilon_end=0.05,0.5"]
    for trial in command(*SEARCH, *over, "--trials", 12).json["trials"]:
        clashes = float(trial["values"].get("epsilon_end", 0)) > float(trial["values"].get("epsilon_start", 1))
        assert ("above epsilon_start" in trial["cause"]) == clashes


@pytest.mark.parametrize("text", ["", "[]", '{"format": 99}', '{"format": 3, "start": {}, "space": {}, "trials": 1}'])
def test_a_damaged_search_is_left_alone(text):
    Path("out").mkdir()
    Path("out/tune.json").write_text(text)
    assert command(*SEARCH, "--out", "out").status == 2
    assert Path("out/tune.json").read_text() == text


def test_the_usual_space_has_what_the_agent_has_and_the_user_left_open():
    discrete = make_space({"tau": 0.1}, {"env": "CartPole-v1", "gamma": "0.9"}, [])
    assert list(discrete) == ["learning_rate", "n_step", "batch_size", "hidden", "epsilon_end"]
    continuous = make_space({}, {"env": "Pendulum-v1"}, [])
    assert ("target_entropy_per_element" in continuous, "epsilon_end" in continuous) == (True, False)


def test_ranges():
    assert [as_range([text]).is_whole for text in ("1..8", "1.0..8", "1e1..1e3")] == [True, False, False]
    assert [as_range([text]).is_logarithmic for text in ("1..8", "1e-4..1e-3", "-1..100")] == [False, True, False]
    assert as_range(["0.1..0.9996"]).text(0.12345) == "0.123"
    assert as_range(["0.1..0.9996"]).text(0.9996) == "0.9996"
    assert as_range(["0.999..0.9999"]).text(0.99912345) == "0.999123"
    assert as_range(["../a.py:Net"]) is None


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--over", "gamma=0.9"], "two or more values"),
        (["--over", "gamma=0.1..0.5,0.9"], "or one range"),
        (["--over", "gamma=0.9..0.1"], "from a lower number"),
        (["--over", "gamma=0.5..2"], "gamma must be at most 1"),
        (["--over", "batch_size=1e1..1e3"], "batch_size must be a whole number"),
        (["--over", "gama=0.5,0.9"], "Did you mean gamma"),
        (["--over", "steps=10,20"], "equal steps"),
        (["--over", "gamma=0.5,0.9", "--set", "gamma=0.7"], "both fixed and varied"),
        (["--episodes", 5], "--steps in place of --episodes"),
        (["--trials", 0], "--trials must be a whole number"),
        (["--set", "ray_address=127.0.0.1:1"], "one machine"),
        (["--set", "gradient_clip_norm=auto"], "no automatic value"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(words, said, returns):
    done = command("tune", "CartPole-v1", *words)
    assert (done.status, bool(re.search(said, done.err))) == (2, True), done.err
    assert not Path("runs").exists()


def test_a_real_search_writes_a_config_that_trains():
    words = ["tune", "CartPole-v1", *quick_flags(), "--set", "executor=eager", "--over", "n_step=1..3", "--json"]
    done = command(*words, "--trials", 2, "--seeds", 1)
    assert [trial["status"] for trial in done.json["trials"]] == ["finished", "finished"]
    assert Path(done.json["report"]).is_file()
    assert command("train", "--config", done.json["config"], "--json").json["steps"] == 400
