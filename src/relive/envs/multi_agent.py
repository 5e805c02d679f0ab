"""Adapts a PettingZoo environment, parallel or turn-based, to a Gymnasium one that steps one player at a time."""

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
PLAYER_KEY = "player"  # in info: the index of the player whose observation this is
_PROBE_GAMES = 30
_PROBE_STEPS = 3000
_MOST_RESETS = 100


class Turn(NamedTuple):
    """What a player sees when it is to move, or has left. `reward` is the sum since its last action."""

    player: int
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]

    @property
    def has_left(self) -> bool:
        """Whether this player's episode has ended."""
        return self.terminated or self.truncated


# Yields the turns of players who have left and then, unless the game is over, of the one to move. Is sent its action.
TurnGenerator = Generator[list[Turn], Any, None]


def is_pettingzoo(env: Any) -> bool:
    """Returns whether `env` is a PettingZoo environment."""
    library = sys.modules.get("pettingzoo")
    return library is not None and isinstance(env, library.AECEnv | library.ParallelEnv)


def registered_game(env_id: str) -> Callable[..., Any] | None:
    """Returns a function that makes a PettingZoo id, such as classic/tictactoe-v3, or None for any other id."""
    is_builtin = env_id.partition("/")[0] in ("atari", "butterfly", "classic", "sisl")
    library = import_extra("pettingzoo", env_id, "pettingzoo") if is_builtin else sys.modules.get("pettingzoo")
    for kind in ("parallel", "aec"):
        if library and env_id in getattr(library, f"{kind}_registry", ()):
            return functools.partial(library.make, kind, env_id)
    return None


