"""A fixture for tests that run `relive check` but are not about how long it plays."""

import itertools

import pytest

from relive.envs.checker import rollout


@pytest.fixture(name="brief_check")
def shorten_checks(monkeypatch):
    """It also steadies the clock, so that no result depends on how busy the machine is."""
    monkeypatch.setattr(rollout, "perf_counter", itertools.count(0, 1e-6).__next__)
    for name, steps in (("USUAL_STEPS", 200), ("MOST_STEPS", 200), ("REPEATED_STEPS", 30)):
        monkeypatch.setattr(rollout, name, steps)
