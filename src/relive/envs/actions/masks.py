"""Action masks: which actions are legal, from wherever an environment says so."""

import contextlib
import functools
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from relive.core.errors import ReliveError, as_setting
from relive.core.observation_spec import MASK_KEY
from relive.core.types import Array
from relive.envs.actions.discrete import DiscreteActions
from relive.envs.actions.spec import ActionSpec
from relive.envs.spaces import as_numbers
from relive.envs.vector import NOT_YET, EnvBatch, GymVectorAdapter, unwrapped

_METHOD = "action_masks"
IN_INFO = f'info["{MASK_KEY}"]'
IN_OBSERVATION = f"an {MASK_KEY} key in its observation"
BY_METHOD = f"an {_METHOD}() method"
SOURCES = f"{IN_INFO}, {IN_OBSERVATION}, or {BY_METHOD}"


def legal_actions(mask: Any, actions: ActionSpec, what: str = "mask") -> Array:
    """Returns a truth value for each choice of each branch, [count].

    The mask has one for each choice of each element. For a joint branch it may have one for each combination instead.
    """
    discrete = actions.discrete
    assert discrete
    counts = discrete.counts
    _check_keys(mask, [field.path for field in actions.fields], what)
    mask = _unnested(mask, discrete)
    parts = _parts(mask, counts)
    marks = as_numbers(mask if parts is None else np.concatenate(parts))
    if marks is not None and parts is None and _is_transposed(marks.shape, counts):
        raise ReliveError(
            f"{what} has shape {marks.shape}, but the elements have {counts} choices. Put its axes in that order."
        )
    marks = np.zeros(0) if marks is None else marks.ravel()
    legal = marks.astype(bool)
    if len(legal) not in (actions.count, sum(counts)) or (marks.dtype != bool and (legal != marks).any()):
        by_element = f", or for the {sum(counts)} choices of their elements" if len(counts) > 1 else ""
        wanted = (
            f"{actions.count} actions{by_element}"
            if discrete.is_joint
            else f"{actions.count} choices of the action's elements"
        )
        raise ReliveError(f"{what} needs true or false for each of the {wanted}, not {reprlib.repr(mask)}.")
    if not discrete.is_joint or (len(legal) == actions.count and parts is None):
        return legal
    joint: Array = functools.reduce(np.logical_and.outer, np.split(legal, np.cumsum(counts)[:-1]))
    return joint.ravel()


def _check_keys(mask: Any, paths: list[tuple[str | int, ...]], what: str, above: str = "") -> None:
    """Raises ReliveError for a key that names no part of the action. A misspelt part would count as all legal."""
    if not paths[0] or not isinstance(mask, Mapping | tuple | list):
        return
    keys = dict.fromkeys(path[0] for path in paths)
    for key, inner in mask.items() if isinstance(mask, Mapping) else zip(range(len(keys)), mask, strict=False):
        if key in keys:
            _check_keys(inner, [path[1:] for path in paths if path[0] == key], what, f"{above}{key}.")
        elif isinstance(mask, Mapping):
            known = ", ".join(f"'{above}{one}'" for one in keys)
            raise ReliveError(f"{what} has a part '{above}{key}', but the action's are {known}. Use those names.")


def _unnested(mask: Any, discrete: DiscreteActions) -> Any:
    """Returns a list with each element's mask, if the mask is nested as a Dict or Tuple action space is.

    A part that is absent or None is all legal. Any other mask is returned as it is.
    """
    if not discrete.fields[0].path:
        return mask
    is_flat = np.isscalar(mask[0]) if isinstance(mask, list | tuple) and mask else not isinstance(mask, Mapping)
    if is_flat or _parts(mask, discrete.counts):
        return mask
    if isinstance(mask, Mapping) and not mask.keys() & {field.path[0] for field in discrete.fields}:
        return mask
    elements: list[Any] = []
    for field in discrete.fields:
        counts = discrete.counts[discrete.spans[field.name]]
        leaf = mask
        try:
            for key in field.path:
                leaf = leaf.get(key) if isinstance(leaf, Mapping) else None if leaf is None else leaf[key]
        except (LookupError, TypeError):
            return mask
        if leaf is None:
            elements += [np.ones(count, bool) for count in counts]
        elif parts := _parts(leaf, counts):
            elements += parts
        elif (flat := as_numbers(leaf)) is not None and flat.size == sum(counts):
            elements += np.split(flat.ravel(), np.cumsum(counts)[:-1])
        else:
            return mask
    return elements if len(elements) > 1 else elements[0]


