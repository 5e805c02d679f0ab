"""One interface to several environments, whether copies that relive made or a Gymnasium vector environment.

A round is: `begin` for each environment with no open episode, one `send`, then `receive` for each that was sent an
action.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from relive.core.errors import ReliveError
from relive.envs.atari import STEPS_PER_SEED, AtariGame, is_atari
from relive.envs.factory import OLD_RESET, OLD_STEP, EnvSource, close_env, raising_modules
from relive.envs.global_generators import EpisodeGenerators
from relive.envs.spaces import Spaces

Outcome = tuple[Any, Any, Any, Any, dict[str, Any]]  # observation, reward, terminated, truncated, info
NOT_YET = object()  # from `begin`: this environment's next episode starts only after this round


class EnvBatch(Protocol):
    """`count` environments with the same spaces, each addressed by its index and reset on its own."""

    count: int
    spaces: Spaces
    envs: Sequence[Any]
    seeds_each_episode: bool
    steps_per_seed: int  # where seeding is slow: in training, the fewest training steps between seeded resets
    steps_in_background: bool  # between `send` and `receive`

    def begin(self, env_index: int, seed: int | None) -> Any:
        """Starts an environment's next episode, and returns its first observation or NOT_YET."""

    def start_info(self, env_index: int) -> dict[str, Any]:
        """Returns the info that came with the observation that `begin` last gave."""

    def peek(self, seed: int) -> Any:
        """Does `begin(0, seed)` ahead of time. If that call comes next, it does not reset again."""

    def send(self, actions: dict[int, Any]) -> None:
        """Submits this round's actions, by env index."""

    def receive(self, env_index: int) -> Outcome:
        """Returns the observation, reward, terminated, truncated and info for the action sent to an environment."""

    def abandon(self) -> None:
        """Discards all open episodes."""

    def close(self) -> None:
        """Closes the environments, unless the user made them."""


def open_env_batch(source: EnvSource, count: int | None = None, usual: int = 1, **extra_kwargs: Any) -> EnvBatch:
    """Returns `count` copies of an environment, or an adapter if it is a vector environment.

    Without `count`, it makes up to `usual` copies, as far as that is possible.
    """
    make = functools.partial(source.make, **extra_kwargs)
    is_ours = not source.is_instance
    envs = [make()]
    try:
        if isinstance(first := envs[0], gym.vector.VectorEnv):
            if count not in (None, first.num_envs):
                raise ReliveError(
                    f"envs={count} cannot apply: the vector environment has {first.num_envs}. Remove envs."
                )
            return GymVectorAdapter(first, is_ours)
        if count is None and is_ours:
            with contextlib.suppress(Exception):  # the first was made, so the cause is a limit such as one licence
                while len(envs) < usual and unwrapped(env := make()) is not unwrapped(first):
                    envs.append(env)
        while len(envs) < (count or 1):
            envs.append(make())
        if len({id(unwrapped(env)) for env in envs}) < len(envs):
            raise ReliveError(
                f"envs={count} cannot apply to one environment that is already made. "
                "Give its id, or a function that makes a new one on each call."
            )
        return SyncEnvBatch(envs, is_ours)
    except BaseException:
        if is_ours:
            for env in envs:
                close_env(env)
        raise


def unwrapped(env: Any) -> Any:
    """Returns `env.unwrapped`, or `env` if it has no such attribute."""
    return getattr(env, "unwrapped", env)


def time_limit(env_batch: EnvBatch) -> int | None:
    """Returns the first environment's declared limit on episode steps, or None."""
    return declared_limit(env_batch.envs[0])


def declared_limit(outermost: Any) -> int | None:
    """Returns the tightest TimeLimit wrapper's limit, or else the spec's `max_episode_steps`, or None."""
    env = outermost
    limits = []
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            limits.append(int(env._max_episode_steps))
        env = env.env
    limit: int | None = getattr(getattr(outermost, "spec", None), "max_episode_steps", None)
    return min(limits, default=limit)


