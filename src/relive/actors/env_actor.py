"""Steps environments in this process."""

from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from relive.actors.base import Actor, ActorFailure
from relive.actors.episode_record import MISMATCH, NotRepeatable, OpenEpisode, check_env_count
from relive.core.errors import ReliveError
from relive.core.observation_spec import MASK
from relive.core.schedules import Counters
from relive.core.seeds import episode_seed
from relive.core.types import COSTS, EXPLORED, FIRST, LOST_LIFE, TERMINATED, TRUNCATED, Episode, Field, State, Steps
from relive.envs.actions.masks import Masks, refuse_late_mask
from relive.envs.atari import LIFE_LOST, is_atari
from relive.envs.episode_stats import InfoKeys
from relive.envs.vector import NOT_YET, EnvBatch
from relive.exploration.base import Choice, ExplorationLevel, Explorer
from relive.policy.acting import ActingStep
from relive.replay.info_store import packed

MOST_STEPS_AT_ONCE = 256
PATIENCE_SECONDS = 0.1  # with a slow environment, return this often so that Ctrl-C is heard


class EnvActor(Actor):
    """Chooses actions for all environments at once, and hands out their results one step at a time.

    So whatever is due at a step happens at that very step, however many environments there are.
    Each environment has one row of `acting`, whose inputs are its policy state.
    """

    reuses_steps = True

    def __init__(
        self,
        env_batch: EnvBatch,
        acting: ActingStep,
        explorer: Explorer,
        *,
        seed: int,
        keys: InfoKeys,
        extras: tuple[Field, ...] = (),
        keeps_info: bool = False,
        before_acting: Callable[[Counters], None] | None = None,
    ) -> None:
        super().__init__()
        self.env_batch = env_batch
        self.explorer = explorer
        self._acting = acting
        self._seed = seed
        self._keys = keys
        self._extra_fields = extras
        self._extras = {field.name: field.zeros(env_batch.count) for field in extras}  # as of each one's last action
        self._decode = env_batch.spaces.actions.decoder()
        obs_spec = acting.obs_spec
        self._masks = Masks(env_batch) if obs_spec.masked else None
        self._refuses_masks = obs_spec.refuses_masks
        self._unseeded: dict[int, OpenEpisode] = {}  # the next episode of an environment that keeps its seed
        self._open: list[OpenEpisode | None] = [None] * env_batch.count
        self._begun = [0] * env_batch.count
        self._waiting: deque[Choice] = deque()  # sent, but not yet received
        self._ready: list[int] = []  # the environments with an open episode; emptied when that must be found again
        row_bytes = sum(part.nbytes for part in obs_spec.stored)
        self._most_steps = max(1, min(MOST_STEPS_AT_ONCE, 2**24 // row_bytes))
        action = env_batch.spaces.actions.stored_field
        rows, columns = self._most_steps + 2 * env_batch.count, (*extras, *keys.cost_fields)
        self._out = Steps.empty(rows, obs_spec.stored, action, extras=columns, keeps_info=keeps_info)
        self._before_acting = before_acting
        self._is_atari = is_atari(env_batch.envs[0])
        self._heads: dict[int, Steps] = {}
        self._rows = 0
        self._env_error: Exception | None = None

    def collect(self, limit: int, counters: Counters) -> tuple[Steps, Episode | None]:
        self._rows = 0
        episode = None
        deadline = perf_counter() + PATIENCE_SECONDS
        try:
            for _ in range(min(limit, self._most_steps)):
                while not self._waiting:
                    self._start_round(counters)
                episode = self._take_step(counters)
                if episode or perf_counter() > deadline:
                    break
            if self.env_batch.steps_in_background and not self._waiting and not self.is_between_episodes():
                self._start_round(counters)  # so that they step while the learner learns
        except Exception as error:
            named = ReliveError(f"At step {counters.steps + 1:,}: {error}") if isinstance(error, ReliveError) else error
            if error is self._env_error and not episode:
                raise ActorFailure(named, self._out.part(0, self._rows) if self._rows else None) from None
            if named is error:
                raise
            raise named from None
        if self._rows not in self._heads:
            self._heads[self._rows] = self._out.part(0, self._rows)
        return self._heads[self._rows], episode

    def is_between_episodes(self) -> bool:
        """Returns whether the next step will follow a seeded reset, so that another episode may come first."""
        return len(self._open) == 1 and not (self._open[0] or self._unseeded)

    def _start_round(self, counters: Counters) -> None:
        if len(self._ready) < len(self._open):
            self._begin_episodes()
        if self._before_acting:
            self._before_acting(counters)
        choices, extras = self._acting.explore(self.explorer, self._ready, counters, self._extra_fields)
        for name, values in extras.items():
            self._extras[name][:] = values
        self._send(choices)

    def _ask_env(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """Callers change no state until this returns, so that a resume after an error asks the same again."""
        started = perf_counter()
        try:
            return call(*arguments)
        except Exception as error:
            self._env_error = error
            raise
        finally:
            self.env_seconds += perf_counter() - started

    def _begin_episodes(self) -> None:
        for env_index, episode in enumerate(self._open):
            if episode is None:
                new = self._unseeded.get(env_index) or OpenEpisode(
                    episode_seed(self._seed, env_index, self._begun[env_index])
                )
                if (observation := self._ask_env(new.begin, self.env_batch, env_index)) is not NOT_YET:
                    info = self.env_batch.start_info(env_index) if self._masks else {}
                    self._read(env_index, observation, info, FIRST)
                    self._open[env_index] = new
                    self._unseeded.pop(env_index, None)
                    self._begun[env_index] += 1
                    self._add_row(env_index, info, 0, 0.0, FIRST)
        self._ready = [env_index for env_index, episode in enumerate(self._open) if episode]

    def _send(self, choices: list[Choice]) -> None:
        self._waiting.extend(choices)
        actions = {}
        for env_index, action, _ in choices:
            actions[env_index] = self._decode(action)
        self._ask_env(self.env_batch.send, actions)

    def _take_step(self, counters: Counters) -> Episode | None:
        observation, reward, terminated, truncated, info = self._ask_env(self.env_batch.receive, self._waiting[0][0])
        env_index, action, explored = self._waiting[0]
        episode = self._open[env_index]
        assert episode is not None
        end = self._read(env_index, observation, info, TERMINATED if terminated else TRUNCATED if truncated else 0)
        figures = episode.stats.info
        try:
            reward = episode.stats.add(reward, info, self._keys)
        except ReliveError as error:
            self._env_error = error
            raise
        self._waiting.popleft()
        has_lost_life = self._is_atari and info.get(LIFE_LOST, False)
        self._add_row(env_index, info, action, reward, end | EXPLORED * explored | LOST_LIFE * has_lost_life)
        if limited := self._keys.limited:
            now = episode.stats.info
            self._out.extras[COSTS][self._rows - 1] = [now.get(one, 0.0) - figures.get(one, 0.0) for one in limited]
        counters.steps += 1
        episode.record(action)
        if not end:
            return None
        counters.episodes += 1
        self.info_seen.update(episode.stats.info)
        self._close(env_index)
        if successor := episode.unseeded_successor(self.env_batch.steps_per_seed):
            self._unseeded[env_index] = successor
        return episode.stats.episode(env_index, self._keys)

    def _read(self, env_index: int, observation: Any, info: Any, flags: int) -> int:
        """Checks the observation and its mask into the next row, which does not count yet. Returns the row's flags."""
        out = self._out
        row = self._rows
        try:
            if self._refuses_masks:
                refuse_late_mask(info)
            self._acting.preprocessor.store(observation, out.observation, row)
            if self._masks and not flags & (TERMINATED | TRUNCATED):
                out.observation[MASK][row] = self._masks.read(env_index, observation, info)
            elif self._masks:
                # No value follows a termination, and the environment may be in no state to say what is legal.
                legal = None if flags & TERMINATED else self._masks.find(env_index, observation, info, is_over=True)
                is_stuck = legal is not None and not self.env_batch.spaces.actions.allows_any(legal)
                out.observation[MASK][row] = True if legal is None or is_stuck else legal
                if is_stuck:  # no action is left, so no value follows even a time limit
                    return flags & ~TRUNCATED | TERMINATED
        except Exception as error:
            self._env_error = error
            raise
        return flags

    def _add_row(self, env_index: int, info: Any, action: Any, reward: float, flags: int) -> None:
        out = self._out
        row = self._rows
        self._acting.observe(env_index, out.observation, row, None if flags & FIRST else action)
        out.stream[row] = env_index
        out.flags[row] = flags
        out.action[row] = action
        out.reward[row] = reward
        if out.info is not None:
            out.info[row] = {} if flags & FIRST else packed(info)
        for name, column in out.extras.items():
            column[row] = 0 if name == COSTS else self._extras[name][env_index]
        self._rows += 1

    def _close(self, env_index: int) -> None:
        self._open[env_index] = None
        self._ready = []
        self.explorer.end_episode(env_index)

    def level(self, counters: Counters, env: int | None = None) -> ExplorationLevel:
        return self.explorer.level(counters, env)

    def state_dict(self) -> State:
        return {
            "explorer": self.explorer.state_dict(),
            "observation": self._acting.inputs,
            "extras": self._extras,
            "episodes": {str(env_index): one.state_dict() for env_index, one in enumerate(self._open) if one},
            "unseeded": {str(env_index): one.state_dict() for env_index, one in self._unseeded.items()},
            "begun": self._begun,
            "info_seen": sorted(self.info_seen),
            "waiting": [
                (env_index, np.asarray(action).tolist(), explored) for env_index, action, explored in self._waiting
            ],
        }

    def load_state_dict(self, state: State, replay_actions: bool) -> str:
        check_env_count(state, self.env_batch)
        self.explorer.load_state_dict(state["explorer"])
        self._begun, self.info_seen = state["begun"], set(state["info_seen"])
        for name, latest in self._acting.inputs.items():
            latest[:] = state["observation"][name]
        for name, latest in self._extras.items():
            latest[:] = state["extras"][name]
        failure = "" if self.env_batch.seeds_each_episode else "a vector environment cannot be put back in its state"
        for key, saved in state["episodes"].items():
            env_index = int(key)
            episode = OpenEpisode.restored(saved)
            self._open[env_index] = episode
            if not self.env_batch.seeds_each_episode:
                self._close(env_index)
            elif reason := (self._play_again(env_index, episode) if replay_actions else "replay_on_resume is off"):
                failure = reason
                self._close(env_index)
        if replay_actions:
            for key, saved in state["unseeded"].items():
                self._unseeded[int(key)] = episode = OpenEpisode.restored(saved)
                episode.play_earlier(self.env_batch, int(key))
        if waiting := [
            (env_index, action, explored) for env_index, action, explored in state["waiting"] if self._open[env_index]
        ]:
            self._send(waiting)
        return failure

    def _play_again(self, env_index: int, episode: OpenEpisode) -> str:
        try:
            self._acting.preprocessor.store(
                episode.play_again(self.env_batch, env_index, self._keys), self._out.observation, 0
            )
        except NotRepeatable as reason:
            return str(reason)
        return (
            ""
            if self._acting.preprocessor.is_latest(self._out.observation, 0, self._acting.inputs, env_index)
            else MISMATCH
        )
