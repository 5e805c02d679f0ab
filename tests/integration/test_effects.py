"""The papers' effects appear, by a wide margin. benchmarks/effects.py holds the tasks and prints the figures."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

effects = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "effects.py")))


def test_prioritized_replay_needs_several_times_fewer_updates_on_blind_cliffwalk():
    prioritized = sum(effects.cliffwalk_updates(True, seed, most=10_000) for seed in range(2))
    enough = 2.5 * prioritized  # the uniform runs need not be followed further than this
    assert sum(effects.cliffwalk_updates(False, seed, most=int(enough)) for seed in range(2)) >= enough


def test_double_targets_remove_most_of_the_maximization_bias():
    single, double = (effects.maximization_bias(double, seed=0) for double in (False, True))
    assert single > 0.25
    assert abs(double) < single / 2


@pytest.mark.parametrize("head", effects.HEADS)
def test_a_distributional_head_recovers_two_returns_and_their_chances(head):
    low, high, mean = effects.summarize(*effects.two_point_returns(head, seed=1, updates=1000))
    assert (low, high) == pytest.approx((0.75, 0.25), abs=0.1)
    assert mean == pytest.approx(0, abs=0.3)
