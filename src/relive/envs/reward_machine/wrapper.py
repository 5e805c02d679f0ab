"""The wrapper that runs a reward machine alongside an environment."""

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
_REWARD_PRESERVING = (
    gym.ObservationWrapper,
    gym.ActionWrapper,
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.RecordEpisodeStatistics,
)


class RewardMachineWrapper(gym.Wrapper[Any, Any, Any, Any]):
    """Adds the machine state to observations and edge rewards to rewards, and terminates in a final state.

    Each step's info also has the next state, reward and termination from every other machine state, for counterfactual
    experience (CRM).
    """

    def __init__(self, env: Any, automaton: Automaton) -> None:
        if not isinstance(env, gym.Env):
            raise ReliveError(
                f"A task needs one gymnasium.Env, not a {type(env).__name__}. For several copies, set envs or actors."
            )
        super().__init__(env)
        self.automaton = automaton
        self._state = automaton.start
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
        """Resets the environment, and returns the machine to its start state."""
        observation, info = self.env.reset(seed=seed, options=options)
        self._state = self.automaton.start
        return self._with_machine_state(observation), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Steps the environment, and then the machine on that step's events."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        next_states, rewards, ends = self._transitions(self._events(observation, info))
        rewards = rewards + self.automaton.env_reward_weight * checked_reward(reward)
        ends = np.maximum(ends, bool(terminated))
        previous_state = self._state
        self._state = int(next_states[previous_state])
        # These come first, as the replay buffer keeps only so many of an info's keys.
        counterfactuals = {TASK_NEXT: next_states.copy(), TASK_REWARDS: rewards, TASK_ENDS: ends}
        info = counterfactuals | info | counterfactuals | {"is_success": self._state in self.automaton.accept}
        return (
            self._with_machine_state(observation),
            float(rewards[previous_state]),
            bool(ends[previous_state]),
            truncated,
            info,
        )

    def unseen_events(self) -> list[str]:
        """Returns the machine's events that have not happened in any step so far."""
        return [name for name in self.automaton.events if not any(name in seen for seen in self._outcomes)]

    def _with_machine_state(self, observation: Any) -> dict[str, Any]:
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
        # An environment may report more events than this task needs. A detector was written for it.
        if self._detector and (unknown := sorted(set(given) - set(known))):
            raise ReliveError(
                f"{origin} gave {unknown[0]!r}, which is not in its events.{suggestion(unknown[0], known)}"
            )
        return frozenset(given).intersection(known)

    def _transitions(self, happened: frozenset[str]) -> tuple[Array, Array, Array]:
        """Returns each machine state's next state (-1 from a final one), reward and termination, as [states]."""
        if happened not in self._outcomes:
            automaton = self.automaton
            if automaton.exclusive_events and len(happened) > 1:
                raise ReliveError(
                    f"{' and '.join(sorted(happened))} happened in one step, but the task has exclusive_events. "
                    "Remove that, and say in the edges which comes first."
                )
            next_states = np.arange(len(automaton.states), dtype=float)
            rewards = np.zeros(len(automaton.states))
            for edge in automaton._taken(happened):
                next_states[edge.source] = edge.target
                rewards[edge.source] = edge.reward
            final = sorted(automaton.final)
            ends = np.isin(next_states, final).astype(float)
            next_states[final] = -1
            self._outcomes[happened] = next_states, rewards, ends
        return self._outcomes[happened]


def find_reward_machine(env: Any) -> Automaton | None:
    """Returns the reward machine of the outermost RewardMachineWrapper in `env`, or None."""
    while isinstance(env, gym.Wrapper) and not isinstance(env, RewardMachineWrapper):
        env = env.env
    return env.automaton if isinstance(env, RewardMachineWrapper) else None


def reward_changing_wrapper(env: Any) -> str:
    """Returns the name of a wrapper outside the reward machine's that may change rewards or terminations, or ""."""
    while isinstance(env, gym.Wrapper) and not isinstance(env, RewardMachineWrapper):
        if not (isinstance(env, _REWARD_PRESERVING) or type(env).step is gym.Wrapper.step):
            return type(env).__name__
        env = env.env
    return ""
