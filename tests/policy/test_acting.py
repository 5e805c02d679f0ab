"""The acting step, whose state is explicit."""

import numpy as np

from relive.core.observation_spec import PAST_ACTIONS, ObservationSpec
from relive.core.types import Field
from relive.policy.acting import ActingStep, PolicyState

NO_ACTION = 9


def test_a_state_continues_its_episode_in_any_row_and_is_never_changed():
    obs_spec = ObservationSpec((Field("x", (), (), "float32"),), (NO_ACTION,), history=3, past_actions=True)
    inputs = {field.name: field.zeros(2) for field in obs_spec.seen}
    acting = ActingStep(obs_spec, inputs, lambda: {"action": inputs["x"].sum(1).astype(int)})

    def step(numbers, states):
        observations = [{"x": np.float32([number])} for number in numbers]
        return acting.step(observations, states, lambda acting: acting.forward()["action"].tolist())

    actions, (first, second) = step([1, 2], [PolicyState(), PolicyState()])
    assert actions == [1 + 1 + 1, 2 + 2 + 2]
    for _ in range(2):
        assert step([0, 5], [second, first])[0] == [2 + 2 + 0, 1 + 1 + 5]
        assert inputs[PAST_ACTIONS].tolist() == [[NO_ACTION, NO_ACTION, 6], [NO_ACTION, NO_ACTION, 3]]
