"""A PettingZoo environment, parallel or turn-based, as a Gymnasium one that shows whoever is to move."""

import copy
import functools
import statistics
import sys
from collections.abc import Callable, Generator
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np

from relive.core.errors import ReliveError, import_extra
from relive.core.observation_spec import MASK_KEY
from relive.envs.episode_stats import checked_reward

Others = Literal["policy", "random"]
MOVER = "player"  # in info: the number of the player whose observation this is
_TRIAL_GAMES, _TRIAL_STEPS = 30, 3000
_MOST_DEALS = 100


class Turn(NamedTuple):
    """A player is to move, or has left. `reward` is all that it has gained since its last action."""

    player: int
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]

    @property
    def has_left(self) -> bool:
        return self.terminated or self.truncated


# Gives the players who have left and then, unless the game is over, the one to move, whose action it is then sent.
Course = Generator[list[Turn], Any, None]


def has_players(env: Any) -> bool:
    library = sys.modules.get("pettingzoo")
    return library is not None and isinstance(env, library.AECEnv | library.ParallelEnv)


def registered_game(env_id: str) -> Callable[..., Any] | None:
    """What makes the environment of one of PettingZoo's own ids, such as classic/tictactoe-v3."""
    is_its_own = env_id.partition("/")[0] in ("atari", "butterfly", "classic", "sisl")
    library = import_extra("pettingzoo", env_id, "pettingzoo") if is_its_own else sys.modules.get("pettingzoo")
    for kind in ("parallel", "aec"):
        if library and env_id in getattr(library, f"{kind}_registry", ()):
            return functools.partial(library.make, kind, env_id)
    return None


