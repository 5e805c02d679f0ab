"""Runs that earlier versions saved still load and resume. samples/README.md says how each was made."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import read_rows
from run_tools import resume

import relive
from relive.run.files import FORMAT

SAMPLES = [Path(__file__).parent / "samples" / f"format_{number}" for number in range(1, FORMAT + 1)]
pytestmark = pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)


def test_the_policy_acts_as_it_did(sample):
    policy, expected = relive.load(sample / "run"), json.loads((sample / "expected.json").read_text())
    assert [policy.act(row["observation"]) for row in expected] == [row["action"] for row in expected]
    for row in expected:
        assert policy.values(row["observation"]) == pytest.approx(row["values"], rel=1e-4, abs=1e-5)


def test_the_run_resumes(sample):
    shutil.copytree(sample / "run", "run")
    notices = resume("run", steps=400)
    assert [notice for notice in notices if "rounding may differ" not in notice] == []
    assert relive.load("run", "last").step == 400
    before, after = read_rows(sample / "run/episodes.csv"), read_rows("run/episodes.csv")
    assert after[: len(before)] == before
    assert sum(row["length"] for row in after) == after[-1]["step"] > 300  # so the open episode went on
