"""A short random rollout of an environment, which records what the checks need."""

import hashlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import gymnasium as gym
import numpy as np

from relive.core.errors import ReliveError, as_setting
from relive.core.seeds import derive_seed
from relive.core.types import Array
from relive.envs.actions.masks import Masks, refuse_late_mask
from relive.envs.episode_stats import EpisodeStats, InfoKeys
from relive.envs.single import SingleEnv
from relive.envs.spaces import SpaceWriter
from relive.envs.vector import EnvBatch

USUAL_STEPS = 3000
MOST_STEPS = 50_000
MOST_SECONDS = 10.0
REPEATED_STEPS = 200
WIDE_OBSERVATION = 512  # elements
_ENOUGH_EPISODES = 5
_MOST_TRACES, _LARGEST_TRACE = 10, 2**21  # episodes, and elements in each; a larger one is not kept


@dataclass(frozen=True)
class Problem:
    """A fault in an environment: its `kind`, which programs can match on, what is wrong, and how to fix it."""

    kind: str
    message: str
    remedy: str


@dataclass(frozen=True)
class Ending:
    """How an episode ended: its length, its return, and whether it terminated rather than was truncated."""

    length: int
    total_reward: float
    terminated: bool


@dataclass(frozen=True)
class _Step:
    observation: Array  # flat
    number: int = 0  # in its episode; 0 is the start
    reward: float = 0.0
    ending: Ending | None = None

    @property
    def fingerprint(self) -> bytes:
        return hashlib.sha256(self.observation.tobytes() + repr((self.reward, self.ending)).encode()).digest()


class _FatalFault(Exception):
    """A fault that stops the rollout."""


