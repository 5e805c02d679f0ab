"""Gymnasium's goal environments, which can say what a step would have earned under another goal."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from relive.core.errors import ReliveError
from relive.core.types import ACHIEVED, DESIRED, Array, Field
from relive.envs.spaces import Spaces
from relive.envs.vector import EnvBatch
from relive.replay.hindsight import GoalRules


def has_goals(spaces: Spaces) -> bool:
    return {ACHIEVED, DESIRED} <= {field.path[0] for field in spaces.fields if field.path}


def hindsight_obstacle(env_batch: EnvBatch, needs_reward: bool) -> str:
    """Why goals cannot be relabelled here; empty if they can."""
    fields = {field.name: field for field in env_batch.spaces.fields}
    if not has_goals(env_batch.spaces):
        return f"the observation is no Dict with {ACHIEVED} and {DESIRED}"
    if not {ACHIEVED, DESIRED} <= fields.keys() or fields[ACHIEVED].shape != fields[DESIRED].shape:
        return f"{ACHIEVED} and {DESIRED} are not two arrays of one shape"
    if needs_reward and _method(env_batch.envs[0], "compute_reward") is None:
        return (
            f"the environment has no method compute_reward({ACHIEVED}, {DESIRED}, info), "
            "which goal_reward=distance would do without"
        )
    return ""


def goal_rules(env_batch: EnvBatch, by_distance: bool) -> GoalRules:
    reward, terminated = (_method(env_batch.envs[0], name) for name in ("compute_reward", "compute_terminated"))
    own_reward = _ForEachRow(reward, "compute_reward") if reward else None
    return GoalRules(
        negative_distance if by_distance or own_reward is None else own_reward,
        _ForEachRow(terminated, "compute_terminated") if terminated else None,
        own_reward,
    )


def achieved_field(fields: tuple[Field, ...]) -> str:
    """Where goals are images: the one that is compared with the goal."""
    names = [field.name for field in fields]
    return ACHIEVED if ACHIEVED in names else "observation"


def image_goal_rules(fields: tuple[Field, ...]) -> GoalRules:
    """Hindsight then only chooses goals. Their rewards are worked out once the images have been encoded."""

    def nothing(achieved: Array, desired: Array, infos: Array) -> Array:
        return np.zeros(len(achieved))

    return GoalRules(nothing, achieved=achieved_field(fields))


def negative_distance(achieved: Array, desired: Array, infos: Array) -> Array:
    gaps = (achieved.astype(float) - desired).reshape(len(achieved), -1)
    distances: Array = np.linalg.norm(gaps, axis=1)
    return -distances


def _method(env: Any, name: str) -> Callable[..., Any] | None:
    """The outermost wrapper's, since one that changes goals or rewards should have its own."""
    while not hasattr(env, name):
        if isinstance(env, gym.vector.AsyncVectorEnv):
            return functools.partial(_in_process, env, name) if all(env.call("has_wrapper_attr", name)) else None
        if isinstance(env, gym.vector.SyncVectorEnv):
            env = env.envs[0]
        elif isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
            env = env.env
        else:
            return None
    method: Callable[..., Any] = getattr(env, name)
    return method if callable(method) else None


def _in_process(env: Any, name: str, *arguments: Any) -> Any:
    return env.call(name, *arguments)[0]


class _ForEachRow:
    """Calls a method of the environment's on whole batches if that gives the right answers, and else row by row.

    Many are written for one goal alone, and some of those take a batch without complaint.
    """

    def __init__(self, method: Callable[..., Any], name: str) -> None:
        self._method, self._name = method, name
        self._takes_batches: bool | None = None

    def __call__(self, achieved: Array, desired: Array, infos: Array) -> Array:
        if self._takes_batches is None:
            self._takes_batches = self._try_batch(achieved, desired, infos)
        if self._takes_batches and len(achieved) > 1:
            values = np.asarray(self._method(achieved, desired, infos), float).reshape(len(achieved))
        else:
            values = self._row_by_row(achieved, desired, infos)
        if not np.isfinite(values).all():
            raise ReliveError(
                f"The environment's {self._name} gave NaN or infinity for another goal. It must hold for any goal "
                "that can be achieved, the one just achieved too. Mend it, or set hindsight=false."
            )
        return values

    def _row_by_row(self, achieved: Array, desired: Array, infos: Array) -> Array:
        try:
            values = list(map(self._method, achieved, desired, infos))
        except KeyError as error:
            error.add_note("Hindsight replay keeps only the numbers and small arrays of each step's info.")
            raise
        try:
            return np.array(values, float).reshape(len(achieved))
        except (TypeError, ValueError):
            raise ReliveError(
                f"The environment's {self._name} must give one number for one goal, not {values[0]!r}. "
                "Mend it, or set hindsight=false."
            ) from None

    def _try_batch(self, achieved: Array, desired: Array, infos: Array) -> bool:
        """On goals that are reached and goals that are not, in a number that no axis of a goal has."""
        rows = np.zeros(next(count for count in range(3, 99) if count not in achieved.shape[1:]), int)
        achieved, desired, infos = achieved[rows], desired[rows], infos[rows]
        desired[1] = achieved[1]
        expected = self._row_by_row(achieved, desired, infos)
        try:
            return np.allclose(np.asarray(self._method(achieved, desired, infos), float).reshape(len(rows)), expected)
        except Exception:  # code for one goal may fail on many in any way
            return False
