"""Several environments behind one interface, whether copies that we made or a user's vector environment.

A round is: `begin` for each lane with no open episode, one `send`, then `receive` for each lane sent an action.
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
NOT_YET = object()  # the lane's next episode begins only after this round


class EnvBatch(Protocol):
    count: int
    spaces: Spaces
    envs: Sequence[Any]
    seeds_each_episode: bool
    steps_per_seed: int  # where seeding is slow: in training, episodes follow on unseeded for at least this long
    steps_in_background: bool  # between `send` and `receive`

    def begin(self, env_index: int, seed: int | None) -> Any:
        """The first observation of the lane's next episode, or NOT_YET."""

    def start_info(self, env_index: int) -> dict[str, Any]:
        """What came with the observation that `begin` last gave."""

    def peek(self, seed: int) -> Any:
        """`begin` for lane 0, ahead of time: when it follows with the same seed, there is no second reset."""

    def send(self, actions: dict[int, Any]) -> None: ...

    def receive(self, env_index: int) -> Outcome: ...

    def abandon(self) -> None:
        """Gives up all open episodes."""

    def close(self) -> None: ...


def open_env_batch(source: EnvSource, count: int | None = None, usual: int = 1, **extra_kwargs: Any) -> EnvBatch:
    """`count` copies; by default the `usual` number if more can be made, or as many as a vector environment has."""
    make, is_ours = functools.partial(source.make, **extra_kwargs), not source.is_instance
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
                while len(envs) < usual and innermost(env := make()) is not innermost(first):
                    envs.append(env)
        while len(envs) < (count or 1):
            envs.append(make())
        if len({id(innermost(env)) for env in envs}) < len(envs):
            raise ReliveError(
                f"envs={count} cannot apply to one environment that is already made. "
                "Give its id, or a function that makes a new one on each call."
            )
        return SyncEnvBatch(envs, is_ours)
    except BaseException:
        for env in envs if is_ours else ():
            close_env(env)
        raise


