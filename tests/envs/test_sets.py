"""Sequence observations, which are read as sets."""

import numpy as np
import pytest
from brief_checks import shorten_checks  # noqa: F401
from gymnasium import spaces
from small_runs import Run, refusal, small
from switches import Depot

import relive
from relive.envs.spaces import SpaceWriter, fields_of

ITEM = spaces.Dict(kind=spaces.Discrete(3, start=1), size=spaces.Box(-9, 9, (2,)))
JOB = {"kind": 1, "size": [0.5, 2]}


def stored(value, max_items=3, stack=False):
    fields = fields_of(spaces.Dict(jobs=spaces.Sequence(ITEM, stack=stack)))
    arrays = {"jobs": np.full((1, max_items, 4), 7, np.float32)}  # left by an earlier observation
    SpaceWriter(fields).write({"jobs": value}, arrays, 0)
    return arrays["jobs"][0].tolist()


def test_items_are_stored_with_a_flag_and_padded_with_zeros():
    wanted = [[1, 0.5, 2, 1], [3, -1, 0, 1], [0, 0, 0, 0]]
    assert stored((JOB, {"kind": 3, "size": np.float32([-1, 0])})) == wanted
    assert stored({"kind": np.array([1, 3]), "size": np.array([[0.5, 2], [-1, 0]])}, stack=True) == wanted
    assert stored([JOB] * 3) == [wanted[0]] * 3


def test_an_empty_set_is_all_padding():
    assert stored(()) == stored({"kind": np.zeros(0, int), "size": np.zeros((0, 2))}, stack=True) == [[0] * 4] * 3


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ([JOB] * 4, "has 4 items, but max_items is 3"),
        (None, "is a NoneType, not a sequence"),
        ("jobs", "is a str, not a sequence"),
        ((JOB for _ in range(2)), "is a generator, not a sequence"),
        ([JOB, {"kind": 1}], "an item with no part 'size'"),
        ([JOB, 3], "an item with no part 'kind'"),
        ([JOB | {"size": [1, 2, 3]}], r"'size' of an item that is not numbers of shape \(2,\)"),
        ([JOB, JOB | {"size": [1]}], "'size' of an item that is not numbers"),
        ([JOB | {"kind": "big"}], "'kind' of an item that is not numbers"),
        ([JOB | {"size": [0, np.nan]}], "NaN or infinity"),
        ([JOB | {"size": [0, 1e300]}], "NaN or infinity"),
        *[([JOB | {"kind": kind}], "a category outside its space") for kind in (0, 4, 1.5)],
        ({"kind": [1, 2], "size": [[0, 0]]}, "parts with different numbers of items"),
        (JOB, "not numbers of shape"),
    ],
)
def test_a_malformed_set_is_refused_by_name(value, words):
    with pytest.raises(relive.ReliveError, match=f"jobs.*{words}"):
        stored(value)


def test_a_training_that_passes_max_items_stops_with_the_remedy():
    assert "start a run with a higher max_items" in refusal(Depot, env_kwargs=dict(items=True), max_items=4)


@pytest.mark.usefixtures("brief_check")
def test_a_check_finds_a_set_that_passes_max_items():
    def found(max_items):
        result = relive.check(Depot, env_kwargs=dict(items=True), max_items=max_items)
        return [problem.message for problem in result.problems if problem.kind == "too_many_items"]

    assert found(4) == ["jobs held 5 items, but max_items is 4."]
    assert not found(5)


@pytest.mark.parametrize("settings", [{}, dict(memory="traces", history=2)], ids=str)
def test_values_depend_on_the_items_but_not_on_their_order_or_the_padding(settings):
    rng, given = np.random.default_rng(0), dict(env_kwargs=dict(items=True))
    result = Run(Depot, "dqn", max_items=5, **given | settings).result
    wider = relive.Training(Depot, warm_start=result.run, max_items=40, **small(**given)).policy
    jobs = [{"kind": rng.integers(3), "size": rng.normal(size=2)} for _ in range(5)]

    def values(policy, items):
        observation = {"scene": np.float32([0.1, 0.2, 0]), "jobs": items}
        policy.reset()
        policy.act(observation)
        return policy.values(observation)

    sets = [[], jobs[:1], jobs[:1] * 2, jobs[:3], jobs]
    wanted = [values(result.policy, items) for items in sets]
    assert np.isfinite(wanted).all() and len(np.unique(np.round(wanted, 4), axis=0)) == len(sets)
    for policy in (result.policy, wider):
        np.testing.assert_allclose([values(policy, list(rng.permutation(one))) for one in sets], wanted, atol=1e-5)
