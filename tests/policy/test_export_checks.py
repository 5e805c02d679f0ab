"""An exported file fails on what `policy.act` refuses."""

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from policy_tools import Exported
from small_runs import Run
from toy_envs import AnySpaces

import relive


@pytest.mark.parametrize("actions", [spaces.Discrete(3), spaces.Box(-1, 1, (2,))], ids=["discrete", "continuous"])
def test_one_bad_number_in_a_batch_fails_each_output_and_names_its_input(actions):
    space = spaces.Dict(
        half=spaces.Box(-1, 1, (), np.float16),
        wide=spaces.Box(-1, 1, (2,), np.float64),
        image=spaces.Box(0, 255, (24, 24, 1), np.float32),
        gears=spaces.MultiDiscrete([2, 3], start=[1, -1]),
    )
    run = Run(env := AnySpaces(space, actions), steps=25, history=2)
    good = {key: np.array([[one[key]] * 2 for one in env.observations[:3]]) for key in space}
    assert len(Exported(run.result.run)(**good)[0]) == 3
    session = onnxruntime.InferenceSession("policy.onnx")
    faults = [(key, value, "NaN or infinity") for key in ("half", "wide", "image") for value in (np.nan, -np.inf)]
    for key, value, words in [*faults, ("gears", 2, "a category outside"), ("gears", -2, "a category outside")]:
        bad = good | {key: good[key].copy()}
        bad[key].flat[-1] = value
        with pytest.raises(relive.ReliveError):
            run.result.policy.act({name: rows[-1, -1] for name, rows in bad.items()})
        for output in session.get_outputs():
            with pytest.raises(Exception, match=f"The input {key} holds {words}"):
                session.run([output.name], bad)


def test_nan_in_a_picture_that_becomes_bytes_or_in_a_past_action_fails():
    env = AnySpaces(spaces.Box(0, 1, (24, 24, 1)), spaces.Box(-1, 1, (1,)))
    exported = Exported(Run(env, steps=5, round_images=True, history=1, history_actions=True).result.run)
    good = dict(observation=np.zeros((1, 24, 24, 1), np.float32), past_actions=np.zeros((1, 1, 1), np.float32))
    assert np.isfinite(exported(**good)[0]).all()
    for key, value in (("observation", np.nan), ("observation", 200), ("past_actions", np.nan)):
        with pytest.raises(Exception, match=f"The input {key} holds NaN"):
            exported(**good | {key: np.full_like(good[key], value)})


def test_a_mask_that_allows_nothing_fails():
    exported, states = Exported(Run("Taxi-v4", steps=5).result.run), np.array([7, 8])
    masks = np.eye(2, 6, dtype=bool)
    assert exported(observation=states, mask=masks)[0].tolist() == [0, 1]
    with pytest.raises(Exception, match="The mask allows no action"):
        exported(observation=states, mask=masks & [[True], [False]])