class PettingZooAdapter(gym.Env[Any, Any]):
    """A PettingZoo environment as a Gymnasium one, in which each step is one player's action.

    With `others="policy"` (self-play), the return is the mean of the players' returns. With `others="random"`, the
    caller controls one player, sampled for each episode, and the rest act at random. `turns` holds what the last reset
    or step gave each player.
    """

    def __init__(self, env: Any, others: Others | None) -> None:
        self._env = env
        self._names = list(getattr(env, "possible_agents", ()))
        if not self._names:
            raise ReliveError("The PettingZoo environment has no possible_agents. List every player that may appear.")
        self.players = len(self._names)
        self._indices = {name: i for i, name in enumerate(self._names)}
        self.observation_space, self.action_space = (self._shared_space(kind) for kind in ("observation", "action"))
        self.metadata = getattr(env, "metadata", {})
        self.is_turn_based = hasattr(env, "agent_iter")
        self.render_mode = getattr(env.unwrapped, "render_mode", None)
        self._random_actions = copy.deepcopy(self.action_space)
        self.turns = list[Turn]()
        self.others: Others = others or ("random" if self._is_competitive() else "policy")

    def against(self, others: Others | None) -> "PettingZooAdapter":
        """Returns an adapter of the same environment, with `others` controlling the other players."""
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
        """Starts a game, and returns the observation of the first player to move. `info["player"]` is its index."""
        super().reset(seed=seed)
        for _ in range(_MOST_RESETS):
            self._start(seed)
            self._own_player = int(self.np_random.integers(self.players))
            self._play_others()
            if self.turns and not self.turns[-1].has_left:
                self._pending_reward = self._turns_reward()
                self._latest = self.turns[-1]
                return self._latest.observation, self._latest.info | {PLAYER_KEY: self._latest.player}
            seed = int(self.np_random.integers(2**31))
        raise ReliveError("The PettingZoo environment has no player to move after a reset. Its reset must fill agents.")

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Plays the current player's action, and returns the next controlled player's observation."""
        self.turns = self._game.send(action)
        self._play_others()
        reward = self._pending_reward + self._turns_reward()
        self._pending_reward = 0.0
        turn = self.turns[-1] if self.turns else self._latest._replace(truncated=True)
        if turn.observation is None:
            turn = turn._replace(observation=self._latest.observation)
        self._latest = turn
        return turn.observation, reward, turn.terminated, turn.truncated, turn.info | {PLAYER_KEY: turn.player}

    @property
    def unwrapped(self) -> Any:
        return self._env.unwrapped

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def _turns_reward(self) -> float:
        return sum(turn.reward for turn in self.turns) / (self.players if self.others == "policy" else 1)

    def _start(self, seed: int | None) -> None:
        self._random_actions.seed(int(self.np_random.integers(2**31)))
        self._game = self._aec_turns(seed) if self.is_turn_based else self._parallel_turns(seed)
        self.turns = next(self._game)

    def _play_others(self) -> None:
        while self.others == "random":
            own = [turn for turn in self.turns if turn.player == self._own_player]
            if own or not self.turns or self.turns[-1].has_left:
                self.turns = own[:1]
                return
            self._move_at_random()

    def _move_at_random(self) -> None:
        turn = self.turns[-1]
        mask = (turn.observation if isinstance(turn.observation, dict) else {}).get(MASK_KEY, turn.info.get(MASK_KEY))
        if isinstance(self.action_space, gym.spaces.Discrete) and mask is not None:
            mask = np.asarray(mask, np.int8)
        self.turns = self._game.send(self._random_actions.sample(mask))

    def _is_competitive(self) -> bool:
        """Returns whether the game is roughly zero-sum under random play."""
        self.np_random = np.random.default_rng(0)
        games = list[list[float]]()
        steps = 0
        while len(games) < _PROBE_GAMES and steps < _PROBE_STEPS:
            self._start(len(games))
            games.append([0.0] * self.players)
            while True:
                for turn in self.turns:
                    games[-1][turn.player] += turn.reward
                steps += 1
                if not self.turns or self.turns[-1].has_left or steps >= _PROBE_STEPS:
                    break
                self._move_at_random()
        summed_variance = sum(map(statistics.pvariance, zip(*games, strict=True)))
        if not summed_variance:  # random play never scores, as in chess
            return self.is_turn_based and self.players == 2
        return bool(statistics.pvariance([sum(returns) for returns in games]) < 0.5 * summed_variance)

    def _turn(self, name: Any, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> Turn:
        if name not in self._indices:
            raise ReliveError(f"The player {name!r} is not in the environment's possible_agents. Add it there.")
        if terminated or truncated:  # the environment may use the same arrays for the next player
            observation = copy.deepcopy(observation)
            info = copy.copy(info)
        return Turn(
            player=self._indices[name],
            observation=observation,
            reward=checked_reward(reward),
            terminated=bool(terminated),
            truncated=bool(truncated),
            info=info or {},
        )

    def _aec_turns(self, seed: int | None) -> TurnGenerator:
        env = self._env
        turns = list[Turn]()
        env.reset(seed=seed)
        while env.agents:
            turns.append(self._turn(env.agent_selection, *env.last()))
            action = None
            if not turns[-1].has_left:
                action = yield turns
                turns = []
            elif len(turns) > 2 * self.players:
                raise ReliveError(
                    f"{env.agent_selection} stays in agents after it is done. Begin the environment's step with: "
                    "if this player has terminated or truncated, return self._was_dead_step(action)."
                )
            env.step(action)
        yield turns

    def _parallel_turns(self, seed: int | None) -> TurnGenerator:
        env = self._env
        turns = list[Turn]()
        observations, infos = env.reset(seed=seed)
        rewards = dict[Any, Any]()
        gone = list[Any]()
        while movers := [name for name in env.agents if name not in gone]:
            actions = {}
            for name in movers:
                turns.append(
                    self._turn(
                        name,
                        observations[name],
                        rewards.get(name, 0),
                        terminated=False,
                        truncated=False,
                        info=infos.get(name),
                    )
                )
                actions[name] = yield turns
                turns = []
            observations, rewards, terminations, truncations, infos = env.step(actions)
            gone = [name for name in self._names if terminations.get(name) or truncations.get(name)]
            for name in (name for name in movers if name in gone or name not in env.agents):
                turns.append(
                    self._turn(
                        name,
                        observations.get(name),
                        rewards.get(name, 0),
                        terminated=terminations.get(name),
                        truncated=not terminations.get(name),
                        info=infos.get(name),
                    )
                )
        yield turns
