"""The action specification, on spaces of one part and of several."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces

from relive.core.errors import ReliveError
from relive.core.files import load_state, save_state
from relive.envs.actions.masks import legal_actions
from relive.envs.actions.spec import ActionSpec
from relive.envs.spaces import SpaceWriter, action_space_of, action_spec_of

MIXED = spaces.Dict(
    [
        ("speed", spaces.Box(0, 10, (2,))),
        ("machine", spaces.Discrete(3, start=1)),
        ("switches", spaces.MultiBinary(2)),
    ]
)
MANY = spaces.MultiDiscrete([[3, 40], [5, 60]], start=[[0, -7], [1, 0]])
SPACES = [
    spaces.Discrete(4, start=-1),
    spaces.MultiDiscrete([2, 3]),
    spaces.Box(-2, 3, (2, 2)),
    spaces.Tuple((spaces.Discrete(2), spaces.MultiDiscrete([3, 2]))),
    MIXED,
    MANY,
    spaces.Tuple((spaces.Box(0, 3, (2,), np.int32), spaces.Discrete(3, start=-1))),
    spaces.Dict(a=spaces.Box(-1, 4, ()), b=MANY, c=spaces.Tuple((spaces.MultiBinary((2, 2)), spaces.Box(5, 6)))),
]


def test_a_mixed_action_is_stored_as_a_joint_index_and_then_numbers_from_minus_one_to_one():
    spec = action_spec_of(MIXED)
    leaves = {"speed": np.float32([[2.5, 10]]), "machine": np.array([3]), "switches": np.int8([[1, 0]])}
    assert spec.encode(leaves).tolist() == [[2 * 4 + 2, -0.5, 1]]
    assert (spec.count, spec.size, spec.is_discrete, spec.is_continuous) == (3 * 4, 2, False, False)
    decoded = spec.decode(np.float32([10, -0.5, 1]))
    assert {name: np.asarray(value).tolist() for name, value in decoded.items()} == {
        name: value[0].tolist() for name, value in leaves.items()
    }


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_a_sampled_action_is_in_its_space_and_encodes_as_it_was(space):
    spec, rng = action_spec_of(space), np.random.default_rng(0)
    for _ in range(20):
        stored = spec.sample(None, rng)
        action = spec.decode(stored)
        assert space.contains(action)
        leaves = {field.name: field.zeros(1) for field in spec.fields}
        SpaceWriter(spec.fields).write(action, leaves, 0)
        again = spec.encode(leaves)[0]
        np.testing.assert_allclose(spaces.flatten(space, spec.decode(again)), spaces.flatten(space, action), atol=1e-5)
        if all(field.dtype != "int32" for field in spec.fields):  # a Box of whole numbers rounds
            np.testing.assert_allclose(again, stored, atol=1e-6)


@pytest.mark.parametrize(
    ("mask", "machines", "switches"),
    [
        ({"machine": [0, 1, 1], "switches": ([1, 0], [1, 1])}, [2, 3], [(0, 0), (0, 1)]),
        ({"machine": [0, 1, 1], "switches": [1, 0, 1, 1], "speed": None}, [2, 3], [(0, 0), (0, 1)]),
        ([0, 1, 1, 1, 0, 1, 1], [2, 3], [(0, 0), (0, 1)]),
        ({"machine": [1, 0, 0]}, [1], [(0, 0), (0, 1), (1, 0), (1, 1)]),
        ({"machine": None, "switches": ([0, 1], [1, 0])}, [1, 2, 3], [(1, 0)]),
    ],
)
def test_a_mask_for_each_part_allows_just_the_combinations_of_their_choices(mask, machines, switches):
    spec, rng = action_spec_of(MIXED), np.random.default_rng(0)
    legal = legal_actions(mask, spec)
    taken = [spec.decode(spec.sample(legal, rng)) for _ in range(100)]
    assert {(one["machine"], tuple(one["switches"])) for one in taken} == set(itertools.product(machines, switches))


def test_a_nested_mask_of_branches_is_laid_out_in_the_order_of_the_space():
    inner = spaces.Dict(lanes=spaces.MultiDiscrete([2, 3]), pedal=spaces.Box(0, 1))
    spec = action_spec_of(spaces.Tuple((spaces.Box(0, 1), inner, spaces.Discrete(1000, start=5))))
    last = np.arange(1000) == 7
    legal = legal_actions((None, {"lanes": ([0, 1], [0, 1, 1])}, last), spec)
    assert spec.branches == (2, 3, 1000)
    assert legal.tolist() == [0, 1, 0, 1, 1, *last]
    _, first, number = spec.first(legal)
    assert (first["lanes"].tolist(), number) == ([1, 1], 12)
    assert [spec.is_legal(np.float32([1, lane, 7, 0, 0]), legal) for lane in range(3)] == [False, True, True]
    assert spec.allows_any(legal)
    assert not spec.allows_any(legal_actions((None, {"lanes": ([0, 0], [1, 1, 1])}, None), spec))


@pytest.mark.parametrize("mask", [{"machine": [1, 1]}, {"machine": [1, 0.5, 0]}, {}])
def test_a_malformed_nested_mask_is_refused(mask):
    with pytest.raises(ReliveError, match="needs true or false for each"):
        legal_actions(mask, action_spec_of(MIXED))


def test_a_misspelt_part_of_a_mask_is_refused_rather_than_left_all_legal():
    spec = action_spec_of(spaces.Dict(plant=MIXED, lane=spaces.Discrete(2)))
    assert legal_actions({"lane": [1, 0], "plant": {"speed": None, "machine": [1, 1, 0]}}, spec).sum() == 8
    with pytest.raises(ReliveError, match=r"part 'plants', but the action's are 'plant', 'lane'\."):
        legal_actions({"lane": [1, 0], "plants": {"machine": [1, 1, 0]}}, spec)
    with pytest.raises(ReliveError, match=r"part 'plant\.machines', but"):
        legal_actions({"plant": {"machines": [1, 1, 0]}}, spec)


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_a_file_gives_the_same_space_back(space, tmp_path):
    save_state(tmp_path / "file", "spec", action_spec_of(space).describe())
    assert action_space_of(ActionSpec.read(load_state(tmp_path / "file", "spec"))) == space
