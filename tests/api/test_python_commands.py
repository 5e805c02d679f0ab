"""`relive.check`, `relive.export` and `relive.report`, called from Python."""

import random
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import QUICK, command, quick_train, read_rows

import relive
from relive.envs.checker import rollout


@pytest.fixture(autouse=True)
def short_checks(monkeypatch):
    monkeypatch.setattr(rollout, "USUAL_STEPS", 300)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return quick_train("CartPole-v1", tmp_path_factory.mktemp("runs") / "run")


def coin_class():
    """Returns a class with no importable name, like one in a notebook."""

    class Coin(gym.Env):
        observation_space = gym.spaces.Box(0, 1, (1,))
        action_space = gym.spaces.Discrete(2)

        def __init__(self, high=1.0):
            self.high = high
            self.is_closed = False

        def observe(self):
            return np.float32([self.np_random.uniform(0, self.high)])

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.observe(), {}

        def step(self, action):
            return self.observe(), float(action), bool(self.np_random.random() < 0.2), False, {}

        def close(self):
            self.is_closed = True

    return Coin


def test_check_takes_a_class_a_function_or_an_instance_and_leaves_the_instance_open():
    kind = coin_class()
    instance = kind()
    for env in (kind, lambda: kind(), instance):
        checked = relive.check(env)
        assert (checked.ok, checked.problems, checked.agent, checked.action_space) == (True, [], "dqn", "Discrete(2)")
        assert checked.episodes > 0 and "No problems found." in repr(checked)
    assert not instance.is_closed


def test_check_returns_a_fault_and_raises_for_a_mistaken_argument():
    checked = relive.check(coin_class(), env_kwargs={"high": 5.0})
    (problem,) = checked.problems
    assert not checked.ok and isinstance(problem, relive.Problem)
    assert f"1. {problem.message}\n   Remedy: {problem.remedy}" in repr(checked)
    assert [problem.kind for problem in relive.check("Pendulum-v1", agent="dqn").problems] == ["space"]
    with pytest.raises(relive.ReliveError, match="steps cannot apply to a check"):
        relive.check(coin_class(), steps=5)
    with pytest.raises(relive.ReliveError, match="Name an environment"):
        relive.check()


def test_check_leaves_the_callers_random_numbers_alone():
    def draws(between):
        random.seed(3)
        np.random.seed(3)
        between()
        return random.random(), np.random.random()

    assert draws(lambda: relive.check(coin_class())) == draws(lambda: None)


def test_check_finds_what_the_command_finds():
    checked = relive.check("CartPole-v1", seed=3)
    said = command("check", "CartPole-v1", "--seed", 3, "--json").json
    assert (checked.steps, checked.episodes, checked.notes) == (said["steps"], said["episodes"], said["notes"])


def test_a_result_a_folder_and_a_policy_export_the_commands_file(result):
    assert command("export", result.run, "--out", "command.onnx").status == 0
    for run in (result, result.run, str(result.run / "policy.safetensors"), result.policy, relive.load(result)):
        exported = relive.export(run, out="new/python.onnx")
        assert onnx.load(exported.path).graph == onnx.load("command.onnx").graph  # only a run's metadata differs
        exported.path.unlink()
    assert exported.step == result.policy.step and "float32 [batch, 4]" in repr(exported)
    assert "wrappers" in exported.notes[0]  # a policy alone does not say whether it had any

    observations = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)
    session = onnxruntime.InferenceSession("command.onnx")
    actions = session.run(None, {exported.inputs[0]["name"]: observations})[0]
    assert actions.tolist() == [result.policy.act(observation) for observation in observations]


def test_export_refuses_what_it_cannot_write(result):
    with pytest.raises(relive.ReliveError, match="which cannot apply"):
        relive.export(result.policy, out="a.onnx", which="last")
    with pytest.raises(relive.ReliveError, match="must be a Result"):
        relive.export(None, out="a.onnx")
    with pytest.raises(relive.ReliveError, match="live weights"):
        relive.export(relive.Training("CartPole-v1", **QUICK).policy, out="a.onnx")
    assert not Path("a.onnx").exists()


def test_a_report_holds_what_the_command_says(result):
    report = relive.report(result, out=Path("pages/one.html"))
    assert (report.page, report.runs) == (Path("pages/one.html"), [result.run])
    assert all(path.is_file() for path in (report.page, *report.pictures))
    (group,) = report.groups
    assert group["validation"]["return"]["iqm"] == pytest.approx(result.validation_return)
    last_returns = [row["return"] for row in read_rows(result.run / "episodes.csv")][-100:]
    assert group["training"]["return"]["iqm"] == pytest.approx(np.mean(last_returns), rel=1e-4)
    in_python = f'relive.explain("{result.run}")'  # the remedy for a policy too briefly trained to beat random play
    said = command("report", result.run, "--out", "pages/one.html").out
    assert said == f"{report}\n".replace(in_python, f"relive explain {result.run}")
    assert repr(report) == f"<relive.Report of 1 run in {report.page}: 1 warning>"


def test_a_class_without_a_name_goes_from_training_to_a_file_and_a_comparison(result):
    kind = coin_class()
    own = quick_train(kind, "own")
    assert relive.export(own, out="own.onnx").inputs[0]["shape"] == ["batch", 1]
    assert len(relive.evaluate(own, kind, episodes=3, baseline=own).baseline.returns) == 3
    assert relive.report([own], result).runs == [own.run, result.run]
    assert Path("report.html").is_file()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([[]], "no run to report on"), ([5], "give a Result or a folder"), (["run", "page.html"], "Give it as out")],
)
def test_report_refuses_what_is_no_run(arguments, message):
    with pytest.raises(relive.ReliveError, match=message):
        relive.report(*arguments)


def test_a_result_stands_for_its_folder_even_from_another_working_folder(monkeypatch):
    first = quick_train("CartPole-v1", "run", steps=120)
    assert Path(first) == Path("run")
    assert quick_train("CartPole-v1", "warm", steps=1, warm_start=first).steps == 1
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert relive.resume(first, steps=130, progress=False).steps == 130
