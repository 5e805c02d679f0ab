"""An environment with an automaton's task."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from relive.core import import_paths
from relive.core.errors import ReliveError, suggestion
from relive.core.types import LOGIC_STATE, TASK_ENDS, TASK_NEXT, TASK_REWARDS, Array
from relive.envs.episode_stats import checked_reward
from relive.envs.reward_machine.machine import Automaton

EVENTS_KEY = "events"
_HARMLESS = (
    gym.ObservationWrapper, gym.ActionWrapper, gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker, gym.wrappers.RecordEpisodeStatistics,
)  # fmt: skip


class RewardMachineWrapper(gym.Wrapper[Any, Any, Any, Any]):
    """Adds the logic state to each observation and the edges' rewards to the environment's, and ends in a final state.

    Each step's info also says what that step would have done from every other state.
    """

    def __init__(self, env: Any, automaton: Automaton) -> None:
        if not isinstance(env, gym.Env):
            raise ReliveError(
                f"A task needs one gymnasium.Env, not a {type(env).__name__}. For several copies, set envs or actors."
            )
        super().__init__(env)
        self.automaton, self._state = automaton, automaton.start
        self._detector = import_paths.resolve(automaton.detector, "task")
        if not (self._detector is None or import_paths.takes(self._detector, 3)):
            raise ReliveError(f"The task's detector, {automaton.detector}, is no function of (env, observation, info).")
        space = env.observation_space
        self._is_dict = isinstance(space, gym.spaces.Dict)
        parts = dict(space.spaces) if isinstance(space, gym.spaces.Dict) else {"observation": space}
        if LOGIC_STATE in parts:
            raise ReliveError(f"The observation has a {LOGIC_STATE} already. Remove task, or rename that key.")
        parts[LOGIC_STATE] = gym.spaces.Discrete(len(automaton.states))
        self.observation_space = gym.spaces.Dict(list(parts.items()))
        self._outcomes: dict[frozenset[str], tuple[Array, Array, Array]] = {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._state = self.automaton.start
        return self._observed(observation), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        nexts, rewards, ends = self._outcome(self._events(observation, info))
        rewards = rewards + self.automaton.env_reward_weight * checked_reward(reward)
        ends, before = np.maximum(ends, bool(terminated)), self._state
        self._state = int(nexts[before])
        # These come first, as a replay keeps only so many of an info's keys.
        own = {TASK_NEXT: nexts.copy(), TASK_REWARDS: rewards, TASK_ENDS: ends}
        info = own | info | own | {"is_success": self._state in self.automaton.accept}
        return self._observed(observation), float(rewards[before]), bool(ends[before]), truncated, info

    def unseen_events(self) -> list[str]:
        return [name for name in self.automaton.events if not any(name in seen for seen in self._outcomes)]

    def _observed(self, observation: Any) -> dict[str, Any]:
        return {**(observation if self._is_dict else {"observation": observation}), LOGIC_STATE: self._state}

    def _events(self, observation: Any, info: dict[str, Any]) -> frozenset[str]:
        known = self.automaton.events
        if self._detector is None and EVENTS_KEY not in info:
            return frozenset(name for name in known if np.any(info.get(name, False)))
        given = self._detector(self.env, observation, info) if self._detector else info[EVENTS_KEY]
        origin = "The task's detector" if self._detector else f"info[{EVENTS_KEY!r}]"
        if isinstance(given, Mapping):
            given = [name for name, is_on in given.items() if is_on]
        given = () if given is None else [given] if isinstance(given, str) else given
        if not isinstance(given, list | tuple | set | frozenset) or not all(isinstance(one, str) for one in given):
            raise ReliveError(f"{origin} must give the names of the events that happened, not {given!r}.")
        # An environment may tell of more than this task needs. A detector was written for it.
        if self._detector and (unknown := sorted(set(given) - set(known))):
            raise ReliveError(
                f"{origin} gave {unknown[0]!r}, which is not in its events.{suggestion(unknown[0], known)}"
            )
        return frozenset(given).intersection(known)

    def _outcome(self, happened: frozenset[str]) -> tuple[Array, Array, Array]:
        """From each state: the next, or -1 if it is final; the edge's reward; and whether that ends the episode."""
        if happened not in self._outcomes:
            automaton = self.automaton
            if automaton.exclusive_events and len(happened) > 1:
                raise ReliveError(
                    f"{' and '.join(sorted(happened))} happened in one step, but the task has exclusive_events. "
                    "Remove that, and say in the edges which comes first."
                )
            nexts, rewards = np.arange(len(automaton.states), dtype=float), np.zeros(len(automaton.states))
            for edge in automaton._taken(happened):
                nexts[edge.source], rewards[edge.source] = edge.target, edge.reward
            final = sorted(automaton.final)
            ends, nexts[final] = np.isin(nexts, final).astype(float), -1
            self._outcomes[happened] = nexts, rewards, ends
        return self._outcomes[happened]


def find_task(env: Any) -> Automaton | None:
    """That of the outermost such wrapper."""
    while isinstance(env, gym.Wrapper) and not isinstance(env, RewardMachineWrapper):
        env = env.env
    return env.automaton if isinstance(env, RewardMachineWrapper) else None


def meddler(env: Any) -> str:
    """The name of a wrapper around the task's that may change a step's reward or termination, or else nothing."""
    while isinstance(env, gym.Wrapper) and not isinstance(env, RewardMachineWrapper):
        if not (isinstance(env, _HARMLESS) or type(env).step is gym.Wrapper.step):
            return type(env).__name__
        env = env.env
    return ""
