"""Records a policy's episodes as a Minari data set, for offline RL."""

import contextlib
import dataclasses
import itertools
import os
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from relive.builder.config import Given
from relive.core.errors import Placeholder, ReliveError, as_command, as_option, import_extra
from relive.core.output_paths import reporting_write_errors
from relive.core.run_dir import as_path
from relive.core.seeds import derive_seed
from relive.core.types import Array, Arrays
from relive.data.minari_datasets import Trajectory, write_minari_dataset
from relive.envs.atari import AtariGame
from relive.envs.episode_stats import checked_reward
from relive.envs.multi_agent import PettingZooAdapter, Turn
from relive.envs.observations.sets import refuse_sets
from relive.envs.registration import with_minatar_fixes
from relive.envs.single import SingleEnv
from relive.envs.spaces import Spaces, SpaceWriter
from relive.envs.vector import EnvBatch
from relive.evaluation.session import open_session
from relive.exploration.base import ExplorationLevel
from relive.policy.policy import Policy
from relive.policy.rollout import Player
from relive.settings.base import Settings, setting


class RecordingSettings(Settings):
    """The checked arguments of a recording."""

    steps: int = setting(1, "How many to record.", at_least=1)
    seed: int = setting(0, "The same seed gives the same data.", at_least=0)
    epsilon: float | None = setting(None, "The probability of a random action.", at_least=0, at_most=1)
    noise: float | None = setting(None, "The standard deviation of action noise, for actions in -1 to 1.", at_least=0)
    explore: bool = setting(False, "Explore as at the end of training.")
    max_steps: int | None = setting(None, "Cut an episode off here.", at_least=1)

    def check(self) -> None:
        """Raises if `explore` is combined with a stated epsilon or noise."""
        if self.explore and (self.epsilon is not None or self.noise is not None):
            raise ReliveError("explore takes its epsilon and noise from the training. Leave it out, or those two.")


@dataclasses.dataclass(frozen=True)
class Recording:
    """A data set that has been recorded."""

    path: Path
    steps: int
    episodes: int
    mean_return: float  # of the whole episodes, if there are any


def record(
    run: str | os.PathLike[str] | Policy,
    env: Any = None,
    *,
    steps: int,
    out: str | os.PathLike[str],
    seed: int = 0,
    which: str | int = "best",
    epsilon: float | None = None,
    noise: float | None = None,
    explore: bool = False,
    max_steps: int | None = None,
    **settings: Any,
) -> Recording:
    """Plays a policy for `steps`, and writes them to the new folder `out` as a Minari data set.

    epsilon: the probability that an action is replaced by a random one.
    noise: the standard deviation of Gaussian noise on continuous actions, whose range counts as -1 to 1.
    explore: explore as at the end of training, instead.
    The other arguments are those of `evaluate`.
    """
    options = RecordingSettings(
        steps=steps, seed=seed, epsilon=epsilon, noise=noise, explore=explore, max_steps=max_steps
    )
    return write_recording(run, env, options, which=which, out=out, given=settings)


def write_recording(
    run: Any, env: Any, options: RecordingSettings, *, which: str | int, out: Any, given: Given
) -> Recording:
    """Writes the data set, and returns its summary. `record` and the command share it."""
    shown = as_path(out, "out")
    path = shown.absolute()
    if path.is_file() or (path.is_dir() and any(path.iterdir())):
        raise ReliveError(f"{shown} exists and is not an empty folder. Choose another {as_option('out')}.")
    if path.suffix.lower() in (".csv", ".npz"):
        remedy = as_command("eval", Placeholder("RUN"), csv="steps.csv")
        raise ReliveError(f"A recording is a Minari data set, which is a folder. For a table, use `{remedy}`.")
    import_extra("minari", "Recording", "data")
    with (
        open_session(run, env, which, max_steps=options.max_steps, given=given, reports_info=False) as session,
        reporting_write_errors(path),
    ):
        refuse_sets(session.env_batch.spaces.fields, "Recording")
        if options.noise is not None and session.env_batch.spaces.actions.is_discrete:
            raise ReliveError("noise cannot apply: the actions are discrete. Use epsilon.")
        policy = session.policy
        chosen = ExplorationLevel(options.epsilon or 0.0, noise=options.noise or 0.0)
        exploration = policy._exploration if options.explore else chosen
        recorder = Recorder(
            session.env_batch,
            session.cap,
            policy._explorer(exploration, options.explore),
            steps=options.steps,
            seed=options.seed,
        )
        description = f"Recorded by relive from a policy of step {policy.step}, with {exploration}."
        path.parent.mkdir(parents=True, exist_ok=True)
        with _atomic_folder(path) as folder:
            spec = _recoverable_spec(session.env_batch.envs[0]) if session.env_batch.seeds_each_episode else None
            write_minari_dataset(
                folder, path.name, session.env_batch.spaces, recorder.trajectories(), spec, description
            )
    returns = recorder.whole_returns or recorder.returns
    return Recording(
        path=shown, steps=options.steps, episodes=len(recorder.returns), mean_return=statistics.fmean(returns)
    )


