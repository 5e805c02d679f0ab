"""Finds wrappers that normalise by running statistics, which no saved policy or checkpoint would hold."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym

from relive.core.errors import ReliveError

# By the attribute that holds the statistics: the harm, and the remedy.
_KINDS = {
    "obs_rms": (
        "keeps running statistics that a saved policy would not have, so in validation, evaluation and export the "
        "policy would see other numbers than it learned from.",
        "Remove it, and any clipping after it: relive standardises observations itself, and keeps the statistics in "
        "the policy.",
    ),
    "return_rms": (
        "rescales rewards by running statistics, so old and new experience would disagree, and scores could not be "
        "compared.",
        "Remove it, and any clipping after it: relive scales rewards itself.",
    ),
}


def running_normalizers(env: Any) -> Iterator[tuple[str, str]]:
    """Yields the harm and the remedy for each such wrapper. One with frozen statistics is harmless."""
    while env is not None:
        if isinstance(env, gym.vector.AsyncVectorEnv):
            for attribute, (harm, remedy) in _KINDS.items():
                if _workers_have(env, attribute) and (
                    not _workers_have(env, "update_running_mean") or any(env.get_attr("update_running_mean"))
                ):
                    yield f"A wrapper in the vector environment {harm}", remedy
        for attribute, (harm, remedy) in _KINDS.items():
            if attribute in getattr(env, "__dict__", {}) and getattr(env, "update_running_mean", True):
                yield f"{type(env).__name__} {harm}", remedy
        if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
            env = env.env
        else:
            env = env.envs[0] if isinstance(env, gym.vector.SyncVectorEnv) else None


def _workers_have(env: Any, attribute: str) -> bool:
    return all(env.call("has_wrapper_attr", attribute))  # asking a worker for what it lacks ends it


def refuse_running_normalizers(env: Any) -> None:
    """Raises if `env` has a wrapper that normalises observations or rewards by running statistics."""
    if found := list(running_normalizers(env)):
        raise ReliveError("\n".join(f"{harm} {remedy}" for harm, remedy in found))
