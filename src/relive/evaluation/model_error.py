"""How well a model predicts steps that it has not seen, one step ahead and many."""

from typing import Any

import numpy as np

from relive.agents.auxiliary.dynamics.model import Dynamics
from relive.core.observation_spec import ACTION
from relive.core.types import TERMINATED, Array, Arrays, Field
from relive.engine.executors import Engine
from relive.replay.buffer import ReplayBuffer
from relive.replay.kernels import NO_ROW
from relive.reporting.figures.model_predictions import Comparison

HORIZONS = (1, 10)
_MOST_ROWS, _MOST_BYTES, _MOST_PLOTTED = 5000, 2**25, 6


def judge(
    dynamics: Dynamics, engine: Engine, held_out: ReplayBuffer, known: ReplayBuffer
) -> tuple[dict[str, float], list[Comparison]]:
    """An element's error is its squared error in standard scores, by `known`; or for a category, whether it is wrong.

    Beyond one step, the model is given the real actions and its own observations.
    """

    def step(inputs: dict[str, Any]) -> dict[str, Any]:
        following, reward, ending = dynamics.advance(inputs, inputs[ACTION], is_drawn=False)
        return {f"next/{name}": values for name, values in following.items()} | {"reward": reward, "ending": ending}

    fields, buffer = dynamics.obs_spec.given, held_out
    starts = np.flatnonzero(buffer.next_ids[: buffer.rows] != NO_ROW)
    count = min(len(starts), _MOST_ROWS, max(1, _MOST_BYTES // buffer.row_bytes))
    starts = rows = starts[np.linspace(0, len(starts) - 1, count).astype(int)]
    spreads = {
        field.name: known.observation[field.name][: known.rows][: _MOST_ROWS * 4].std(0, dtype=float)
        for field in fields
    }
    seen = {name: column[rows] for name, column in buffer.observation.items()}
    errors: dict[str, float] = {}
    comparisons = []
    for ahead in range(1, max(HORIZONS) + 1):
        goes_on = buffer.next_ids[rows] != NO_ROW
        if not goes_on.any():
            break
        starts, rows = starts[goes_on], buffer.next_ids[rows[goes_on]]
        inputs = {name: values[goes_on] for name, values in seen.items()} | {ACTION: buffer.action[rows]}
        outputs = engine.probe(step, inputs)
        seen = {name: outputs[f"next/{name}"] for name in seen}
        if ahead in HORIZONS:
            first, real = ({name: column[at] for name, column in buffer.observation.items()} for at in (starts, rows))
            own, still = (_errors(fields, guess, real, spreads) for guess in (seen, first))
            errors |= {f"step_{ahead}": float(own.mean()), f"step_{ahead}_no_change": float(still.mean())}
            errors[f"step_{ahead}_worst_share"] = float((own[still > 0] / still[still > 0]).max(initial=0))
            comparisons += _comparisons(fields, ahead, first, real, seen, still)
        if ahead == 1:
            has_ended, rewards = buffer.flags[rows] & TERMINATED > 0, buffer.reward[rows]
            errors["reward"] = float(np.square(outputs["reward"] - rewards, dtype=float).mean())
            errors["ending"] = float(((outputs["ending"] > 0.5) != has_ended).mean())
            errors["ending_never"] = float(has_ended.mean())
            comparisons.append(Comparison("reward", ahead, rewards, outputs["reward"]))
    return errors, comparisons


def _errors(fields: tuple[Field, ...], guess: Arrays, real: Arrays, spreads: Arrays) -> Array:
    """For each element."""

    def of(field: Field) -> Array:
        ours, theirs, spread = guess[field.name], real[field.name], spreads[field.name]
        if field.counts or field.binary:
            return np.ravel((ours != theirs).mean(0))
        return np.ravel(np.square((ours.astype(float) - theirs) / np.where(spread > 0, spread, np.inf)).mean(0))

    return np.concatenate([of(field) for field in fields])


def _comparisons(
    fields: tuple[Field, ...], ahead: int, first: Arrays, real: Arrays, guess: Arrays, still: Array
) -> list[Comparison]:
    """Of changes, since a plot of the values themselves flatters any model."""
    elements = [(field, place) for field in fields for place in range(field.size)]
    moving = np.flatnonzero(still > 0)
    shown = moving[np.linspace(0, len(moving) - 1, min(len(moving), _MOST_PLOTTED)).astype(int)]
    comparisons = []
    for field, place in (elements[number] for number in shown):
        before, after, ours = (
            one[field.name].reshape(-1, field.size)[:, place].astype(float) for one in (first, real, guess)
        )
        name = f"{field.name}[{place}]" if field.size > 1 else field.name
        comparisons.append(Comparison(f"change in {name}", ahead, after - before, ours - before))
    return comparisons
