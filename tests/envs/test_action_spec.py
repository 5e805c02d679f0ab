"""The action specification, on spaces of one part and of several."""

import numpy as np
import pytest
from gymnasium import spaces

from relive.core.files import load_state, save_state
from relive.envs.actions.spec import ActionSpec
from relive.envs.spaces import SpaceWriter, action_space_of, action_spec_of

MIXED = spaces.Dict(
    [
        ("speed", spaces.Box(0, 10, (2,))),
        ("machine", spaces.Discrete(3, start=1)),
        ("switches", spaces.MultiBinary(2)),
    ]
)
SPACES = [
    spaces.Discrete(4, start=-1),
    spaces.MultiDiscrete([2, 3]),
    spaces.Box(-2, 3, (2, 2)),
    spaces.Tuple((spaces.Discrete(2), spaces.MultiDiscrete([3, 2]))),
    MIXED,
]


def test_a_mixed_action_is_stored_as_indices_and_then_numbers_from_minus_one_to_one():
    spec = action_spec_of(MIXED)
    leaves = {"speed": np.float32([[2.5, 10]]), "machine": np.array([3]), "switches": np.int8([[1, 0]])}
    assert spec.encode(leaves).tolist() == [[2, 2, -0.5, 1]]
    assert (spec.count, spec.size, spec.is_discrete, spec.is_continuous) == (3 + 4, 2, False, False)
    decoded = spec.decode(np.float32([2, 2, -0.5, 1]))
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
        np.testing.assert_allclose(spec.encode(leaves)[0], stored, atol=1e-6)


def test_each_part_is_sampled_within_its_own_span_of_the_mask():
    spec, rng = action_spec_of(MIXED), np.random.default_rng(0)
    legal = np.array([0, 1, 1, 1, 0, 0, 1], bool)
    assert {tuple(spec.sample(legal, rng)[:2]) for _ in range(100)} == {(1, 0), (1, 3), (2, 0), (2, 3)}


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_a_file_gives_the_same_space_back(space, tmp_path):
    save_state(tmp_path / "file", "spec", action_spec_of(space).describe())
    assert action_space_of(ActionSpec.read(load_state(tmp_path / "file", "spec"))) == space
