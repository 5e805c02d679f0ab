import dataclasses
import pickle
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces
from helpers import command, quick_train

import relive
from relive.policy.policy import PolicyFile

BLOCKING = """
import sys
for name in {names!r}:
    sys.modules[name] = None  # importing it now fails
"""
ALONE = """
import pickle, numpy, onnxruntime
answers = {}
for name, inputs in pickle.load(open("inputs.pickle", "rb")).items():
    session = onnxruntime.InferenceSession(name + ".onnx")
    answers[name] = {}
    for size in (1, 7, 1000):
        batches = [{key: rows[at : at + size] for key, rows in inputs.items()} for at in range(0, 1000, size)]
        answers[name][size] = list(map(numpy.concatenate, zip(*(session.run(None, batch) for batch in batches))))
pickle.dump(answers, open("answers.pickle", "wb"))
"""
ENCODER = """
import torch
from torch import nn

class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.1))

    def forward(self, observation):  # it never reads the other keys
        place = observation["arm"]["place"]
        return torch.cat([self.layers(place), place * place], 1)
"""


class Workshop(gym.Env):
    """Its keys are the names of the outputs and of parts of the graph."""

    observation_space = spaces.Dict(
        {
            "action": spaces.Discrete(3, start=-1),
            "values": spaces.Box(0, 255, (2, 2), np.uint8),
            "_action": spaces.MultiBinary(2),
            "#c0": spaces.Box(0, 1, (), bool),
            "input/values": spaces.Tuple([spaces.MultiDiscrete([2, 3])]),
            "arm": spaces.Dict(place=spaces.Box(-500, 500, (3,), np.float64)),
        }
    )

    def __init__(self, actions="multi"):
        self.action_space = {
            "multi": spaces.MultiDiscrete([2, 3], np.int32, start=[5, -1]),
            "binary": spaces.MultiBinary((1, 2)),
            "offset": spaces.Discrete(3, start=-1),
        }[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.steps, self.seen = 0, self.observation_space.sample()
        return self.seen, {}

    def step(self, action):
        reward = self.seen["arm"]["place"][0] * np.ravel(action)[-1] / 500
        self.steps, self.seen = self.steps + 1, self.observation_space.sample()
        return self.seen, reward, False, self.steps == 10, {}


def workshop_inputs(seen):
    nested = {"input/values.0": seen["input/values"][0], "arm.place": seen["arm"]["place"]}
    return {key: seen[key] for key in ("action", "values", "_action", "#c0")} | nested


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """By name: the run, its environment, and what turns an observation into the file's inputs."""
    folder = tmp_path_factory.mktemp("runs")
    (folder / "mine.py").write_text(ENCODER)

    def case(name, make, inputs, **settings):
        return quick_train(make, folder / name, report=False, **settings).run, make(), inputs

    made = {
        "plain": case(
            "plain", lambda: gym.make("CartPole-v1"), lambda seen: {"observation": seen},
            keep_validation_weights=True, validation_every_steps=200, wrappers=["OrderEnforcing"],
        ),
        "dict": case("dict", Workshop, workshop_inputs),
        "binary": case("binary", lambda: Workshop("binary"), workshop_inputs),
        "encoder": case("encoder", lambda: Workshop("offset"), workshop_inputs, encoder=f"{folder}/mine.py:Encoder"),
    }  # fmt: skip
    (folder / "mine.py").write_text("raise SystemExit('the export imported the encoder')")
    return made


def python(code, blocked):
    done = subprocess.run([sys.executable, "-c", BLOCKING.format(names=blocked) + code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def met_in_play(env, policy, count):
    rng, met = np.random.default_rng(0), [env.reset(seed=0)[0]]
    env.action_space.seed(0)
    while len(met) < count:
        seen, _, terminated, truncated, _ = env.step(
            policy.act(met[-1]) if rng.random() < 0.5 else env.action_space.sample()
        )
        met.append(env.reset(seed=len(met))[0] if terminated or truncated else seen)
    return met


def test_with_onnxruntime_alone_the_file_acts_as_the_policy_on_1000_real_observations(cases):
    commands = [["export", str(run), "--out", f"{name}.onnx"] for name, (run, _, _) in cases.items()]
    python(f"from relive.cli.main import main\nassert not any(map(main, {commands!r}))", blocked=["torch"])
    inputs, expected = {}, {}
    for name, (run, env, as_inputs) in cases.items():
        onnx.checker.check_model(f"{name}.onnx", full_check=True)
        policy = relive.load(run)
        met = met_in_play(env, policy, 1000)
        rows = list(map(as_inputs, met))
        inputs[name] = {key: np.array([row[key] for row in rows]) for key in rows[0]}
        expected[name] = [np.array([method(seen) for seen in met]) for method in (policy.act, policy.values)]
    Path("inputs.pickle").write_bytes(pickle.dumps(inputs))

    python(ALONE, blocked=["torch", "relive", "gymnasium", "onnx"])
    answers = pickle.loads(Path("answers.pickle").read_bytes())
    for name, (actions, values) in expected.items():
        space = cases[name][1].action_space
        assert len(np.unique(actions, axis=0)) > 1, f"{name} always acts alike, which would show nothing"
        for found_actions, found_values in answers[name].values():
            assert (found_actions.dtype, found_actions.shape) == (space.dtype, (1000, *space.shape))
            np.testing.assert_array_equal(found_actions, actions)
            np.testing.assert_allclose(found_values, values, atol=1e-4)


def test_inputs_keep_their_keys_and_outputs_give_way(cases):
    plain = command("export", cases["plain"][0], "--out", "plain.onnx", "--json")
    assert plain.json["inputs"] == [{"name": "observation", "dtype": "float32", "shape": ["batch", 4]}]
    assert [port["name"] for port in plain.json["outputs"]] == ["action", "values"]
    assert "wrappers are not in the file" in plain.err
    assert "wrappers" not in command("export", cases["dict"][0], "--out", "dict.onnx").out
    session = onnxruntime.InferenceSession("dict.onnx")
    assert [port.name for port in session.get_outputs()] == ["output_action", "output_values"]


@pytest.mark.parametrize(("which", "step"), [("last", 400), ("200", 200)])
def test_which_chooses_the_weights(cases, which, step):
    run, seen = cases["plain"][0], np.float32([0.1, -0.2, 0.03, 0.4])
    assert command("export", run, "--out", "new földer/p.onnx", "--which", which, "--json").json["step"] == step
    values = onnxruntime.InferenceSession("new földer/p.onnx").run(["values"], {"observation": seen[None]})[0]
    np.testing.assert_allclose(values[0], relive.load(run / f"weights/step_{step}.safetensors").values(seen), atol=1e-5)


def test_a_failed_write_leaves_the_old_file_whole(cases, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    Path("p.onnx").write_bytes(b"old")
    monkeypatch.setattr("os.fsync", full_disk)
    said = command("export", cases["plain"][0], "--out", "p.onnx")
    assert said.status == 2
    assert "No space left" in said.err
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"p.onnx": b"old"}


def test_mistakes_are_explained(cases):
    run = cases["plain"][0]
    dataclasses.replace(PolicyFile.read(run / "policy.safetensors"), graph=b"").save(Path("bare.safetensors"))
    for words, message in [
        ([run], "--out"),
        ([run, "--out", run / "policy.safetensors"], "must end in .onnx"),
        ([run, "--out", "bare.safetensors/p.onnx"], "Could not write"),
        (["nowhere", "--out", "p.onnx"], "not a run folder"),
        (["bare.safetensors", "--out", "p.onnx"], "could not be saved as a graph"),
    ]:
        said = command("export", *words)
        assert said.status == 2
        assert message in said.err
