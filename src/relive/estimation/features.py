"""A log's states and actions as plain columns, and a policy's actions in those states."""

from dataclasses import dataclass

import numpy as np

from relive.core.errors import ReliveError
from relive.core.observation_spec import MASK
from relive.core.types import Array, Arrays, Field
from relive.data.dataset import Dataset
from relive.data.holdout import MOST_FEATURES
from relive.envs.actions.spec import ActionSpec
from relive.envs.names import element_names
from relive.envs.spaces import Spaces
from relive.estimation.forest import standardized
from relive.policy.acting import ActingStep
from relive.policy.batch import BatchPolicy
from relive.policy.policy import Policy

_EMBEDDING = 4


@dataclass(frozen=True)
class StateFeatures:
    """Each row's observation, flattened. A category is its place among its element's values."""

    values: Array  # [rows, features]
    is_categorical: Array
    elements: list[tuple[str, Field, int]]  # each feature's name, field and place in it

    @classmethod
    def of(cls, dataset: Dataset, spaces: Spaces) -> "StateFeatures":
        """Returns the features of a dataset that has been converted to the spaces."""
        fields = spaces.fields
        if sum(one.size for one in fields) > MOST_FEATURES:
            raise ReliveError(
                f"A policy can be judged from a log of up to {MOST_FEATURES:,} inputs, and not from images. "
                "Evaluate it in an environment."
            )
        columns = [
            dataset.observation[one.name].reshape(dataset.rows, -1).astype(float) - (one.starts if one.counts else 0)
            for one in fields
        ]
        elements = [(name, one, i) for one in fields for i, name in enumerate(element_names("observation", one))]
        return cls(np.concatenate(columns, 1), np.array([bool(one.counts) for _, one, _ in elements]), elements)

    def embedded(self, rng: np.random.Generator) -> Array:
        """Returns standardised numbers, with a few random ones for each category."""
        categories = [
            rng.normal(size=(int(codes.max()) + 1, _EMBEDDING))[codes.astype(int)] / np.sqrt(_EMBEDDING)
            for codes in self.values.T[self.is_categorical]
        ]
        return np.column_stack([standardized(self.values[:, ~self.is_categorical]), *categories]).astype(np.float32)


def split_actions(stored: Array, actions: ActionSpec) -> tuple[Array, Array]:
    """Returns one whole number for each action's discrete part, and its continuous part as [rows, size]."""
    columns = stored.reshape(len(stored), -1)
    choices = np.zeros(len(stored), np.int64)
    for column, count in zip(columns.T, actions.branches, strict=False):
        choices = choices * count + column.astype(np.int64)  # with very many branches it wraps round, as a hash does
    return choices, np.ascontiguousarray(columns[:, len(actions.branches) :], float)


def logged_states(policy: Policy, dataset: Dataset) -> Arrays:
    """Returns the network's inputs in each row, where any memory is of the episode as it was logged."""
    stored = dict(dataset.observation)
    obs_spec = policy._obs_spec
    if obs_spec.images:
        raise ReliveError("A policy that sees images cannot be judged from a log. Evaluate it in an environment.")
    if obs_spec.masked:
        stored[MASK] = np.ones((dataset.rows, obs_spec.actions), bool) if dataset.mask is None else dataset.mask
    if not obs_spec.remembers:
        return stored
    inputs, _, forward = policy._network(1)
    acting = ActingStep(obs_spec, inputs, forward)
    states = {name: np.zeros((dataset.rows, *one.shape[1:]), one.dtype) for name, one in inputs.items()}
    for row, is_step in enumerate(dataset.is_step):
        acting.observe(0, stored, row, dataset.action[""][row] if is_step else None)
        for name, one in inputs.items():
            states[name][row] = one[0]
        if obs_spec.memory_fields:
            acting.forward()
            acting.carry_memory([0])
    return states


def actions_in(policy: Policy, dataset: Dataset) -> Array:
    """Returns the policy's greedy action in each row's state, as it is stored."""
    outputs = BatchPolicy(policy)(logged_states(policy, dataset))
    actions = policy._actions
    if dataset.mask is None or policy._obs_spec.masked or not (actions.discrete and actions.is_discrete):
        return outputs["action"]
    return np.array([actions.discrete.argmax(*pair) for pair in zip(outputs["values"], dataset.mask, strict=True)])