class SyncEnvBatch:
    """An EnvBatch of ordinary environments. Each steps only in `receive`, so a run can stop at any step."""

    seeds_each_episode = True

    def __init__(self, envs: list[Any], is_ours: bool) -> None:
        self.envs: Sequence[Any] = envs
        self.count = len(envs)
        self._is_ours = is_ours
        self.spaces = Spaces(envs[0].observation_space, envs[0].action_space)
        self.steps_per_seed = STEPS_PER_SEED if is_atari(envs[0]) else 0
        self.steps_in_background = all(isinstance(env, AtariGame) for env in envs)  # a wrapper might change the action
        self._actions: dict[int, Any] = {}
        self._start_infos: list[dict[str, Any]] = [{}] * self.count
        self._peeked: dict[tuple[int, int | None], Any] = {}
        self._generators = EpisodeGenerators(1 if self.steps_in_background else self.count)
        self._latest: list[Any] = [None] * self.count

    def begin(self, env_index: int, seed: int | None) -> Any:
        """Resets one environment with `seed`, and returns its first observation."""
        peeked = self._peeked
        self._peeked = {}
        if (env_index, seed) in peeked:
            return peeked[env_index, seed]
        result = self._generators.reset(env_index, seed, lambda: _reset(self.envs[env_index], seed))
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise ReliveError(f"The environment's reset does not return an observation and an info dict. {OLD_RESET}")
        self._latest[env_index], self._start_infos[env_index] = result
        return result[0]

    def start_info(self, env_index: int) -> dict[str, Any]:
        """Returns the info of an environment's latest reset."""
        return self._start_infos[env_index]

    def peek(self, seed: int) -> Any:
        """Resets environment 0, and keeps its observation for a `begin` with the same seed."""
        self._peeked = {(0, seed): self.begin(0, seed)}
        return self._peeked[0, seed]

    def send(self, actions: dict[int, Any]) -> None:
        """Holds the actions for `receive`. Atari games start emulating them at once."""
        self._actions = actions
        if self.steps_in_background:
            for env_index, action in actions.items():
                self.envs[env_index].start_step(action)

    def receive(self, env_index: int) -> Outcome:
        """Steps one environment, and returns its result after checking it against Gymnasium's interface."""
        outcome: Outcome = self._generators.step(
            env_index, _step, env=self.envs[env_index], action=self._actions[env_index]
        )
        if not isinstance(outcome, (tuple, list)) or len(outcome) != 5:
            raise ReliveError(OLD_STEP)
        if type(outcome[2]) is not bool or type(outcome[3]) is not bool:
            _check_done_flags(outcome[2], outcome[3])
        if outcome[0] is None and outcome[2]:  # nothing is learned from a terminal observation, so any will do
            return self._latest[env_index], *outcome[1:]
        if outcome[0] is None and outcome[3]:
            raise ReliveError(
                "step returned None as the last observation of a truncated episode, whose value is still needed. "
                "Return the observation there, or terminated=True if nothing can follow."
            )
        self._latest[env_index] = outcome[0]
        return outcome

    def abandon(self) -> None:
        """Does nothing, since `begin` may be called at any time."""

    def close(self) -> None:
        """Closes the environments, unless the user made them."""
        if self._is_ours:
            for env in self.envs:
                close_env(env)


def _reset(env: Any, seed: int | None) -> Any:
    try:
        return env.reset(seed=seed)
    except (TypeError, ValueError) as error:
        if _is_old_gym_error(error):
            raise ReliveError(f"Gymnasium could not use the environment's reset: {error}. {OLD_RESET}") from None
        raise


def _step(env: Any, action: Any) -> Any:
    try:
        return env.step(action)
    except ValueError as error:
        if _is_old_gym_error(error):
            raise ReliveError(OLD_STEP) from None
        raise


def _is_old_gym_error(error: Exception) -> bool:
    """Returns whether a Gymnasium wrapper, and not the user's code, failed on the old Gym interface."""
    is_wrappers = raising_modules(error)[-1].startswith(("gymnasium.core", "gymnasium.wrappers", "gymnasium.vector"))
    return is_wrappers and any(sign in str(error) for sign in ("unpack", "argument 'options'", "argument 'seed'"))


def _check_done_flags(*ends: Any) -> None:
    """Raises unless each flag is boolean-like. An info dict in the wrong place would end every episode."""
    for end in ends:
        is_number = isinstance(end, np.bool_ | int) or (np.size(end) == 1 and np.asarray(end).dtype.kind in "biuf")
        if not is_number and end is not None:
            raise ReliveError(
                f"terminated and truncated must each be true or false, not {end!r}. "
                "Return (observation, reward, terminated, truncated, info) from step."
            )


