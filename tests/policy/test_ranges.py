from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from small_runs import Run
from switches import Depot
from toy_envs import AnySpaces, Counter, box

import relive
from relive.engine.runtime import open_session

SAMPLES = Path(__file__).parents[1] / "compat/samples"


@pytest.mark.parametrize("capacity", [7, 1000])
def test_the_ranges_cover_all_of_training_though_the_buffer_has_forgotten(capacity):
    env = AnySpaces(spaces.Dict(place=box(2), kind=spaces.Discrete(300, start=5)), spaces.Discrete(2))
    run = Run(env, replay_capacity=capacity)
    result, stored = run.result, env.observations[-run.buffer.end :]
    places = np.array([one["place"] for one in stored])
    ranges = relive.load(result).ranges
    assert [ranges[f"observation.place[{i}]"] for i in range(2)] == list(zip(places.min(0), places.max(0), strict=True))
    assert ranges["observation.kind"] == sorted({one["kind"] for one in stored})


def test_a_policy_names_the_inputs_that_are_outside():
    policy = Run(Counter, observation_names=["name", "episode", "step"]).result.policy
    assert policy.out_of_range([0, 3, 5]) == [] and policy.out_of_range([0.1, 3, 5.5]) == ["name", "step"]


def test_a_warm_start_and_a_resume_keep_what_was_seen():
    first = Run(Counter, env_kwargs={"name": -4}, replay_capacity=10).result
    second = Run(Counter, env_kwargs={"name": 3}, warm_start=first.run, replay_capacity=10).result
    assert relive.resume(second, steps=90, progress=False).policy.ranges["observation[0]"] == (-4, 3)


@pytest.mark.parametrize("history", [1, 3])
def test_the_exports_flag_is_the_policys(history):
    space = spaces.Dict(place=box(2, dtype=np.float64), kinds=spaces.MultiDiscrete([40, 3], start=[2, -1]))
    result = Run(AnySpaces(space, spaces.Discrete(2)), history=history).result
    assert [one["name"] for one in relive.export(result, "plain.onnx").outputs] == ["action", "values"]
    relive.export(result, "policy.onnx", out_of_range=True)
    observations = [[space.sample() for _ in range(history)] for _ in range(300)]
    batch = {key: np.array([[one[key] for one in steps] for steps in observations]) for key in space}
    batch = batch if history > 1 else {key: values[:, 0] for key, values in batch.items()}
    flags = open_session(Path("policy.onnx").read_bytes()).run(None, batch)[-1]
    assert flags.tolist() == [bool(result.policy.out_of_range(steps[-1])) for steps in observations]
    assert 0.05 < flags.mean() < 0.6


def test_only_the_items_that_a_set_has_count():
    result = Run(Depot, env_kwargs={"items": True}, max_items=6).result
    relive.export(result, "policy.onnx", out_of_range=True)
    session = open_session(Path("policy.onnx").read_bytes())
    for size, outside in ((0.0, []), (50.0, ["observation.jobs.size[1]"])):
        job = {"kind": 1, "size": np.float32([0, size])}
        assert result.policy.out_of_range({"scene": np.zeros(3), "jobs": (job,)}) == outside
        rows = np.float32([[[0, size, 1, 1]] + [[99, 99, 0, 0]] * 5])
        assert session.run(["out_of_range"], {"scene": np.zeros((1, 3), np.float32), "jobs": rows})[0] == bool(outside)


def test_an_earlier_policy_has_no_ranges_and_says_how_to_get_them():
    with pytest.raises(relive.ReliveError, match="resume"):
        relive.load(SAMPLES / "format_1/run").out_of_range([0, 0, 0, 0])
