"""The experience that a model or a VAE is trained on alone: random play, a saved policy's play, or a data set."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from relive.agents.auxiliary.pretrain_settings import SourceSettings
from relive.builder.config import Given
from relive.builder.environments import ENV_SETTINGS, playing_source
from relive.builder.layers import layered
from relive.core.errors import ReliveError
from relive.core.seeds import derive_seed
from relive.core.types import Array
from relive.data.dataset import Dataset
from relive.data.infer_spaces import infer_spaces
from relive.data.load import read_data, reporting_dataset_errors
from relive.data.match_spaces import convert_to_spaces
from relive.data.minari_datasets import dataset_from_trajectories
from relive.envs.actions.masks import Masks
from relive.envs.spaces import Spaces
from relive.envs.vector import EnvBatch, open_env_batch, time_limit
from relive.evaluation.record import Recorder
from relive.evaluation.session import open_session
from relive.exploration.base import ExplorationLevel
from relive.policy.rollout import DEFAULT_CAP_STEPS, Player, Rule
from relive.training.settings import RunSettings

USUAL_STEPS = 20_000
ENV_NAMES = tuple(name for name in ENV_SETTINGS if name != "env")
_LONGEST_HOLD = 20


class PretrainingData:
    """A dataset for pretraining, and its spaces. `given` holds the environment's settings; `check` runs before play."""

    dataset: Dataset
    spaces: Spaces

    def __init__(
        self,
        env: Any,
        source: SourceSettings,
        given: Given,
        check: Callable[["PretrainingData"], object] = lambda _: None,
    ) -> None:
        self._check = check
        self.time_limit, self.metadata = 0, dict[str, Any]()
        if source.policy is not None:
            with open_session(source.policy, env, "best", None, given, reports_info=False) as match:
                epsilon = 0.2 if source.epsilon is None else source.epsilon
                self._play(match.env_batch, match.policy._explorer(ExplorationLevel(epsilon), is_noisy=False), source)
        elif env is not None:
            with contextlib.closing(
                open_env_batch(playing_source(layered(RunSettings, {}, given | {"env": env})))
            ) as env_batch:
                if source.data is None:
                    self._play(env_batch, _held_random(env_batch), source)
                else:
                    self._look_at(env_batch)
                    self._read(source, env_batch.spaces)
        elif source.data is None or given:
            wanted = f"{min(given)} cannot apply without an environment" if given else "There is nothing to learn from"
            raise ReliveError(f"{wanted}. Name an environment, or give a policy or data.")
        else:
            self._read(source, None)

    def _look_at(self, env_batch: EnvBatch) -> None:
        self.spaces, self.time_limit = env_batch.spaces, time_limit(env_batch) or 0
        self.metadata = getattr(env_batch.envs[0], "metadata", None) or {}

    def _play(self, env_batch: EnvBatch, player: Player, source: SourceSettings) -> None:
        self._look_at(env_batch)
        self._check(self)
        recorder = Recorder(
            env_batch, self.time_limit or DEFAULT_CAP_STEPS, player, source.steps or USUAL_STEPS, source.seed
        )
        self.dataset = convert_to_spaces(dataset_from_trajectories(recorder.trajectories(), self.spaces), self.spaces)

    def _read(self, source: SourceSettings, spaces: Spaces | None) -> None:
        data = os.fspath(source.data) if isinstance(source.data, os.PathLike) else source.data
        dataset = read_data(data, source.data_columns)
        with reporting_dataset_errors(data):
            self.spaces = spaces or dataset.spaces or infer_spaces(dataset, wants_continuous=False)
            self.dataset = convert_to_spaces(dataset, self.spaces)


def _held_random(env_batch: EnvBatch) -> Player:
    """Returns a random policy that repeats its actions in half of the episodes, as single ones seldom get far."""
    actions, observation = env_batch.spaces.actions, env_batch.peek(0)
    is_masked = not actions.is_continuous and Masks(env_batch).find(0, observation, env_batch.start_info(0)) is not None

    def rule(seed: int) -> Rule:
        rng, held = np.random.default_rng(derive_seed(seed, "random play")), list[Any]()
        longest = int(rng.choice([1, _LONGEST_HOLD]))

        def choose(observation: Any, legal: Array | None) -> Any:
            if not held or (legal is not None and not actions.is_legal(held[-1], legal)):
                held[:] = [actions.sample(legal, rng)] * min(longest, int(rng.zipf(2.0)))
            return actions.decode(held.pop())

        return choose

    return Player(rule, is_masked)
