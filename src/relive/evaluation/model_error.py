"""A dynamics model's prediction error on held-out transitions, one step ahead and many."""

from typing import Any

import numpy as np

from relive.agents.auxiliary.dynamics.model import Dynamics
from relive.core.observation_spec import ACTION
from relive.core.types import TERMINATED, Array, Arrays, Field
from relive.engine.executors import Engine
from relive.replay.buffer import ReplayBuffer
from relive.replay.kernels import NO_ROW
from relive.reporting.figures.model_predictions import PredictionPlot

HORIZONS = (1, 10)
_MAX_ROWS = 5000
_MAX_BYTES = 2**25
_MAX_PLOTTED = 6


def prediction_errors(
    dynamics: Dynamics, engine: Engine, held_out: ReplayBuffer, known: ReplayBuffer
) -> tuple[dict[str, float], list[PredictionPlot]]:
    """Returns the model's errors on `held_out` by name, and plots of its predictions against the truth.

    An element's error is its squared error in z-scores, normalised by the training data in `known`. For a category,
    it is whether the prediction is wrong. Beyond one step, the model gets the real actions and its own observations.
    """

    def step(inputs: dict[str, Any]) -> dict[str, Any]:
        next_observation, reward, ending = dynamics.advance(inputs, inputs[ACTION], is_drawn=False)
        return {f"next/{name}": values for name, values in next_observation.items()} | {
            "reward": reward,
            "ending": ending,
        }

    fields = dynamics.obs_spec.given
    buffer = held_out
    starts = np.flatnonzero(buffer.next_ids[: buffer.rows] != NO_ROW)
    count = min(len(starts), _MAX_ROWS, max(1, _MAX_BYTES // buffer.row_bytes))
    starts = starts[np.linspace(0, len(starts) - 1, count).astype(int)]
    rows = starts
    stds = {
        field.name: known.observation[field.name][: known.rows][: _MAX_ROWS * 4].std(0, dtype=float) for field in fields
    }
    observation = {name: column[rows] for name, column in buffer.observation.items()}
    errors: dict[str, float] = {}
    plots = []
    for ahead in range(1, max(HORIZONS) + 1):
        continues = buffer.next_ids[rows] != NO_ROW
        if not continues.any():
            break
        starts = starts[continues]
        rows = buffer.next_ids[rows[continues]]
        inputs = {name: values[continues] for name, values in observation.items()} | {ACTION: buffer.action[rows]}
        outputs = engine.probe(step, inputs)
        observation = {name: outputs[f"next/{name}"] for name in observation}
        if ahead in HORIZONS:
            first, real = ({name: column[at] for name, column in buffer.observation.items()} for at in (starts, rows))
            model_errors, no_change_errors = (
                _errors(fields, predicted, real, stds) for predicted in (observation, first)
            )
            errors |= {
                f"step_{ahead}": float(model_errors.mean()),
                f"step_{ahead}_no_change": float(no_change_errors.mean()),
            }
            errors[f"step_{ahead}_worst_share"] = float(
                (model_errors[no_change_errors > 0] / no_change_errors[no_change_errors > 0]).max(initial=0)
            )
            plots += _plots(fields, ahead, first, real, observation, no_change_errors)
        if ahead == 1:
            has_ended = buffer.flags[rows] & TERMINATED > 0
            rewards = buffer.reward[rows]
            errors["reward"] = float(np.square(outputs["reward"] - rewards, dtype=float).mean())
            errors["ending"] = float(((outputs["ending"] > 0.5) != has_ended).mean())
            errors["ending_never"] = float(has_ended.mean())
            plots.append(PredictionPlot("reward", ahead, rewards, outputs["reward"]))
    return errors, plots


def _errors(fields: tuple[Field, ...], predicted: Arrays, real: Arrays, stds: Arrays) -> Array:
    """Returns the mean error of each element of the observation, [elements]."""

    def of(field: Field) -> Array:
        ours = predicted[field.name]
        theirs = real[field.name]
        std = stds[field.name]
        if field.counts or field.binary:
            return np.ravel((ours != theirs).mean(0))
        return np.ravel(np.square((ours.astype(float) - theirs) / np.where(std > 0, std, np.inf)).mean(0))

    return np.concatenate([of(field) for field in fields])


def _plots(
    fields: tuple[Field, ...], ahead: int, first: Arrays, real: Arrays, predicted: Arrays, no_change_errors: Array
) -> list[PredictionPlot]:
    """Returns plots of changes, since a plot of the values themselves flatters any model."""
    elements = [(field, index) for field in fields for index in range(field.size)]
    moving = np.flatnonzero(no_change_errors > 0)
    shown = moving[np.linspace(0, len(moving) - 1, min(len(moving), _MAX_PLOTTED)).astype(int)]
    plots = []
    for field, index in (elements[number] for number in shown):
        before, after, ours = (
            one[field.name].reshape(-1, field.size)[:, index].astype(float) for one in (first, real, predicted)
        )
        name = f"{field.name}[{index}]" if field.size > 1 else field.name
        plots.append(PredictionPlot(f"change in {name}", ahead, after - before, ours - before))
    return plots
