"""Puts logged data in a new run's replay."""

from collections.abc import Iterator

import numpy as np

from relive.core.observation_spec import MASK, View
from relive.core.types import EXPLORED, Steps, nest
from relive.data.dataset import Logged, counted
from relive.policy.preprocessing import Sight
from relive.replay.buffer import Ring, row_bytes
from relive.training.learner import Learner

_CHUNK_BYTES = 2**24


def stored_steps(logged: Logged, view: View, ring: Ring) -> Iterator[Steps]:
    """In parts that suit `ring`. `logged` has been fitted to the spaces."""
    sight = Sight(view)
    chunk = max(1, min(ring.capacity // 2, _CHUNK_BYTES // row_bytes(view.stored, ring.action_field)))
    # Nothing says that a logged action was the best, so cut_n_step treats each as exploratory.
    flags = logged.flags | (logged.is_step * EXPLORED).astype(np.uint8)
    for start in range(0, logged.rows, chunk):
        part = slice(start, start + chunk)
        steps = Steps.empty(len(flags[part]), view.stored, ring.action_field)
        steps.flags[:], steps.action[:], steps.reward[:] = flags[part], logged.action[""][part], logged.reward[part]
        if view.images:
            for row in range(len(steps.flags)):
                leaves = {name: values[start + row] for name, values in logged.observation.items()}
                sight.store(nest(view.given, leaves), steps.observation, row)
        else:
            for name, values in logged.observation.items():
                steps.observation[name][:] = values[part]
        if view.masked:
            steps.observation[MASK][:] = True if logged.mask is None else logged.mask[part]
        yield steps


def fill_replay(learner: Learner, logged: Logged) -> list[str]:
    """Returns notices."""
    ring, view = learner.ring, learner.model.spaces.view
    for steps in stored_steps(logged, view, ring):
        learner.store(steps)

    notices = []
    if view.masked and logged.mask is None:
        notices.append("The data has no action masks, so every action counts as legal in its steps.")
    if logged.rows > ring.capacity:
        notices.append(
            f"The oldest {counted(logged.rows - ring.capacity, 'row')} of the data did not fit. "
            f"replay_capacity={logged.rows} would hold all."
        )
    return notices