class GymVectorAdapter:
    """An EnvBatch over a Gymnasium vector environment, in any autoreset mode.

    It is seeded only once, and an autoreset is never reported as a step.
    """

    seeds_each_episode = False
    steps_in_background = False
    steps_per_seed = 0

    def __init__(self, env: Any, is_ours: bool) -> None:
        self.envs: Sequence[Any] = [env]
        self._env = env
        self._is_ours = is_ours
        self.count: int = env.num_envs
        self.spaces = Spaces(env.single_observation_space, env.single_action_space)
        # Gymnasium shares one metadata dict among environments of a class, so the attribute is the surer.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self.is_same_step_autoreset = self._mode == AutoresetMode.SAME_STEP
        self._generators = EpisodeGenerators(1)
        self.call_count = 0  # how often it has been stepped or reset
        # The action of a sub-environment that was sent none, since all step together.
        self.idle_action: Callable[[int], Any] = lambda env_index: self.spaces.actions.first()
        self.abandon()

    def abandon(self) -> None:
        """Discards all open episodes, so that the next `begin` resets the whole vector environment."""
        self._observations: list[Any] = []
        self._ended = np.zeros(self.count, bool)  # and not yet reset

    def begin(self, env_index: int, seed: int | None) -> Any:
        """Returns a sub-environment's first observation, or NOT_YET if its autoreset needs another step."""
        if not self._observations:
            observations, infos = self._generators.reset(0, seed, lambda: _reset(self._env, seed))
            self._store(observations, [infos] * self.count)
        elif self._ended[env_index] and self._mode == AutoresetMode.DISABLED:
            self._reset_ended()
        return NOT_YET if self._ended[env_index] else self._observations[env_index]

    def start_info(self, env_index: int) -> dict[str, Any]:
        """Returns the info that came with the observation that `begin` last gave."""
        infos = self._start_infos[env_index]
        return infos[env_index] if isinstance(infos, list) else _env_info(infos, env_index)

    def peek(self, seed: int) -> Any:
        """Returns the first sub-environment's observation, resetting only if no episode is open."""
        return self.begin(0, seed)

    def _reset_ended(self) -> None:
        def flat(env_index: int) -> Any:
            return np.array(gym.spaces.flatten(self.spaces.observation_space, self._observations[env_index]))

        running = {env_index: flat(env_index) for env_index in range(self.count) if not self._ended[env_index]}
        observations, infos = self._env.reset(options={"reset_mask": self._ended.copy()})
        both = zip(self._ended, self._start_infos, strict=True)
        self._store(observations, [infos if ended else old for ended, old in both])
        if not all(np.array_equal(before, flat(env_index)) for env_index, before in running.items()):
            raise ReliveError(
                "The vector environment ignores reset_mask: resetting one sub-environment changed the others. "
                "Make it with autoreset_mode NEXT_STEP or SAME_STEP."
            )
        self._ended[:] = False

    def send(self, actions: dict[int, Any]) -> None:
        """Steps the vector environment. A sub-environment that is sent no action takes `idle_action`."""
        per_env = [
            actions[env_index] if env_index in actions else self.idle_action(env_index)
            for env_index in range(self.count)
        ]
        space = self.spaces.action_space
        empty: Any = create_empty_array(space, self.count)
        batch = concatenate(space, per_env, empty)
        outcome = self._generators.step(0, _step, env=self._env, action=batch)
        observations, self._rewards, self._terminated, self._truncated, self._infos = outcome
        self._store(observations, [self._infos] * self.count)
        if not self.is_same_step_autoreset:
            self._ended = np.logical_or(self._terminated, self._truncated)

    def receive(self, env_index: int) -> Outcome:
        """Returns one sub-environment's result, with the final observation and info if it was reset in that step."""
        observation = self._observations[env_index]
        infos = self._infos
        terminated = self._terminated[env_index]
        truncated = self._truncated[env_index]
        has_restarted = self.is_same_step_autoreset and (terminated or truncated)
        if isinstance(infos, list):  # from Gymnasium's DictInfoToList
            info = infos[env_index].get("final_info", {}) if has_restarted else infos[env_index]
            observation = infos[env_index]["final_obs"] if has_restarted else observation
            return observation, self._rewards[env_index], terminated, truncated, info
        if has_restarted:
            observation = infos["final_obs"][env_index]
            infos = infos.get("final_info", {})
        return observation, self._rewards[env_index], terminated, truncated, _env_info(infos, env_index)

    def _store(self, observations: Any, infos: list[Any]) -> None:
        self._observations = list(iterate(self._env.observation_space, observations))
        self._start_infos = infos
        self.call_count += 1

    def close(self) -> None:
        """Closes the vector environment, unless the user made it."""
        if self._is_ours:
            self._env.close()


def _env_info(infos: dict[str, Any], env_index: int) -> dict[str, Any]:
    """Returns one sub-environment's info. In a vector info, `_key` marks the sub-environments that gave `key`."""
    info = {}
    for key, values in infos.items():
        if not str(key).startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][env_index]):
            if isinstance(values, dict):
                info[key] = _env_info(values, env_index)
            elif isinstance(values, np.ndarray) and values.ndim:
                info[key] = values[env_index]
    return info
