"""Steps environments in this process."""

from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from time import perf_counter

import numpy as np

from relive.agents.protocol import Choice, Explorer
from relive.envs.lanes import NOT_YET, Lanes
from relive.envs.spaces import Writer
from relive.envs.tally import InfoKeys, Tally
from relive.errors import ReliveError
from relive.experience import EXPLORED, FIRST, TERMINATED, TRUNCATED, Arrays, Episode, State, Steps
from relive.schedules import Clock
from relive.seeds import derive_seed

MOST_STEPS_AT_ONCE = 256
PATIENCE_SECONDS = 0.1  # with a slow environment, return this often so that Ctrl-C is heard
LONGEST_REPLAYED_EPISODE = 100_000


@dataclass
class _OpenEpisode:
    seed: int
    tally: Tally = field(default_factory=Tally)
    actions: list[int] = field(default_factory=list)  # for playing it again on resume


class LocalActor:
    """Chooses actions for all lanes at once, and hands out their results one step at a time.

    So whatever is due at a step happens at that very step, however many environments there are.
    `observation` is the array that `act` reads: each lane's latest.
    """

    def __init__(
        self,
        lanes: Lanes,
        explorer: Explorer,
        observation: Arrays,
        act: Callable[[], Arrays],
        seed: int,
        keys: InfoKeys,
    ) -> None:
        self.lanes, self.explorer = lanes, explorer
        self.env_seconds = 0.0
        self.info_seen: set[str] = set()  # the chosen keys that some finished episode reported
        self._observation, self._act, self._seed, self._keys = observation, act, seed, keys
        self._writer, self._decode = Writer(lanes.spaces.fields), lanes.spaces.actions.decode
        self._open: list[_OpenEpisode | None] = [None] * lanes.count
        self._begun = [0] * lanes.count
        self._waiting: deque[Choice] = deque()  # sent, but not yet received
        self._ready: list[int] = []  # the lanes with an open episode; emptied when that must be found again
        row_bytes = sum(part.nbytes for part in lanes.spaces.fields)
        self._most_steps = max(1, min(MOST_STEPS_AT_ONCE, 2**24 // row_bytes))
        self._out = Steps.empty(self._most_steps + lanes.count, lanes.spaces.fields, lanes.spaces.actions.index_field)
        self._heads: dict[int, Steps] = {}
        self._rows = 0

    def collect(self, limit: int, clock: Clock) -> tuple[Steps, Episode | None]:
        """Takes from 1 to `limit` steps, stops at an episode's end, and advances `clock`.

        The rows are valid until the next call.
        """
        self._rows, episode = 0, None
        deadline = perf_counter() + PATIENCE_SECONDS
        try:
            for _ in range(min(limit, self._most_steps)):
                while not self._waiting:
                    self._start_round(clock)
                episode = self._take_step(clock)
                if episode or perf_counter() > deadline:
                    break
        except ReliveError as error:
            raise ReliveError(f"At step {clock.steps + 1:,}: {error}") from None
        if self._rows not in self._heads:
            self._heads[self._rows] = self._out.head(self._rows)
        return self._heads[self._rows], episode

    def _start_round(self, clock: Clock) -> None:
        if len(self._ready) < len(self._open):
            self._begin_episodes()
        self._send(self.explorer.choose(self._ready, clock, self._act))

    def _begin_episodes(self) -> None:
        started = perf_counter()
        for lane, episode in enumerate(self._open):
            if episode is None:
                seed = derive_seed(self._seed, "episode", lane, self._begun[lane])
                if (observation := self.lanes.begin(lane, seed)) is not NOT_YET:
                    self._open[lane] = _OpenEpisode(seed)
                    self._begun[lane] += 1
                    self._write_row(lane, observation, 0, 0.0, FIRST)
        self.env_seconds += perf_counter() - started
        self._ready = [lane for lane, episode in enumerate(self._open) if episode]

    def _send(self, choices: list[Choice]) -> None:
        self._waiting.extend(choices)
        actions = {}
        for lane, action, _ in choices:
            actions[lane] = self._decode(action)
        started = perf_counter()
        self.lanes.send(actions)
        self.env_seconds += perf_counter() - started

    def _take_step(self, clock: Clock) -> Episode | None:
        lane, action, explored = self._waiting.popleft()
        episode = self._open[lane]
        assert episode is not None
        started = perf_counter()
        observation, reward, terminated, truncated, info = self.lanes.receive(lane)
        self.env_seconds += perf_counter() - started
        end = TERMINATED if terminated else TRUNCATED if truncated else 0
        reward = episode.tally.add(reward, info, self._keys)
        self._write_row(lane, observation, action, reward, end | EXPLORED * explored)
        clock.steps += 1
        if len(episode.actions) < LONGEST_REPLAYED_EPISODE:
            episode.actions.append(action)
        if not end:
            return None
        clock.episodes += 1
        self.info_seen.update(episode.tally.info)
        self._close(lane)
        return episode.tally.episode(lane, self._keys)

    def _write_row(self, lane: int, observation: object, action: int, reward: float, flags: int) -> None:
        out, row = self._out, self._rows
        self._writer.write(observation, out.observation, row)
        for name, latest in self._observation.items():
            latest[lane] = out.observation[name][row]
        out.stream[row], out.flags[row], out.action[row], out.reward[row] = lane, flags, action, reward
        self._rows += 1

    def _close(self, lane: int) -> None:
        self._open[lane], self._ready = None, []
        self.explorer.end_episode(lane)

    def state(self) -> State:
        episodes = {
            str(lane): {"seed": one.seed, "tally": asdict(one.tally), "actions": np.array(one.actions, np.int32)}
            for lane, one in enumerate(self._open)
            if one
        }
        return {
            "explorer": self.explorer.state(),
            "observation": self._observation,
            "episodes": episodes,
            "begun": self._begun,
            "info_seen": sorted(self.info_seen),
            "waiting": list(self._waiting),
        }

    def restore(self, state: State, replay_actions: bool) -> str:
        """Brings each open episode back by playing it again. Returns why that failed, if it did for any.

        Environments are not pickled, since that silently loses the state of many simulators.
        """
        self.explorer.restore(state["explorer"])
        self._begun, self.info_seen = state["begun"], set(state["info_seen"])
        for name, latest in self._observation.items():
            latest[:] = state["observation"][name]
        failure = "" if self.lanes.seeds_each_episode else "a vector environment cannot be put back in its state"
        for key, saved in state["episodes"].items():
            lane, episode = int(key), _OpenEpisode(saved["seed"], Tally(**saved["tally"]), saved["actions"].tolist())
            self._open[lane] = episode
            if not self.lanes.seeds_each_episode:
                self._close(lane)
            elif reason := (self._play_again(lane, episode) if replay_actions else "replay_on_resume is off"):
                failure = reason
                self._close(lane)
        if waiting := [(lane, action, explored) for lane, action, explored in state["waiting"] if self._open[lane]]:
            self._send(waiting)
        return failure

    def _play_again(self, lane: int, episode: _OpenEpisode) -> str:
        if len(episode.actions) < episode.tally.length:
            return f"an episode was longer than {LONGEST_REPLAYED_EPISODE:,} steps"
        mismatch = "the same seed and actions gave a different result, so the environment has chance of its own"
        observation, tally = self.lanes.begin(lane, episode.seed), Tally()
        for action in episode.actions:
            self.lanes.send({lane: self._decode(action)})
            observation, reward, terminated, truncated, info = self.lanes.receive(lane)
            tally.add(reward, info, self._keys)
            if terminated or truncated:
                return mismatch
        self._writer.write(observation, self._out.observation, 0)
        found = self._out.observation
        is_same = all(np.array_equal(found[name][0], latest[lane]) for name, latest in self._observation.items())
        return "" if is_same and tally.total_reward == episode.tally.total_reward else mismatch
