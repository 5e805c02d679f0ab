"""Steps games with several players, who share one policy. Each player's trajectory is a stream of its own."""

import contextlib
from collections.abc import Iterator
from time import perf_counter

import numpy as np

from relive.actors.base import Actor, ActorFailure
from relive.actors.episode_record import MISMATCH, NotRepeatable, OpenEpisode, check_env_count
from relive.actors.stream_policy import Move, StreamPolicy, stacked, unstacked
from relive.core.errors import ReliveError
from relive.core.schedules import Counters
from relive.core.seeds import episode_seed
from relive.core.types import EXPLORED, FIRST, TERMINATED, TRUNCATED, Arrays, Episode, Row, State, Steps
from relive.envs.actions.masks import Masks
from relive.envs.episode_stats import InfoKeys
from relive.envs.multi_agent import Turn
from relive.envs.vector import EnvBatch
from relive.exploration.base import ExplorationLevel
from relive.policy.acting import PolicyState


class SelfPlayActor(Actor):
    """The copies of the game take a step each in rotation. A step's row comes when its player is next to move."""

    def __init__(self, env_batch: EnvBatch, stream_policy: StreamPolicy, seed: int, keys: InfoKeys) -> None:
        super().__init__()
        self._env_batch = env_batch
        self._stream_policy = stream_policy
        self._seed = seed
        self._keys = keys
        self._players: int = env_batch.envs[0].players
        self._fields = stream_policy.spaces.obs_spec.stored
        self._actions = stream_policy.spaces.actions
        self._masks = Masks(env_batch) if stream_policy.spaces.obs_spec.masked else None
        self._open: list[OpenEpisode | None] = [None] * env_batch.count
        self._begun = [0] * env_batch.count
        self._rows: list[Row] = []
        # By stream, for each player in a game: what it saw last, and once it has acted, its past and its last move.
        self._latest: dict[int, Arrays] = {}
        self._states: dict[int, PolicyState] = {}
        self._moves: dict[int, Move] = {}
        self._has_chosen = False  # whether the mover's last move is one that the environment has yet to take

    def collect(self, limit: int, counters: Counters) -> tuple[Steps, Episode | None]:
        self._rows = []
        episode = self._take_step(counters.steps % self._env_batch.count, counters)
        return self._steps(), episode

    def _steps(self) -> Steps:
        return Steps.joined(self._rows, self._fields, self._actions.stored_field, self._stream_policy.extras)

    def is_between_episodes(self) -> bool:
        return not any(self._open)

    @contextlib.contextmanager
    def _asking_env(self, counters: Counters) -> Iterator[None]:
        """Callers change no state within, so that a resume after an error asks the same again."""
        started = perf_counter()
        try:
            yield
        except Exception as error:
            named = ReliveError(f"At step {counters.steps + 1:,}: {error}") if isinstance(error, ReliveError) else error
            raise ActorFailure(named, self._steps() if self._rows else None) from None
        finally:
            self.env_seconds += perf_counter() - started

    def _take_step(self, env_index: int, counters: Counters) -> Episode | None:
        episode = self._open[env_index] or self._begin(env_index, counters)
        stream = self._mover(env_index)
        if not self._has_chosen:
            state = self._states.get(stream, PolicyState())
            self._moves[stream], self._states[stream] = self._stream_policy.choose(
                [state], [self._latest[stream]], counters
            )[0]
        action = self._moves[stream].action
        self._has_chosen = True
        with self._asking_env(counters):
            self._env_batch.send({env_index: self._actions.decode(action)})
            _, reward, terminated, truncated, info = self._env_batch.receive(env_index)
            turns = self._read_turns(env_index)
            episode.stats.add(reward, info, self._keys)
        self._has_chosen = False
        episode.record(action)
        self._follow_turns(env_index, turns)
        counters.steps += 1
        if not (terminated or truncated):
            return None
        counters.episodes += 1
        self.info_seen.update(episode.stats.info)
        self._close(env_index)
        return episode.stats.episode(env_index, self._keys)

    def _begin(self, env_index: int, counters: Counters) -> OpenEpisode:
        episode = OpenEpisode(episode_seed(self._seed, env_index, self._begun[env_index]))
        with self._asking_env(counters):
            episode.begin(self._env_batch, env_index)
            turns = self._read_turns(env_index)
        self._open[env_index] = episode
        self._begun[env_index] += 1
        self._follow_turns(env_index, turns)
        return episode

    def _mover(self, env_index: int) -> int:
        turn: Turn = self._env_batch.envs[env_index].turns[-1]
        return env_index * self._players + turn.player

    def _read_turns(self, env_index: int) -> list[tuple[Turn, Arrays | None]]:
        """Returns each turn with its observation as it is stored, unless it has none that is needed."""

        def is_needed(turn: Turn) -> bool:
            has_moved = env_index * self._players + turn.player in self._moves
            return turn.observation is not None if has_moved else not turn.has_left

        return [
            (turn, self._row(env_index, turn) if is_needed(turn) else None)
            for turn in self._env_batch.envs[env_index].turns
        ]

    def _follow_turns(self, env_index: int, turns: list[tuple[Turn, Arrays | None]]) -> None:
        for turn, row in turns:
            stream = env_index * self._players + turn.player
            if row is not None:
                self._latest[stream] = row
            if stream in self._moves:
                action, explored, extras, _ = self._moves[stream]
                end = TERMINATED if turn.terminated else TRUNCATED if turn.truncated else 0
                self._rows.append(
                    Row(stream, end | EXPLORED * explored, action, turn.reward, self._latest[stream], extras)
                )
            elif row is not None:
                self._rows.append(Row(stream, FIRST, 0, 0.0, row))
            if turn.has_left:
                self._forget(stream)

    def _row(self, env_index: int, turn: Turn) -> Arrays:
        """Returns a turn's stored observation. A player who has left is not to move, so its mask may be empty."""
        legal = None
        if self._masks and not turn.has_left:
            legal = self._masks.read(env_index, turn.observation, turn.info)
        elif self._masks and not turn.terminated:
            legal = self._masks.find(env_index, turn.observation, turn.info)
        return self._stream_policy.row(
            turn.observation, legal if legal is not None and self._actions.allows_any(legal) else None
        )

    def _forget(self, stream: int) -> None:
        for table in (self._latest, self._states, self._moves):
            table.pop(stream, None)

    def _close(self, env_index: int) -> None:
        self._open[env_index] = None
        for stream in range(env_index * self._players, (env_index + 1) * self._players):
            self._forget(stream)

    def level(self, counters: Counters, env: int | None = None) -> ExplorationLevel:
        return self._stream_policy.explorer.level(counters)

    def state_dict(self) -> State:
        return {
            "crowd": self._stream_policy.state_dict([self._states[stream] for stream in self._moves]),
            "moves": [(stream, np.asarray(move[0]).tolist(), bool(move[1])) for stream, move in self._moves.items()],
            "extras": self._stream_policy.stack_extras([move.extras for move in self._moves.values()]),
            "streams": list(self._latest),
            "latest": stacked(list(self._latest.values()), self._fields),
            "episodes": {str(env_index): one.state_dict() for env_index, one in enumerate(self._open) if one},
            "begun": self._begun,
            "has_chosen": self._has_chosen,
            "info_seen": sorted(self.info_seen),
        }

    def load_state_dict(self, state: State, replay_actions: bool) -> str:
        check_env_count(state, self._env_batch)
        self._begun, self.info_seen, failure = state["begun"], set(state["info_seen"]), ""
        self._moves = {
            stream: Move(action, explored, {name: values[i] for name, values in state["extras"].items()})
            for i, (stream, action, explored) in enumerate(state["moves"])
        }
        self._states = dict(zip(self._moves, self._stream_policy.load_state_dict(state["crowd"]), strict=True))
        self._latest = dict(zip(state["streams"], unstacked(state["latest"]), strict=True))
        for key, saved in state["episodes"].items():
            env_index = int(key)
            episode = OpenEpisode.restored(saved)
            self._open[env_index] = episode
            if reason := (self._play_again(env_index, episode) if replay_actions else "replay_on_resume is off"):
                failure = reason
                self._close(env_index)
        self._has_chosen = state["has_chosen"] and not failure
        return failure

    def _play_again(self, env_index: int, episode: OpenEpisode) -> str:
        try:
            episode.play_again(self._env_batch, env_index, self._keys)
        except NotRepeatable as reason:
            return str(reason)
        found = self._row(env_index, self._env_batch.envs[env_index].turns[-1])
        saved = self._latest.get(self._mover(env_index))
        return "" if saved and all(np.array_equal(found[name], saved[name]) for name in saved) else MISMATCH