class CheckRollout:
    """Plays an environment at random, and records faults and statistics for `checks`.

    `faults` holds the first of each kind that a single step shows. The other attributes describe the whole rollout.
    """

    def __init__(self, env_batch: EnvBatch, keys: InfoKeys, seed: int, is_masked: bool | None = None) -> None:
        """With `is_masked=None`, as in training, action masks are used if the first reset gives one."""
        self.env_batch = env_batch
        self.keys = keys
        self._seed = seed
        self.faults: dict[str, Problem] = {}
        self.steps = 0
        self.env_seconds = 0.0
        self.endings: list[Ending] = []
        self.has_reward = False
        self.info_seen: set[str] = set()
        self.most_items = {field.name: 0 for field in env_batch.spaces.fields if field.items}  # in each set
        self.varies = np.zeros(sum(field.size for field in env_batch.spaces.fields), bool)  # for each element
        self.longest_traces: list[Array] = []  # [length, elements]: what was acted on, in the longest episodes
        # The fingerprints of short rollouts: one, its repeat, one with other actions, and one with other seeds.
        self.repeats: list[list[bytes]] = []
        self.is_complete = False
        self.mask_source = ""  # empty if no masks are used
        self.mask_caveat = ""

        self._longest = 0
        self._env = SingleEnv(env_batch)
        self._is_masked = is_masked
        self._masks = None if is_masked is False or env_batch.spaces.actions.is_continuous else Masks(env_batch)
        self._writers = [SpaceWriter((field,)) for field in env_batch.spaces.fields]
        self._arrays = {field.name: field.zeros(1) for field in env_batch.spaces.fields}
        self._boxes = dict(_boxes(env_batch))

    def run(self) -> None:
        """Plays four short rollouts to test determinism, then a long one. Sets `is_complete` if all finish."""
        began = perf_counter()
        try:
            for seeds, actions in ((0, 0), (0, 0), (0, 1), (1, 0)):
                self.repeats.append(self._fingerprints(seeds, actions, perf_counter() + MOST_SECONDS / 10))
            self.env_seconds = 0.0  # the first steps may have paid for imports
            self._long_rollout(began + MOST_SECONDS)
            self.is_complete = True
        except _FatalFault:
            pass

    def _fingerprints(self, seeds: int, actions: int, deadline: float) -> list[bytes]:
        fingerprints = []
        for step in itertools.islice(self._play(seeds, actions), REPEATED_STEPS):
            fingerprints.append(step.fingerprint)
            if perf_counter() > deadline:
                break
        return fingerprints

    def _long_rollout(self, deadline: float) -> None:
        first = None
        trace, length = list[Array](), 0
        for step in self._play(2, 2):
            first = step.observation if first is None else first
            self.varies |= step.observation != first
            self.steps += step.number > 0
            self.has_reward |= step.reward != 0
            if step.ending:
                self.endings.append(step.ending)
                self._keep_if_longest(trace, length)
                trace, length = [], 0
            elif (length := length + 1) * len(first) <= _LARGEST_TRACE or len(first) <= WIDE_OBSERVATION:
                trace.append(step.observation)
            has_seen_enough = self.has_reward and len(self.endings) >= _ENOUGH_EPISODES
            if self.steps >= (USUAL_STEPS if has_seen_enough else MOST_STEPS) or (
                self.steps and perf_counter() > deadline
            ):
                return

    def _keep_if_longest(self, trace: list[Array], length: int) -> None:
        if length > self._longest:
            self._longest, self.longest_traces = length, []
        if trace and len(trace) == self._longest == length and len(self.longest_traces) < _MOST_TRACES:
            self.longest_traces.append(np.array(trace))

    def _play(self, seeds: int, actions: int) -> Iterator[_Step]:
        """Yields steps without end. `seeds` and `actions` select the random streams of episode seeds and of actions."""
        choices = self._actions(actions)
        rng = np.random.default_rng(derive_seed(self._seed, "legal", actions))
        seeded_steps = math.inf
        for episode in itertools.count():
            is_due = seeded_steps >= self.env_batch.steps_per_seed  # as in training, so that the timing is the same
            seed = derive_seed(self._seed, "check", seeds, episode) if is_due else None
            observation = self._call(self._env.reset, seed)
            stats = EpisodeStats()
            seeded_steps = 0 if is_due else seeded_steps
            info = self.env_batch.start_info(0)
            yield _Step(self._read(observation, 0))
            for number in itertools.count(1):
                choice = next(choices)
                legal = self._legal(observation, info, number - 1)
                if legal is not None and not self.env_batch.spaces.actions.is_legal(choice, legal):
                    choice = self.env_batch.spaces.actions.sample(legal, rng)
                action = self.env_batch.spaces.actions.decode(choice)
                seeded_steps += 1
                observation, reward, terminated, truncated, info = self._call(self._env.step, action)
                reward = self._add_step(stats, reward, info, number=number)
                ending = Ending(number, stats.total_reward, bool(terminated)) if terminated or truncated else None
                yield _Step(self._read(observation, number), number=number, reward=reward, ending=ending)
                if ending:
                    break

    def _legal(self, observation: Any, info: Any, number: int) -> Array | None:
        if not (masks := self._masks):
            return None
        try:
            if self._is_masked is None:
                self._is_masked = masks.find(0, observation, info, is_first=True) is not None
            if not self._is_masked:
                refuse_late_mask(info)
                return None
            legal = masks.read(0, observation, info)
        except ReliveError as error:
            problem = from_error(
                "action_mask", error, f"Fix it, or go without masks: {as_setting('action_masks', False)}"
            )
            self._record_fault(problem.kind, _with_step(problem.message, number), problem.remedy)
            raise _FatalFault from None
        if not self.mask_source:
            masks.keep_idle_envs_legal()
            self.mask_source = masks.source(info)
            self.mask_caveat = masks.caveat(info)
        return legal

    def _actions(self, stream: int) -> Iterator[Any]:
        """Yields uniform random actions. If those find nothing, each is repeated, as in extended ε-greedy."""
        rng = np.random.default_rng(derive_seed(self._seed, "actions", stream))
        actions = self.env_batch.spaces.actions
        while True:
            choice = actions.sample(None, rng)
            for _ in range(min(rng.zipf(2), 100) if self.steps >= USUAL_STEPS else 1):
                yield choice

    def _call(self, method: Any, argument: Any) -> Any:
        began = perf_counter()
        try:
            return method(argument)
        except ReliveError as error:
            self.faults["interface"] = from_error("interface", error)
            raise _FatalFault from None
        finally:
            self.env_seconds += perf_counter() - began

    def _add_step(self, stats: EpisodeStats, reward: Any, info: Any, number: int) -> float:
        if not isinstance(info, dict):
            self._record_fault("info", f"step returned a {type(info).__name__} as info.", "Return a dict, if only {}.")
            info = {}
        try:
            EpisodeStats().add(0.0, info, self.keys)
        except ReliveError as error:
            self._record_fault("info", str(error), "Choose only keys that hold numbers for info_sum and its like.")
            info = {}
        try:
            counted = stats.add(reward, info, self.keys)
        except ReliveError as error:
            self._record_fault(
                "reward", _with_step(str(error), number), "Return one finite number. Training stops on any other."
            )
            return math.nan
        self.info_seen.update(stats.info)
        return counted

    def _read(self, observation: Any, number: int) -> Array:
        for writer in self._writers:
            try:
                writer.write(observation, self._arrays, 0)
            except ReliveError as error:
                if "NaN" in str(error):
                    remedy = "Look for a division by zero or a missing value in your data. Training stops on this."
                    self._record_fault("not_finite", _with_step(str(error), number), remedy)
                else:
                    remedy = "Make reset and step return what observation_space declares. Training stops on this."
                    self._record_fault("outside_space", _with_step(str(error), number), remedy)
            else:
                self._check_bounds(writer.fields[0].name, number)
        for name, most in self.most_items.items():
            self.most_items[name] = max(most, int(self._arrays[name][0, -1]))
        return np.concatenate([array.ravel() for array in self._arrays.values()], dtype=np.float64)

    def _check_bounds(self, name: str, number: int) -> None:
        box = self._boxes.get(name)
        values = self._arrays[name][0]
        if (
            box is None
            or "outside_bounds" in self.faults
            or not (outside := (values < box.low) | (values > box.high)).any()
        ):
            return
        index = tuple(np.argwhere(outside)[0].tolist())
        names = next(field.names for field in self.env_batch.spaces.fields if field.name == name)
        element = names[int(np.argmax(outside))] if names else f"{name}{list(index) or ''}"
        message = f"{element} is {values[index]:g}, outside its space's {box.low[index]:g} to {box.high[index]:g}."
        remedy = (
            "If the value is right, widen the Box. If not, fix what computes it: it would be learned from as it is."
        )
        self._record_fault("outside_bounds", _with_step(message, number), remedy)

    def _record_fault(self, kind: str, message: str, remedy: str) -> None:
        self.faults.setdefault(kind, Problem(kind, message, remedy))


def from_error(
    kind: str, error: ReliveError, otherwise: str = "Follow Gymnasium's interface for environments."
) -> Problem:
    """Returns a Problem from an error, whose first sentence is the cause and whose rest, if any, is the remedy."""
    cause, _, remedy = str(error).partition(". ")
    return Problem(kind, f"{cause.rstrip('.')}.", remedy or otherwise)


def _with_step(message: str, number: int) -> str:
    return f"{f'At step {number:,} of an episode' if number else 'After a reset'}: {message}"


def _boxes(env_batch: EnvBatch) -> Iterator[tuple[str, Any]]:
    for field in env_batch.spaces.fields:
        space = env_batch.spaces.observation_space
        for key in field.path:
            space = space[key]
        if isinstance(space, gym.spaces.Box):
            yield field.name, space
