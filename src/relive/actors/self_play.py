"""Steps games with several players, who share one policy. Each player's trajectory is a stream of its own."""

import contextlib
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import numpy as np

from relive.actors.base import ActorFailure
from relive.actors.episode_record import MISMATCH, NotRepeatable, OpenEpisode, check_lane_count
from relive.actors.stream_policy import Crowd, Member, stacked, unstacked
from relive.core.errors import ReliveError
from relive.core.schedules import Clock
from relive.core.seeds import episode_seed
from relive.core.types import EXPLORED, FIRST, TERMINATED, TRUNCATED, Arrays, Episode, Row, State, Steps
from relive.envs.actions.masks import Masks
from relive.envs.episode_stats import InfoKeys
from relive.envs.multi_agent import Turn
from relive.envs.vector import Lanes
from relive.exploration.base import Exploration


class PlayersActor:
    """The copies of the game take a step each in rotation. A step's row comes when its player is next to move."""

    def __init__(self, lanes: Lanes, crowd: Crowd, seed: int, keys: InfoKeys) -> None:
        self.env_seconds, self.info_seen, self.notices = 0.0, set[str](), list[str]()
        self._lanes, self._crowd, self._seed, self._keys = lanes, crowd, seed, keys
        self._players: int = lanes.envs[0].players
        self._fields, self._actions = crowd.spaces.view.stored, crowd.spaces.actions
        self._masks = Masks(lanes) if crowd.spaces.view.masked else None
        self._open: list[OpenEpisode | None] = [None] * lanes.count
        self._begun = [0] * lanes.count
        self._rows: list[Row] = []
        # By stream, for each player in a game: what it saw last, and once it has acted, its past and its last move.
        self._latest: dict[int, Arrays] = {}
        self._members: dict[int, Member] = {}
        self._moves: dict[int, tuple[Any, bool]] = {}
        self._has_chosen = False  # whether the mover's last move is one that the environment has yet to take

    def collect(self, limit: int, clock: Clock) -> tuple[Steps, Episode | None]:
        self._rows = []
        episode = self._take_step(clock.steps % self._lanes.count, clock)
        return self._steps(), episode

    def _steps(self) -> Steps:
        return Steps.joined(self._rows, self._fields, self._actions.stored_field)

    def is_between_episodes(self) -> bool:
        return not any(self._open)

    @contextlib.contextmanager
    def _asking_env(self, clock: Clock) -> Iterator[None]:
        """Callers change no state within, so that a resume after an error asks the same again."""
        started = perf_counter()
        try:
            yield
        except Exception as error:
            named = ReliveError(f"At step {clock.steps + 1:,}: {error}") if isinstance(error, ReliveError) else error
            raise ActorFailure(named, self._steps() if self._rows else None) from None
        finally:
            self.env_seconds += perf_counter() - started

    def _take_step(self, lane: int, clock: Clock) -> Episode | None:
        episode = self._open[lane] or self._begin(lane, clock)
        stream = self._mover(lane)
        if not self._has_chosen:
            member = self._members.setdefault(stream, Member())
            self._moves[stream] = self._crowd.choose([member], [self._latest[stream]], clock)[0]
        action, self._has_chosen = self._moves[stream][0], True
        with self._asking_env(clock):
            self._lanes.send({lane: self._actions.decode(action)})
            _, reward, terminated, truncated, info = self._lanes.receive(lane)
            turns = self._read_turns(lane)
            episode.tally.add(reward, info, self._keys)
        self._has_chosen = False
        episode.record(action)
        self._follow_turns(lane, turns)
        clock.steps += 1
        if not (terminated or truncated):
            return None
        clock.episodes += 1
        self.info_seen.update(episode.tally.info)
        self._close(lane)
        return episode.tally.episode(lane, self._keys)

    def _begin(self, lane: int, clock: Clock) -> OpenEpisode:
        episode = OpenEpisode(episode_seed(self._seed, lane, self._begun[lane]))
        with self._asking_env(clock):
            episode.begin(self._lanes, lane)
            turns = self._read_turns(lane)
        self._open[lane] = episode
        self._begun[lane] += 1
        self._follow_turns(lane, turns)
        return episode

    def _mover(self, lane: int) -> int:
        turn: Turn = self._lanes.envs[lane].turns[-1]
        return lane * self._players + turn.player

    def _read_turns(self, lane: int) -> list[tuple[Turn, Arrays | None]]:
        """Each with its observation as it is stored, unless it has none that is needed."""

        def is_needed(turn: Turn) -> bool:
            has_moved = lane * self._players + turn.player in self._moves
            return turn.observation is not None if has_moved else not turn.has_left

        return [(turn, self._row(lane, turn) if is_needed(turn) else None) for turn in self._lanes.envs[lane].turns]

    def _follow_turns(self, lane: int, turns: list[tuple[Turn, Arrays | None]]) -> None:
        for turn, row in turns:
            stream = lane * self._players + turn.player
            if row is not None:
                self._latest[stream] = row
            if stream in self._moves:
                action, explored = self._moves[stream]
                end = TERMINATED if turn.terminated else TRUNCATED if turn.truncated else 0
                self._rows.append(Row(stream, end | EXPLORED * explored, action, turn.reward, self._latest[stream]))
            elif row is not None:
                self._rows.append(Row(stream, FIRST, 0, 0.0, row))
            if turn.has_left:
                self._forget(stream)

    def _row(self, lane: int, turn: Turn) -> Arrays:
        """A player who has left is not to move, so its mask may allow nothing."""
        legal = None
        if self._masks and not turn.has_left:
            legal = self._masks.read(lane, turn.observation, turn.info)
        elif self._masks and not turn.terminated:
            legal = self._masks.find(lane, turn.observation, turn.info)
        return self._crowd.row(turn.observation, legal if legal is not None and legal.any() else None)

    def _forget(self, stream: int) -> None:
        for table in (self._latest, self._members, self._moves):
            table.pop(stream, None)

    def _close(self, lane: int) -> None:
        self._open[lane] = None
        for stream in range(lane * self._players, (lane + 1) * self._players):
            self._forget(stream)

    def level(self, clock: Clock, env: int | None = None) -> Exploration:
        return self._crowd.explorer.level(clock)

    def readings(self, clock: Clock) -> dict[str, float]:
        return {}

    def state(self) -> State:
        return {
            "crowd": self._crowd.state([self._members[stream] for stream in self._moves]),
            "moves": [(stream, np.asarray(move[0]).tolist(), bool(move[1])) for stream, move in self._moves.items()],
            "streams": list(self._latest),
            "latest": stacked(list(self._latest.values()), self._fields),
            "episodes": {str(lane): one.state() for lane, one in enumerate(self._open) if one},
            "begun": self._begun,
            "has_chosen": self._has_chosen,
            "info_seen": sorted(self.info_seen),
        }

    def restore(self, state: State, replay_actions: bool) -> str:
        check_lane_count(state, self._lanes)
        self._begun, self.info_seen, failure = state["begun"], set(state["info_seen"]), ""
        self._moves = {stream: (action, explored) for stream, action, explored in state["moves"]}
        self._members = dict(zip(self._moves, self._crowd.restore(state["crowd"]), strict=True))
        self._latest = dict(zip(state["streams"], unstacked(state["latest"]), strict=True))
        for key, saved in state["episodes"].items():
            lane, episode = int(key), OpenEpisode.restored(saved)
            self._open[lane] = episode
            if reason := (self._play_again(lane, episode) if replay_actions else "replay_on_resume is off"):
                failure = reason
                self._close(lane)
        self._has_chosen = state.get("has_chosen", False) and not failure
        return failure

    def _play_again(self, lane: int, episode: OpenEpisode) -> str:
        try:
            episode.play_again(self._lanes, lane, self._keys)
        except NotRepeatable as reason:
            return str(reason)
        found, saved = self._row(lane, self._lanes.envs[lane].turns[-1]), self._latest.get(self._mover(lane))
        return "" if saved and all(np.array_equal(found[name], saved[name]) for name in saved) else MISMATCH
