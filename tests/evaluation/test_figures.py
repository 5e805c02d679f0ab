"""Safety figures, against the same sums done by hand on eval's CSV file."""

import numpy as np
import pandas as pd
import pytest
from helpers import command, read_rows
from known_policies import ByThreshold, planted
from small_runs import Run
from toy_envs import Counter

import relive
from relive.core.intervals import tail_gain_interval, tail_mean

T_99 = 1.9842  # Student's t for 99 degrees of freedom


def test_training_logs_each_episodes_highest_and_lowest():
    (row, *_) = read_rows(
        Run(Counter, info_sum="count", info_max="count", info_min="count").result.run / "episodes.csv"
    )
    assert (row["info_count"], row["info_count_max"], row["info_count_min"]) == (15, 5, 1)


def test_each_figure_has_a_paired_interval():
    run = planted(ByThreshold)
    played = relive.evaluate(run, baseline=1, info_max=["load.peak"], info_min=["stops"], csv="steps.csv")
    steps = pd.read_csv("steps.csv").groupby(["player", "episode"])
    peaks, returns = steps["info_load.peak"].max(), steps["reward"].sum()
    assert played.info["load.peak_max"] == pytest.approx(list(peaks["policy"]))
    assert played.info["stops_min"] == list(steps["info_stops"].min()["policy"])
    gaps = peaks["policy"] - peaks["baseline"]
    mean, interval = played.compare(played.baseline, "load.peak_max")
    assert (mean, *interval) == pytest.approx(gaps.mean() + T_99 * gaps.sem() * np.array([0, -1, 1]), abs=1e-3)
    assert played.worst_return == pytest.approx(returns["policy"].nsmallest(5).mean())
    assert played.share_won(played.baseline) == (returns["policy"] > returns["baseline"]).mean()
    data = command("eval", "run", "--baseline", 1, "--set", "info_max=load.peak", "--json").json
    assert data["baselines"]["always 1"]["info_differences"]["load.peak_max"] == {
        "mean": mean,
        "interval": list(interval),
    }


def test_the_tails_interval_covers_the_true_difference():
    """The lowest 5% of a standard normal average -2.063, so doubling its spread takes that much off."""
    rng = np.random.default_rng(0)
    intervals = [tail_gain_interval(2 * draws, draws) for draws in rng.normal(size=(40, 400))]
    assert np.mean([low < -2.063 < high for low, high in intervals]) >= 0.8
    assert tail_mean([3, 1, 2]) == 1 and tail_gain_interval([3, 1, 2], [1, 1, 1]) is None


def test_one_episode_is_as_it_is_among_all():
    run = planted(ByThreshold)
    assert relive.evaluate(run, episode=7, seed=2).returns == relive.evaluate(run, episodes=9, seed=2).returns[6:7]