def _recoverable_spec(env: Any) -> Any:
    """Returns the spec from which Gymnasium makes exactly this environment, or None.

    Given any other spec, Minari would silently recover a different environment.
    """
    if not isinstance(env, gym.Env) or env.spec is None:  # any other wrapper may pass on the spec of what it wraps
        return None
    # relive's own compatibility wrappers change nothing that is recorded.
    wrappers = tuple(
        one for one in env.spec.additional_wrappers if not one.entry_point.startswith(with_minatar_fixes.__module__)
    )
    if any(wrapper.kwargs is None for wrapper in wrappers):  # its arguments were not recorded
        return None
    spec = dataclasses.replace(env.spec, additional_wrappers=wrappers)
    return env.unwrapped.preprocessed_spec(spec) if isinstance(env.unwrapped, AtariGame) else spec


@contextlib.contextmanager
def _atomic_folder(path: Path) -> Iterator[Path]:
    """Yields a scratch folder, which takes the place of `path` only if all goes well."""
    scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}.", dir=path.parent))
    try:
        (folder := scratch / "set").mkdir()  # with the usual permissions, which a temporary folder lacks
        yield folder
        with contextlib.suppress(FileNotFoundError):
            path.rmdir()
        folder.rename(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


class _EpisodeBuffer:
    """One player's episode so far."""

    def __init__(self, spaces: Spaces) -> None:
        self._writers = SpaceWriter(spaces.fields), SpaceWriter(spaces.actions.fields, "action")
        self.observations = list[Arrays]()
        self.actions = list[Arrays]()
        self.rewards = list[float]()
        self.masks = list[Array]()

    def add_turn(self, turn: Turn, legal: Array | None) -> None:
        has_no_observation = turn.observation is None and turn.has_left
        self.observations.append(
            self.observations[-1] if has_no_observation else _row(self._writers[0], turn.observation)
        )
        if self.actions:
            self.rewards.append(turn.reward)
        if legal is not None:
            self.masks.append(legal)

    def add_action(self, action: Any) -> None:
        self.actions.append(_row(self._writers[1], action))

    def trajectory(self, terminated: bool) -> Trajectory:
        def joined(rows: list[Arrays]) -> Arrays:
            return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}

        masks = np.array(self.masks, np.int8) if self.masks else None
        actions = joined(self.actions[: len(self.rewards)])
        return Trajectory(joined(self.observations), actions, np.array(self.rewards), terminated, masks)


def _row(writer: SpaceWriter, value: Any) -> Arrays:
    row = {field.name: field.zeros(1) for field in writer.fields}
    writer.write(value, row, 0)
    return row


class Recorder:
    """Plays a fixed number of steps, and collects them as trajectories."""

    def __init__(self, env_batch: EnvBatch, cap: int, player: Player, steps: int, seed: int) -> None:
        self._env_batch = env_batch
        self._cap = cap
        self._player = player
        self._seed = seed
        self._env = SingleEnv(env_batch)
        self._masks = player.masks(env_batch)
        self._steps_left = steps
        self.returns = list[float]()
        self.whole_returns = list[float]()

    def trajectories(self) -> Iterator[Trajectory]:
        """Yields a trajectory for each player of each episode, until the steps are used up."""
        for number in itertools.count():
            for trajectory, is_whole in self._episode(derive_seed(self._seed, "recording", number)):
                self.returns.append(float(trajectory.reward.sum()))
                if is_whole:
                    self.whole_returns.append(self.returns[-1])
                yield trajectory
            if not self._steps_left:
                return

    def _episode(self, seed: int) -> Iterator[tuple[Trajectory, bool]]:
        env_batch = self._env_batch
        rule = self._player.for_episode(self._env_batch, seed)
        outcome = (self._env.reset(seed), 0.0, False, False, env_batch.start_info(0))
        players = dict[int, _EpisodeBuffer]()
        for step in range(self._cap + 1):
            game = env_batch.envs[0]
            turns = (
                game.turns
                if isinstance(game, PettingZooAdapter)
                else [Turn(0, outcome[0], checked_reward(outcome[1]), *outcome[2:])]
            )
            for turn in (turn for turn in turns if turn.player in players or not turn.has_left):
                episode = players.setdefault(turn.player, _EpisodeBuffer(env_batch.spaces))
                episode.add_turn(turn, legal := self._legal(turn))
                self._steps_left -= bool(episode.actions)
                if turn.has_left:
                    yield players.pop(turn.player).trajectory(bool(turn.terminated)), True
                if not self._steps_left:
                    break
            if outcome[2] or outcome[3] or not self._steps_left or step == self._cap:
                break
            episode.add_action(action := rule(outcome[0], legal, outcome[4]))
            outcome = self._env.step(action)
        yield from ((episode.trajectory(False), False) for episode in players.values() if episode.rewards)

    def _legal(self, turn: Turn) -> Array | None:
        if not self._masks:
            return None
        if not turn.has_left:
            return self._masks.read(0, turn.observation, turn.info)
        legal = None if turn.terminated else self._masks.find(0, turn.observation, turn.info, is_over=True)
        return np.ones(self._env_batch.spaces.actions.count, bool) if legal is None else legal