def is_padded(shape: tuple[int, ...], counts: tuple[int, ...]) -> bool:
    """Returns whether a mask has a row for each element, as long as the longest, and not an axis for each."""
    return len(counts) > 1 and shape == (len(counts), max(counts)) != counts


def _parts(mask: Any, counts: tuple[int, ...]) -> list[Array] | None:
    """Returns the mask of each element's choices, if the mask keeps them apart."""
    if len(counts) == 1:
        return None
    with contextlib.suppress(ValueError):  # as for ragged lists
        is_sequence = isinstance(mask, tuple | list) or (getattr(mask, "dtype", None) == "O" and mask.ndim == 1)
        if is_sequence and tuple(map(np.size, mask)) == counts:
            return list(map(np.ravel, mask))
        if is_padded(np.shape(mask), counts):
            return [row[:count] for row, count in zip(np.asarray(mask), counts, strict=True)]
    return None


def _is_transposed(shape: tuple[int, ...], counts: tuple[int, ...]) -> bool:
    return shape != counts and sorted(shape) == sorted(counts)


def _may_be_padded(mask: Any, counts: tuple[int, ...]) -> bool:
    """Returns whether both forms have this shape, as with two elements of which the first has two choices."""
    rows = as_numbers(mask)
    return rows is not None and rows.shape == counts == (2, max(counts)) != (2, 2) and not rows[0, 2:].any()


def refuse_late_mask(info: Any) -> None:
    """Raises ReliveError if a step's info has a mask, though the first reset gave none."""
    if isinstance(info, dict) and info.get(MASK_KEY) is not None:
        raise ReliveError(
            "The environment gives an action mask, but gave none at first. "
            f"Give one on every reset too; or, if it is no action mask, use {as_setting('action_masks', False)}."
        )


