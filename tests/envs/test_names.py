import csv
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from gymnasium import spaces
from helpers import command, quick_flags
from small_runs import Run, refusal
from switches import Scene
from toy_envs import AnySpaces, Counter, box

import relive
from relive.envs.names import Naming, element_names
from relive.envs.spaces import Spaces

NESTED = spaces.Dict(arm=spaces.Dict(place=box(2)), shift=spaces.Discrete(2, start=1))


@pytest.mark.parametrize(
    ("given", "names"),
    [
        (("x", "y", "team"), ["x", "y", "team"]),
        ({"arm": {"place": ["x", "y"]}}, ["x", "y", "observation.shift"]),
        ({"arm.place": "x, y", "shift": "team"}, ["x", "y", "team"]),
        ({"observation.arm.place[1]": "y"}, ["observation.arm.place[0]", "y", "observation.shift"]),
    ],
)
def test_names_are_given_in_order_by_part_or_by_element(given, names):
    named = Spaces(NESTED, spaces.Discrete(2), naming=Naming(observation_names=given))
    assert [name for field in named.fields for name in element_names("observation", field)] == names
    again = named.named(Naming.of(named.fields, named.actions.fields))
    assert [field.names for field in again.fields] == [field.names for field in named.fields]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (dict(observation_names=["a", "b"]), "has 2 for the observation, which has 3 elements"),
        (dict(observation_names=["a", "b", "a"]), "'a' twice"),
        (dict(observation_names=["a", " ", "c"]), "empty text"),
        (dict(observation_names={"observation[3]": "a"}), "not in the space"),
        (dict(observation_labels=["a"]), "has no categories"),
        (dict(action_labels=["a", "b", "c"]), "has 3 for action, which has 2 categories"),
    ],
)
def test_names_that_do_not_fit_are_refused(settings, words):
    assert words in refusal(Counter, **settings)


def test_an_error_names_the_element():
    class Broken(Counter):
        def observe(self):
            return np.float32([0, np.nan if self.count == 2 else 0, 0])

    names = ["flow", "pressure", "level"]
    assert "NaN or infinity, in pressure" in refusal(Broken, observation_names=names)
    assert "in pressure" in str(relive.check(Broken, observation_names=names))
    with pytest.raises(relive.ReliveError, match="in level"):
        relive.load(Run(Counter, observation_names=names).result).act([0, 0, np.inf])


def test_the_csv_file_has_names_and_labels_as_inert_text():
    names = ["--set", "observation_names=half,=a,reward,c", "--set", "action_names=push"]
    labels = ["--set", "action_labels=-left,stay,+right", "--set", "observation_labels.half=[low,high]"]
    scene = ["switches:Scene", "--set", "env_kwargs.observation=dict"]
    assert command("train", *scene, *quick_flags(), *names, *labels, "--out", "run").status == 0
    assert (
        command("eval", "run", "--baseline", "stay", "--baseline", "0", "--csv", "steps.csv", "--episodes", 2).status
        == 0
    )
    with open("steps.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[3:9] == ["half", "'=a", "observation.reward", "c", "push", "reward"]
    assert {row["half"] for row in rows} <= {"low", "high"}
    assert {row["push"] for row in rows if row["player"] != "policy"} == {"stay", "'-left"}


def test_an_export_describes_itself_without_any_path():
    given = dict(observation_names=["half", "a", "b", "c"], observation_labels={"half": ["low", "high"]}, seed=4)
    run = Run(Scene, env_kwargs={"observation": "dict"}, action_labels=["l", "s", "r"], validation=True, **given)
    exported = relive.export(run.result, "policy.onnx")
    text = {one.key: one.value for one in onnx.load("policy.onnx").metadata_props}["relive"]
    said = json.loads(text)
    assert (
        said["observation_names"]
        == exported.description["observation_names"]
        == {"half": ["half"], "place": ["a", "b", "c"]}
    )
    assert said["action_labels"] == {"action": {"0": "l", "1": "s", "2": "r"}}
    seen = run.buffer.observation["place"][: run.buffer.end, 1]
    assert said["ranges"]["b"] == [seen.min(), seen.max()] and said["categories"] == {"half": ["low", "high"]}
    assert (said["run"]["env"], said["run"]["seed"]) == ("switches.py:Scene", 4)
    assert said["run"]["return"] == run.result.validation_return
    assert str(Path.cwd()) not in text and str(Path(__file__).parents[1]) not in text


def test_continuous_actions_have_names_and_bounds():
    result = Run(AnySpaces(box(2), spaces.Box(-1, 3, (2,))), action_names=["heat", "fan"]).result
    assert relive.export(result, "policy.onnx").description["action_bounds"] == {"heat": [-1, 3], "fan": [-1, 3]}
