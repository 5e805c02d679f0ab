"""Training from a log tunes itself, and `eval`, `explain` and the report judge the policy from it."""

import json
from html import unescape

import numpy as np
import pandas as pd
import pytest
from browser import browsing, needs_chromium
from helpers import command
from log_tools import COLUMNS, exact_return, machine_log, threshold, true_return

import relive

SMALL = dict(data_columns=COLUMNS, steps=6000, hidden=(32, 32), progress=False, tensorboard=False)
CREW = threshold(6, 0.15)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    machine_log(CREW).to_csv(folder / "log.csv", index=False)
    return relive.train(data=folder / "log.csv", out=folder / "run", **SMALL)


def test_it_gains_most_of_what_can_be_gained_and_knows_it(result):
    best, logged = max(exact_return(threshold(level)) for level in range(8)), exact_return(CREW)
    assert true_return(result.policy) - logged > 0.7 * (best - logged)
    assert result.estimate.verdict == "better"
    assert result.estimate.estimated_return == pytest.approx(true_return(result.policy), rel=0.05)
    assert result.choices.keys() >= {"conservatism", "gamma", "n_step"}
    page = unescape((result.run / "report.html").read_text(encoding="utf-8"))
    assert "Estimated return" in page and "Training return" not in page


def test_eval_leaves_out_what_was_trained_on_and_uses_all_of_a_new_log(result):
    own = json.loads(command("eval", result.run, "--data", result.run.parent / "log.csv", "--json").out)
    assert own["episodes"] == 180 and own["estimated_return"] == pytest.approx(result.estimate.estimated_return)
    assert own["logged_return"] == pytest.approx(machine_log(CREW).profit.sum() / 600)
    fresh = relive.evaluate(result, data=(log := machine_log(CREW, seed=1)))
    assert fresh.episodes == 600 and fresh.verdict == "better"
    agreement = (result.policy.act_batch(log) == log.decision)[log.week < log.week.max()].mean()
    assert fresh.agreement == pytest.approx(agreement)
    with pytest.raises(relive.ReliveError, match="episodes cannot apply to judging a policy from a log"):
        relive.evaluate(result, data=log, episodes=5)


def test_where_the_log_tried_nothing_else_the_policy_copies_it():
    result = relive.train(data=machine_log(threshold(6)), **SMALL)
    assert true_return(result.policy) == pytest.approx(exact_return(threshold(6)))
    assert result.estimate.agreement == 1


def test_a_policy_that_trained_on_the_whole_log_gets_no_verdict_from_it():
    result = relive.train(data=(log := machine_log(CREW)), **SMALL | dict(steps=200))
    estimate = relive.evaluate(result, data=log)
    assert result.estimate is None and estimate.verdict is None and "trained on this log" in estimate.doubt


def test_a_stated_setting_is_not_tuned_and_a_resume_is_exact_without_the_log():
    settings = SMALL | dict(data=machine_log(CREW, 200), steps=3000, conservatism=0.05, report=False)
    whole = relive.train(out="whole", **settings)
    assert "conservatism" not in whole.choices and "gamma" in whole.choices
    del settings["progress"]
    for event in relive.Training(out="parts", log_every_steps=100, **settings):
        if event.step >= 500:
            break
    resumed = relive.resume("parts", progress=False)
    assert (resumed.steps, resumed.estimate) == (whole.steps, whole.estimate)
    assert np.array_equal(*(one.policy.values(dict(model="A-100", wear=3)) for one in (whole, resumed)))


def test_a_log_of_one_decision_for_each_user_is_a_bandit():
    rng = np.random.default_rng(0)
    age, offer = rng.uniform(20, 80, 4000), rng.choice(["none", "coupon"], 4000)
    spend = np.where(offer == "coupon", (50 - age) / 10, 0) + rng.normal(size=4000)
    log = dict(user=np.arange(4000), age=age, offer=offer, spend=spend)
    result = relive.train(
        data=log, **SMALL | dict(data_columns=dict(observation="age", action="offer", reward="spend"))
    )
    assert result.policy.act_batch({"age": [25, 40, 60, 75]}).tolist() == ["coupon", "coupon", "none", "none"]
    assert result.estimate.interval[0] - 0.05 < 0.75 < result.estimate.interval[1] + 0.05  # half gain 1.5 on average


def test_explain_uses_the_runs_own_log(result):
    found = relive.explain(result, out="page.html")
    assert next(iter(found.importance)) == "wear" and "wear ≤" in found.tree.text
    assert found.estimate.estimated_return == pytest.approx(result.estimate.estimated_return)
    assert (found.figures.changes[0].logged, found.figures.changes[0].policy) in (
        ("run", "service"),
        ("service", "run"),
    )
    assert json.loads(json.dumps(found.to_dict()))["estimate"]["verdict"] == "better"


@needs_chromium
def test_the_page_keeps_a_logs_text_as_text(tmp_path):
    log = machine_log(CREW, 100).replace({"service": "<img src=x onerror=alert(1)>"})
    result = relive.train(data=log, **SMALL | dict(steps=300))
    relive.explain(result, data=log, out=tmp_path / "page.html")
    with browsing(tmp_path) as visit:
        document, console, requests = visit("page.html")
    assert "&lt;img src=x" in document and not console and "/x" not in requests


def test_a_log_that_has_grown_or_a_warm_start_does_not_hide_what_was_trained_on(result):
    log = machine_log(CREW)
    grown = pd.concat([log[log.week > 0], log[log.week == 11].assign(week=12)])
    assert relive.evaluate(result, data=grown).episodes == 180
    with relive.Online(warm_start=result, out="live", report=False) as agent:
        pass
    assert relive.evaluate(agent.run, data=log, data_columns=COLUMNS).episodes == 180


def test_a_table_of_a_dicts_parts_takes_that_dict_or_a_row():
    rng = np.random.default_rng(0)
    table = {name: rng.normal(size=50) for name in ("observation.a[0]", "observation.a[1]", "observation.b", "reward")}
    policy = relive.train(data=table | {"action": rng.integers(2, size=50)}, steps=5, progress=False).policy
    by_row = policy.values({"observation.b": 3, "observation.a[1]": 2, "observation.a[0]": 1})
    assert np.array_equal(policy.values({"a": np.array([1.0, 2]), "b": np.array([3.0])}), by_row)