class PettingZooAdapter(gym.Env[Any, Any]):
    """A step is one player's action, and the return is the mean of the players' returns.

    Against `random` others it is instead one player's game, in a seat that is drawn for each episode.
    `turns` tells what the last reset or step brought each player.
    """

    def __init__(self, env: Any, others: Others | None) -> None:
        self._env, self._names = env, list(getattr(env, "possible_agents", ()))
        if not self._names:
            raise ReliveError("The PettingZoo environment has no possible_agents. List every player that may appear.")
        self.players, self._numbers = len(self._names), {name: i for i, name in enumerate(self._names)}
        self.observation_space, self.action_space = (self._shared_space(kind) for kind in ("observation", "action"))
        self.metadata, self.is_turn_based = getattr(env, "metadata", {}), hasattr(env, "agent_iter")
        self.render_mode = getattr(env.unwrapped, "render_mode", None)
        self._random_actions, self.turns = copy.deepcopy(self.action_space), list[Turn]()
        self.others: Others = others or ("random" if self._are_opposed() else "policy")

    def against(self, others: Others | None) -> "PettingZooAdapter":
        """The same environment, with others in the seats."""
        return PettingZooAdapter(self._env, others)

    def _shared_space(self, kind: str) -> Any:
        first, *rest = (getattr(self._env, f"{kind}_space")(name) for name in self._names)
        for name, space in zip(self._names[1:], rest, strict=True):
            if space != first:
                raise ReliveError(
                    f"All players share one policy, but {self._names[0]} has the {kind} space {first}, and {name} has "
                    f"{space}. Give them one space, for example by padding, as SuperSuit's wrappers do."
                )
        return first

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        for _ in range(_MOST_DEALS):
            self._start(seed)
            self._seat = int(self.np_random.integers(self.players))
            self._play_others()
            if self.turns and not self.turns[-1].has_left:
                self._owed, self._latest = self._gains(), self.turns[-1]
                return self._latest.observation, self._latest.info | {MOVER: self._latest.player}
            seed = int(self.np_random.integers(2**31))
        raise ReliveError("The PettingZoo environment has no player to move after a reset. Its reset must fill agents.")

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.turns = self._course.send(action)
        self._play_others()
        reward, self._owed = self._owed + self._gains(), 0.0
        turn = self.turns[-1] if self.turns else self._latest._replace(truncated=True)
        self._latest = turn = turn._replace(observation=self._latest.observation) if turn.observation is None else turn
        return turn.observation, reward, turn.terminated, turn.truncated, turn.info | {MOVER: turn.player}

    @property
    def unwrapped(self) -> Any:
        return self._env.unwrapped

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def _gains(self) -> float:
        return sum(turn.reward for turn in self.turns) / (self.players if self.others == "policy" else 1)

    def _start(self, seed: int | None) -> None:
        self._random_actions.seed(int(self.np_random.integers(2**31)))
        self._course = self._in_turns(seed) if self.is_turn_based else self._at_once(seed)
        self.turns = next(self._course)

    def _play_others(self) -> None:
        while self.others == "random":
            own = [turn for turn in self.turns if turn.player == self._seat]
            if own or not self.turns or self.turns[-1].has_left:
                self.turns = own[:1]
                return
            self._move_at_random()

    def _move_at_random(self) -> None:
        turn = self.turns[-1]
        mask = (turn.observation if isinstance(turn.observation, dict) else {}).get(MASK_KEY, turn.info.get(MASK_KEY))
        if isinstance(self.action_space, gym.spaces.Discrete) and mask is not None:
            mask = np.asarray(mask, np.int8)
        self.turns = self._course.send(self._random_actions.sample(mask))

    def _are_opposed(self) -> bool:
        """Whether, in random play, one player's gain is mostly another's loss."""
        self.np_random, games, steps = np.random.default_rng(0), list[list[float]](), 0
        while len(games) < _TRIAL_GAMES and steps < _TRIAL_STEPS:
            self._start(len(games))
            games.append([0.0] * self.players)
            while True:
                for turn in self.turns:
                    games[-1][turn.player] += turn.reward
                steps += 1
                if not self.turns or self.turns[-1].has_left or steps >= _TRIAL_STEPS:
                    break
                self._move_at_random()
        apart = sum(map(statistics.pvariance, zip(*games, strict=True)))
        if not apart:  # random play never scores, as in chess
            return self.is_turn_based and self.players == 2
        return bool(statistics.pvariance([sum(returns) for returns in games]) < 0.5 * apart)

    def _turn(self, name: Any, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> Turn:
        if name not in self._numbers:
            raise ReliveError(f"The player {name!r} is not in the environment's possible_agents. Add it there.")
        if terminated or truncated:  # the environment may use the same arrays for the next player
            observation, info = copy.deepcopy(observation), copy.copy(info)
        ends = bool(terminated), bool(truncated)
        return Turn(self._numbers[name], observation, checked_reward(reward), *ends, info or {})

    def _in_turns(self, seed: int | None) -> Course:
        env, turns = self._env, list[Turn]()
        env.reset(seed=seed)
        while env.agents:
            turns.append(self._turn(env.agent_selection, *env.last()))
            action = None
            if not turns[-1].has_left:
                action, turns = (yield turns), []
            elif len(turns) > 2 * self.players:
                raise ReliveError(
                    f"{env.agent_selection} stays in agents after it is done. Begin the environment's step with: "
                    "if this player has terminated or truncated, return self._was_dead_step(action)."
                )
            env.step(action)
        yield turns

    def _at_once(self, seed: int | None) -> Course:
        env, turns = self._env, list[Turn]()
        (observations, infos), rewards, gone = env.reset(seed=seed), dict[Any, Any](), list[Any]()
        while movers := [name for name in env.agents if name not in gone]:
            actions = {}
            for name in movers:
                turns.append(self._turn(name, observations[name], rewards.get(name, 0), False, False, infos.get(name)))
                actions[name], turns = (yield turns), []
            observations, rewards, terminations, truncations, infos = env.step(actions)
            gone = [name for name in self._names if terminations.get(name) or truncations.get(name)]
            for name in (name for name in movers if name in gone or name not in env.agents):
                ends = terminations.get(name), not terminations.get(name)
                turns.append(self._turn(name, observations.get(name), rewards.get(name, 0), *ends, infos.get(name)))
        yield turns
