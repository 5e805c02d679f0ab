import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from run_tools import Drift, train
from torch import nn

import relive

OBSERVATION = np.array([0.1, -0.2, 0.3], np.float32)
USERS_FILE = """
from pathlib import Path
from torch import nn
from run_tools import Drift
Path("imported").touch()
def encoder():
    return nn.Linear(3, 4)
"""
LOADER = """
import json, sys, relive
values = relive.load("run").values([0.1, -0.2, 0.3]).tolist()
print(json.dumps([values, [name for name in sys.modules if name in ("torch", "run_tools") or "relive_user" in name]]))
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return train(tmp_path_factory.mktemp("loading") / "run", epsilon=0.6)


def test_loading_imports_neither_the_users_code_nor_torch():
    Path("mine.py").write_text(USERS_FILE)
    expected = train("run", "mine.py:Drift", encoder="mine.py:encoder").policy.values(OBSERVATION)
    Path("imported").unlink()
    values, modules = json.loads(subprocess.check_output([sys.executable, "-c", LOADER]))
    assert values == expected.tolist()
    assert modules == [] and not Path("imported").exists()


def test_the_policy_file_is_all_that_acting_needs(result):
    shutil.copy(result.run / "policy.safetensors", "modèle final.safetensors")
    Path("trimmed").mkdir()
    shutil.copy(result.run / "policy.safetensors", "trimmed")
    for place in ("modèle final.safetensors", "trimmed"):
        assert relive.load(place).values(OBSERVATION).tolist() == result.policy.values(OBSERVATION).tolist()


class Branching(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)

    def forward(self, inputs):
        return super().forward(inputs if inputs.sum().item() > -1e9 else -inputs)


def test_a_network_that_is_no_graph_is_passed_again_and_never_imported(capsys):
    expected = train("run", Drift, network=Branching, hidden=None, steps=150).policy.values(OBSERVATION)
    assert "no acting graph" in capsys.readouterr().err
    Path("mine.py").write_text(USERS_FILE)
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace('extra_loss = "none"', 'extra_loss = "mine.py:encoder"'))
    with pytest.raises(relive.ReliveError, match=r"network=\.\.\."):
        relive.load("run")
    assert relive.load("run", network=Branching).values(OBSERVATION).tolist() == expected.tolist()
    assert not Path("imported").exists()


def test_a_mask_and_exploration_keep_to_legal_actions(result):
    policy = relive.load(result.run)
    worst, second, best = policy.values(OBSERVATION).argsort()
    mask = np.arange(3) != best
    assert (policy.act(OBSERVATION), policy.act(OBSERVATION, mask=mask)) == (best, second)
    policy.reset(seed=0)
    actions = np.array([policy.act(OBSERVATION, mask=mask, explore=True) for _ in range(1000)])
    assert best not in actions
    assert (actions == worst).mean() == pytest.approx(0.6 / 2, abs=0.05)


@pytest.mark.parametrize(
    "attempt, words",
    [
        (lambda run: relive.load("absent"), "not a run folder"),
        (lambda run: relive.load(run.parent), "Did you mean .*run"),
        (lambda run: relive.load(None), "must be a path"),
        (lambda run: relive.load(run, "final"), "Choose best or last"),
        (lambda run: relive.load(run / "policy.safetensors", "last"), "Give its run's folder"),
        (lambda run: relive.load(run / "config.toml"), "is a file of settings"),
        (lambda run: relive.load(max(run.glob("checkpoint/state*"))), "not a relive policy"),
        (lambda run: relive.load(run, network=Branching), "cannot apply"),
        (lambda run: relive.load(run).act([1, 2]), r"shape \(2,\)"),
        (lambda run: relive.load(run).act(OBSERVATION, mask=[0, 0, 0]), "allows no action"),
    ],
)
def test_a_mistake_names_its_cause(result, attempt, words):
    with pytest.raises(relive.ReliveError, match=words):
        attempt(result.run)