class Masks:
    """Reads the action masks of a batch of environments."""

    def __init__(self, env_batch: EnvBatch) -> None:
        actions = env_batch.spaces.actions
        if actions.discrete is None:
            raise ReliveError(
                f"action_masks cannot apply: the actions, {env_batch.spaces.action_space}, are continuous."
            )
        self._env_batch = env_batch
        self._actions = actions
        self._is_observed = any(field.path[:1] == (MASK_KEY,) for field in env_batch.spaces.fields)
        self._method = None if self._is_observed else _mask_method(env_batch)
        self._restarts_at_once = isinstance(env_batch, GymVectorAdapter) and env_batch.is_same_step_autoreset
        self._counts = counts = actions.discrete.counts
        self._discrete = actions.discrete
        self._is_length_ambiguous = actions.discrete.is_joint and sum(counts) == self._actions.count > max(counts)

    def source(self, info: Any) -> str:
        """Returns where the mask that comes with `info` is, or nothing if there is none."""
        if self._is_observed:
            return IN_OBSERVATION
        if isinstance(info, dict) and info.get(MASK_KEY) is not None:
            return IN_INFO
        return BY_METHOD if self._method else ""

    def find(
        self, env_index: int, observation: Any, info: Any, is_over: bool = False, is_first: bool = False
    ) -> Array | None:
        """Returns the legal actions, or None if there is no mask. A new run's first must show which form it has."""
        source = self.source(info)
        mask = None
        if source == IN_OBSERVATION:
            mask = observed_mask(observation)
        elif source == IN_INFO:
            mask = info[MASK_KEY]
        elif self._method and not (is_over and self._restarts_at_once):  # it would speak of the next episode
            mask = self._method(env_index)
        if mask is None:
            return None
        legal = legal_actions(mask, self._actions, "The environment's action mask")
        if self._is_length_ambiguous and _parts(_unnested(mask, self._discrete), self._counts) is None:
            raise ReliveError(
                f"The environment's action mask could be one for the {len(legal)} combinations, or for each element's "
                "choices. Give it as a tuple of arrays, one for each element."
            )
        if is_first and self._discrete.is_joint and _may_be_padded(mask, self._counts):
            raise ReliveError(
                f"The environment's action mask of shape {self._counts} could be one for the combinations, or "
                "a padded row for each element. Flatten it for the first; for the second, give the rows unpadded."
            )
        return legal

    def read(self, env_index: int, observation: Any, info: Any) -> Array:
        """Returns the legal actions of an episode that goes on, of which there must be one."""
        legal = self.find(env_index, observation, info)
        if legal is None:
            raise ReliveError(
                f"The environment gave no action mask. On every reset and step it needs {SOURCES}; "
                f"or train with {as_setting('action_masks', False)}."
            )
        if not self._actions.allows_any(legal):
            raise ReliveError(
                "The environment's action mask allows no action, but the episode is not over. "
                "End the episode there, or allow an action such as passing."
            )
        return legal

    def caveat(self, info: Any) -> str:
        """Returns what the user should know, if anything, of the masks that come with `info`."""
        if not self._restarts_at_once or self.source(info) != BY_METHOD:
            return ""
        return (
            f"In autoreset mode SAME_STEP, {_METHOD}() cannot be asked about an episode's last observation, so at a "
            f"time limit every action counts as legal in the learning target. Use another mode, or give {IN_INFO}."
        )

    def keep_idle_envs_legal(self) -> "Masks":
        """Gives legal actions to a vector environment's copies whose episodes nobody counts, as all must step."""
        env_batch = self._env_batch

        def first_legal(env_index: int) -> Any:
            observation = env_batch.begin(env_index, 0)
            if observation is NOT_YET:
                return self._actions.first()
            return self._actions.first(self.read(env_index, observation, env_batch.start_info(env_index)))

        if isinstance(env_batch, GymVectorAdapter):
            env_batch.idle_action = first_legal
        return self


def observed_mask(observation: Any) -> Any:
    """Returns the mask within an observation, if it has one."""
    return observation.get(MASK_KEY) if isinstance(observation, Mapping) else None


def _mask_method(env_batch: EnvBatch) -> Callable[[int], Any] | None:
    envs = env_batch.envs
    if isinstance(env_batch, GymVectorAdapter):
        vector = unwrapped(envs[0])
        if callable(method := _attribute(envs[0])):
            return _asked_once(env_batch, method)
        if isinstance(vector, gym.vector.AsyncVectorEnv):
            has_method = all(vector.call("has_wrapper_attr", _METHOD))  # asking a worker for what it lacks ends it
            return _asked_once(env_batch, lambda: vector.call(_METHOD)) if has_method else None
        if not isinstance(vector, gym.vector.SyncVectorEnv):
            return None
        envs = vector.envs
    methods = [_attribute(env) for env in envs]
    return (lambda env_index: methods[env_index]()) if all(map(callable, methods)) else None


def _asked_once(env_batch: GymVectorAdapter, ask_all: Callable[[], Any]) -> Callable[[int], Any]:
    """Returns a cached reader. Each answer is for all copies, and holds until the vector environment moves."""
    answer = functools.lru_cache(1)(lambda moves: ask_all())
    return lambda env_index: answer(env_batch.call_count)[env_index]


def _attribute(env: Any) -> Any:
    while not hasattr(env, _METHOD) and env is not unwrapped(env) and hasattr(env, "env"):
        env = env.env
    return getattr(env, _METHOD, None)
