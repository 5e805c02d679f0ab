"""Goal-conditioned environments: the reward and termination functions that hindsight replay (HER) relabels with."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from relive.core.errors import ReliveError, as_setting
from relive.core.types import ACHIEVED, DESIRED, Array, Field
from relive.envs.spaces import Spaces
from relive.envs.vector import EnvBatch
from relive.replay.hindsight import GoalRules


def has_goals(spaces: Spaces) -> bool:
    """Returns whether the observation is a Dict with `achieved_goal` and `desired_goal`."""
    return {ACHIEVED, DESIRED} <= {field.path[0] for field in spaces.fields if field.path}


def no_hindsight_reason(env_batch: EnvBatch, needs_reward: bool) -> str:
    """Returns why goals cannot be relabelled in this environment, or "" if they can."""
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
    """Returns the environment's `compute_reward` and `compute_terminated`, for batches of goals.

    The reward is the negative distance instead if `by_distance`, or if the environment has no `compute_reward`.
    """
    reward, terminated = (_method(env_batch.envs[0], name) for name in ("compute_reward", "compute_terminated"))
    own_reward = _BatchedGoalFunction(reward, "compute_reward") if reward else None
    return GoalRules(
        negative_distance if by_distance or own_reward is None else own_reward,
        _BatchedGoalFunction(terminated, "compute_terminated") if terminated else None,
        own_reward,
    )


def achieved_field(fields: tuple[Field, ...]) -> str:
    """Returns the name of the field that is compared with an image goal."""
    names = [field.name for field in fields]
    return ACHIEVED if ACHIEVED in names else "observation"


def image_goal_rules(fields: tuple[Field, ...]) -> GoalRules:
    """Returns rules that give zero reward, since an image goal's reward is computed later, in latent space."""

    def zero_reward(achieved: Array, desired: Array, infos: Array) -> Array:
        return np.zeros(len(achieved))

    return GoalRules(zero_reward, achieved=achieved_field(fields))


def negative_distance(achieved: Array, desired: Array, infos: Array) -> Array:
    """Returns minus the Euclidean distance between achieved and desired goals, [batch]."""
    gaps = (achieved.astype(float) - desired).reshape(len(achieved), -1)
    distances: Array = np.linalg.norm(gaps, axis=1)
    return -distances


def _method(env: Any, name: str) -> Callable[..., Any] | None:
    """Returns the outermost wrapper's method `name`, or None. One that changes goals or rewards has its own."""
    while not hasattr(env, name):
        if isinstance(env, gym.vector.AsyncVectorEnv):
            return functools.partial(_call_in_worker, env, name) if all(env.call("has_wrapper_attr", name)) else None
        if isinstance(env, gym.vector.SyncVectorEnv):
            env = env.envs[0]
        elif isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
            env = env.env
        else:
            return None
    method: Callable[..., Any] = getattr(env, name)
    return method if callable(method) else None


def _call_in_worker(env: Any, name: str, *arguments: Any) -> Any:
    return env.call(name, *arguments)[0]


class _BatchedGoalFunction:
    """Calls an environment's goal method on whole batches if that gives the right answers, or else row by row.

    Many such methods are written for a single goal, and some of those accept a batch without raising.
    """

    def __init__(self, method: Callable[..., Any], name: str) -> None:
        self._method = method
        self._name = name
        self._takes_batches: bool | None = None

    def __call__(self, achieved: Array, desired: Array, infos: Array) -> Array:
        if self._takes_batches is None:
            self._takes_batches = self._supports_batches(achieved, desired, infos)
        if self._takes_batches and len(achieved) > 1:
            values = np.asarray(self._method(achieved, desired, infos), float).reshape(len(achieved))
        else:
            values = self._row_by_row(achieved, desired, infos)
        if not np.isfinite(values).all():
            raise ReliveError(
                f"The environment's {self._name} gave NaN or infinity for another goal. It must hold for any goal "
                f"that can be achieved, the one just achieved too. Fix it, or use {as_setting('hindsight', False)}."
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
                f"Fix it, or use {as_setting('hindsight', False)}."
            ) from None

    def _supports_batches(self, achieved: Array, desired: Array, infos: Array) -> bool:
        """Returns whether a batched call agrees with single calls, on goals that are reached and goals that are not.

        The batch size differs from every axis of a goal, so that a reduction over the wrong axis shows.
        """
        rows = np.zeros(next(count for count in range(3, 99) if count not in achieved.shape[1:]), int)
        achieved = achieved[rows]
        desired = desired[rows]
        infos = infos[rows]
        desired[1] = achieved[1]
        expected = self._row_by_row(achieved, desired, infos)
        try:
            return np.allclose(np.asarray(self._method(achieved, desired, infos), float).reshape(len(rows)), expected)
        except Exception:  # code for one goal may fail on many in any way
            return False
