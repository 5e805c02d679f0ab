"""Puts an offline dataset in a new run's replay buffer."""

from collections.abc import Iterator

import numpy as np

from relive.core.errors import ReliveError
from relive.core.observation_spec import MASK, MEMORY, NEXT_MEMORY, ObservationSpec
from relive.core.seeds import derive_seed
from relive.core.types import EXPLORED, FIRST, Steps, nest
from relive.data.dataset import Dataset, count_noun
from relive.data.holdout import Pieces, TrainedOn, piece_length
from relive.policy.acting import ActingStep
from relive.policy.preprocessing import ObservationPreprocessor
from relive.replay.buffer import ReplayBuffer, row_bytes
from relive.training.learner import Learner

_CHUNK_BYTES = 2**24
_MOST_HELD_ROWS = 100_000


def stored_steps(dataset: Dataset, obs_spec: ObservationSpec, buffer: ReplayBuffer) -> Iterator[Steps]:
    """Yields a dataset, which has been fitted to the spaces, in chunks that suit `buffer`."""
    preprocessor = ObservationPreprocessor(obs_spec)
    chunk = max(1, min(buffer.capacity // 2, _CHUNK_BYTES // row_bytes(obs_spec.stored, buffer.action_field)))
    # Nothing says that a logged action was the best, so cut_n_step treats each as exploratory.
    flags = dataset.flags | (dataset.is_step * EXPLORED).astype(np.uint8)
    for start in range(0, dataset.rows, chunk):
        part = slice(start, start + chunk)
        steps = Steps.empty(len(flags[part]), obs_spec.stored, buffer.action_field)
        steps.flags[:] = flags[part]
        steps.action[:] = dataset.action[""][part]
        steps.reward[:] = dataset.reward[part]
        if obs_spec.images:
            for row in range(len(steps.flags)):
                leaves = {name: values[start + row] for name, values in dataset.observation.items()}
                preprocessor.store(nest(obs_spec.given, leaves), steps.observation, row)
        else:
            for name, values in dataset.observation.items():
                steps.observation[name][:] = values[part]
        if obs_spec.masked:
            steps.observation[MASK][:] = True if dataset.mask is None else dataset.mask[part]
        steps.extras = {name: values[part] for name, values in dataset.extras.items()}
        yield steps


def split_log(
    dataset: Dataset, share: float, seed: int, earlier: TrainedOn | None
) -> tuple[Dataset, Pieces | None, TrainedOn]:
    """Returns what to train on, any `share` that is held out, and the record of which is which."""
    pieces = Pieces.of(dataset, length := piece_length(dataset) if share else 0)
    if not share:
        return dataset, None, TrainedOn.of(pieces, length, np.ones(pieces.episodes, bool), earlier)
    is_held = pieces.drawn(share, _MOST_HELD_ROWS, derive_seed(seed, "holdout"))
    if is_held.all():
        raise ReliveError("holdout cannot apply: the log is too short to divide. Remove it.")
    return pieces.only(~is_held).dataset, pieces.only(is_held), TrainedOn.of(pieces, length, ~is_held, earlier)


def fill_replay(learner: Learner, dataset: Dataset) -> list[str]:
    """Stores the dataset, and returns notices."""
    buffer = learner.buffer
    obs_spec = learner.compiled.spaces.obs_spec
    acting = None
    if obs_spec.memory_fields:
        inputs = learner.compiled.examples(1)
        acting = ActingStep(obs_spec, inputs, learner.compiled.acting(learner.compiled.agent.act, inputs))
    for steps in stored_steps(dataset, obs_spec, buffer):
        if acting:
            _add_memory(steps, acting)
        learner.store(steps)

    notices = []
    if obs_spec.masked and dataset.mask is None:
        notices.append("The data has no action masks, so every action counts as legal in its steps.")
    if dataset.rows > buffer.capacity:
        notices.append(
            f"The oldest {count_noun(dataset.rows - buffer.capacity, 'row')} of the data did not fit. "
            f"replay_capacity={dataset.rows} would hold all."
        )
    return notices


def _add_memory(steps: Steps, acting: ActingStep) -> None:
    """Gives each row the memory that the agent would have had, by showing it the episodes."""
    memories = steps.extras[NEXT_MEMORY] = np.zeros((len(steps.flags), acting.inputs[MEMORY].shape[1]), np.float32)
    for row, flags in enumerate(steps.flags):
        memories[row] = acting.inputs[MEMORY][0]
        acting.observe(0, steps.observation, row, None if flags & FIRST else steps.action[row])
        acting.forward()
        acting.carry_memory([0])
