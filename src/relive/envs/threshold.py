"""Gymnasium's `reward_threshold`, and whether an environment is still the registered task that it applies to."""

from typing import Any

import gymnasium as gym

from relive.envs.vector import declared_limit, unwrapped

# These leave each episode's rewards and length as they are.
_REWARD_PRESERVING = {
    *("OrderEnforcing", "PassiveEnvChecker", "TimeLimit", "RecordEpisodeStatistics", "RecordVideo", "HumanRendering"),
    *("RenderCollection", "FrameStackObservation", "TimeAwareObservation", "DelayObservation", "DictInfoToList"),
}
_NEUTRAL_ARGUMENTS = {"render_mode", "max_episode_steps", "num_envs", "vectorization_mode", "vector_kwargs"}


def registered_threshold(env: Any) -> float | None:
    """Returns the return at which the registry counts this environment as solved, or None."""
    threshold: float | None = getattr(_spec(env), "reward_threshold", None)
    return threshold


def difference_from_registered(env: Any) -> str:
    """Returns how an environment with a threshold differs from its registered task, or "" if it does not."""
    spec = _spec(env)
    registered = gym.registry.get(spec.id, spec)
    for name, value in spec.kwargs.items():
        if name not in _NEUTRAL_ARGUMENTS and repr(value) != repr(registered.kwargs.get(name)):
            return f"its argument {name} is not the registered one"
    if (limit := spec.kwargs.get("max_episode_steps") or declared_limit(env)) != registered.max_episode_steps:
        return f"its time limit is {limit or 'none'}, not {registered.max_episode_steps or 'none'}"
    own = {wrapper.name for wrapper in registered.additional_wrappers}
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        if type(env).__name__ not in own and not _preserves_rewards(type(env)):
            return f"{type(env).__name__} may change its rewards"
        env = env.env
    return next(filter(None, map(difference_from_registered, getattr(env, "envs", ()))), "")


def _spec(env: Any) -> Any:
    return getattr(unwrapped(env), "spec", None)


def _preserves_rewards(wrapper: type) -> bool:
    """Returns whether the wrapper's `step` is one of Gymnasium's that leaves rewards and episode ends alone."""
    owner = next(kind for kind in wrapper.__mro__ if "step" in vars(kind))
    passing = (gym.Wrapper, gym.ObservationWrapper, gym.ActionWrapper, gym.vector.VectorWrapper)
    passing += (gym.vector.VectorObservationWrapper, gym.vector.VectorActionWrapper)  # type: ignore[assignment]
    return owner in passing or (owner.__module__.startswith("gymnasium.") and owner.__name__ in _REWARD_PRESERVING)