def innermost(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def time_limit(env_batch: EnvBatch) -> int | None:
    return declared_limit(env_batch.envs[0])


def declared_limit(outermost: Any) -> int | None:
    """The most steps that an episode can take, if the environment declares it."""
    env, limits = outermost, []
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            limits.append(int(env._max_episode_steps))
        env = env.env
    limit: int | None = getattr(getattr(outermost, "spec", None), "max_episode_steps", None)
    return min(limits, default=limit)


class SyncEnvBatch:
    """Ordinary environments. Each steps only when its result is asked for, so a run can stop at any step."""

    seeds_each_episode = True

    def __init__(self, envs: list[Any], is_ours: bool) -> None:
        self.envs: Sequence[Any] = envs
        self.count, self._is_ours = len(envs), is_ours
        self.spaces = Spaces(envs[0].observation_space, envs[0].action_space)
        self.steps_per_seed = STEPS_PER_SEED if is_atari(envs[0]) else 0
        self.steps_in_background = all(isinstance(env, AtariGame) for env in envs)  # a wrapper might change the action
        self._actions: dict[int, Any] = {}
        self._start_infos: list[dict[str, Any]] = [{}] * self.count
        self._peeked: dict[tuple[int, int | None], Any] = {}
        self._generators = EpisodeGenerators(1 if self.steps_in_background else self.count)
        self._latest: list[Any] = [None] * self.count

    def begin(self, env_index: int, seed: int | None) -> Any:
        peeked, self._peeked = self._peeked, {}
        if (env_index, seed) in peeked:
            return peeked[env_index, seed]
        result = self._generators.reset(env_index, seed, lambda: _reset(self.envs[env_index], seed))
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise ReliveError(f"The environment's reset does not return an observation and an info dict. {OLD_RESET}")
        self._latest[env_index], self._start_infos[env_index] = result
        return result[0]

    def start_info(self, env_index: int) -> dict[str, Any]:
        return self._start_infos[env_index]

    def peek(self, seed: int) -> Any:
        self._peeked = {(0, seed): self.begin(0, seed)}
        return self._peeked[0, seed]

    def send(self, actions: dict[int, Any]) -> None:
        self._actions = actions
        if self.steps_in_background:
            for env_index, action in actions.items():
                self.envs[env_index].start_step(action)

    def receive(self, env_index: int) -> Outcome:
        outcome: Outcome = self._generators.step(env_index, _step, self.envs[env_index], self._actions[env_index])
        if not isinstance(outcome, tuple | list) or len(outcome) != 5:
            raise ReliveError(OLD_STEP)
        if type(outcome[2]) is not bool or type(outcome[3]) is not bool:
            _check_ends(outcome[2], outcome[3])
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
        pass  # `begin` may be called at any time

    def close(self) -> None:
        for env in self.envs if self._is_ours else ():
            close_env(env)


def _reset(env: Any, seed: int | None) -> Any:
    try:
        return env.reset(seed=seed)
    except (TypeError, ValueError) as error:
        if _met_old_interface(error):
            raise ReliveError(f"Gymnasium could not use the environment's reset: {error}. {OLD_RESET}") from None
        raise


def _step(env: Any, action: Any) -> Any:
    try:
        return env.step(action)
    except ValueError as error:
        if _met_old_interface(error):
            raise ReliveError(OLD_STEP) from None
        raise


def _met_old_interface(error: Exception) -> bool:
    """Whether a wrapper of Gymnasium's tripped on it before we could look. The user's own errors stay theirs."""
    is_wrappers = raising_modules(error)[-1].startswith(("gymnasium.core", "gymnasium.wrappers", "gymnasium.vector"))
    return is_wrappers and any(sign in str(error) for sign in ("unpack", "argument 'options'", "argument 'seed'"))


def _check_ends(*ends: Any) -> None:
    """Anything has a truth value, so an info dict in the wrong place would quietly end every episode."""
    for end in ends:
        is_number = isinstance(end, np.bool_ | int) or (np.size(end) == 1 and np.asarray(end).dtype.kind in "biuf")
        if not is_number and end is not None:
            raise ReliveError(
                f"terminated and truncated must each be true or false, not {end!r}. "
                "Return (observation, reward, terminated, truncated, info) from step."
            )


class GymVectorAdapter:
    """A Gymnasium vector environment in any autoreset mode. It is seeded once, and a reset is never a step."""

    seeds_each_episode = steps_in_background = False
    steps_per_seed = 0

    def __init__(self, env: Any, is_ours: bool) -> None:
        self.envs: Sequence[Any] = [env]
        self._env, self._is_ours = env, is_ours
        self.count: int = env.num_envs
        self.spaces = Spaces(env.single_observation_space, env.single_action_space)
        # Gymnasium shares one metadata dict among environments of a class, so the attribute is the surer.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self.restarts_at_once = self._mode == AutoresetMode.SAME_STEP
        self._generators = EpisodeGenerators(1)
        self.moves = 0  # how often it has been stepped or reset
        # What a lane that was sent no action does, since all lanes step together.
        self.idle_action: Callable[[int], Any] = lambda env_index: self.spaces.actions.decode(0)
        self.abandon()

    def abandon(self) -> None:
        self._observations: list[Any] = []
        self._ended = np.zeros(self.count, bool)  # and not yet reset

    def begin(self, env_index: int, seed: int | None) -> Any:
        if not self._observations:
            observations, infos = self._generators.reset(0, seed, lambda: _reset(self._env, seed))
            self._take(observations, [infos] * self.count)
        elif self._ended[env_index] and self._mode == AutoresetMode.DISABLED:
            self._reset_ended()
        return NOT_YET if self._ended[env_index] else self._observations[env_index]

    def start_info(self, env_index: int) -> dict[str, Any]:
        infos = self._start_infos[env_index]
        return infos[env_index] if isinstance(infos, list) else _env_info(infos, env_index)

    def peek(self, seed: int) -> Any:
        return self.begin(0, seed)

    def _reset_ended(self) -> None:
        def flat(env_index: int) -> Any:
            return np.array(gym.spaces.flatten(self.spaces.observation_space, self._observations[env_index]))

        running = {env_index: flat(env_index) for env_index in range(self.count) if not self._ended[env_index]}
        observations, infos = self._env.reset(options={"reset_mask": self._ended.copy()})
        both = zip(self._ended, self._start_infos, strict=True)
        self._take(observations, [infos if ended else old for ended, old in both])
        if not all(np.array_equal(before, flat(env_index)) for env_index, before in running.items()):
            raise ReliveError(
                "The vector environment ignores reset_mask: resetting one lane changed the others. "
                "Make it with autoreset_mode NEXT_STEP or SAME_STEP."
            )
        self._ended[:] = False

    def send(self, actions: dict[int, Any]) -> None:
        each = [
            actions[env_index] if env_index in actions else self.idle_action(env_index)
            for env_index in range(self.count)
        ]
        space = self.spaces.action_space
        empty: Any = create_empty_array(space, self.count)
        batch = concatenate(space, each, empty)
        outcome = self._generators.step(0, _step, self._env, batch)
        observations, self._rewards, self._terminated, self._truncated, self._infos = outcome
        self._take(observations, [self._infos] * self.count)
        if not self.restarts_at_once:
            self._ended = np.logical_or(self._terminated, self._truncated)

    def receive(self, env_index: int) -> Outcome:
        observation, infos = self._observations[env_index], self._infos
        terminated, truncated = self._terminated[env_index], self._truncated[env_index]
        has_restarted = self.restarts_at_once and (terminated or truncated)
        if isinstance(infos, list):  # from Gymnasium's DictInfoToList
            info = infos[env_index].get("final_info", {}) if has_restarted else infos[env_index]
            observation = infos[env_index]["final_obs"] if has_restarted else observation
            return observation, self._rewards[env_index], terminated, truncated, info
        if has_restarted:
            observation, infos = infos["final_obs"][env_index], infos.get("final_info", {})
        return observation, self._rewards[env_index], terminated, truncated, _env_info(infos, env_index)

    def _take(self, observations: Any, infos: list[Any]) -> None:
        self._observations, self._start_infos = list(iterate(self._env.observation_space, observations)), infos
        self.moves += 1

    def close(self) -> None:
        if self._is_ours:
            self._env.close()


def _env_info(infos: dict[str, Any], env_index: int) -> dict[str, Any]:
    """Each key's twin with an underscore says which lanes gave it."""
    info = {}
    for key, values in infos.items():
        if not str(key).startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][env_index]):
            if isinstance(values, dict):
                info[key] = _env_info(values, env_index)
            elif isinstance(values, np.ndarray) and values.ndim:
                info[key] = values[env_index]
    return info
