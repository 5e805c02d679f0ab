"""The experience that a model or a VAE is trained on alone: random play, a saved policy's play, or a data set."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from relive.agents.auxiliary.pretrain_settings import SourceSettings
from relive.builder.config import Given, layered
from relive.builder.environments import ENV_SETTINGS, playing_source
from relive.core.errors import ReliveError
from relive.core.seeds import derive_seed
from relive.core.types import Array
from relive.data.dataset import Logged
from relive.data.load import naming, read_data
from relive.data.match_spaces import fitted, spaces_for
from relive.data.minari_datasets import logged_from
from relive.envs.actions.masks import Masks
from relive.envs.spaces import Spaces
from relive.envs.vector import Lanes, open_lanes, time_limit
from relive.evaluation.record import Recorder
from relive.evaluation.session import open_match
from relive.exploration.base import Exploration
from relive.policy.rollout import DEFAULT_CAP_STEPS, Player, Rule
from relive.training.settings import RunSettings

USUAL_STEPS = 20_000
ENV_NAMES = tuple(name for name in ENV_SETTINGS if name != "env")
_LONGEST_HOLD = 20


class Gathered:
    """`given` holds the settings of the environment. `logged` is fitted to `spaces`, which `check` sees before play."""

    logged: Logged
    spaces: Spaces

    def __init__(
        self, env: Any, source: SourceSettings, given: Given, check: Callable[["Gathered"], object] = lambda _: None
    ) -> None:
        self._check = check
        self.time_limit, self.metadata = 0, dict[str, Any]()
        if source.policy is not None:
            with open_match(source.policy, env, "best", None, given, reports_info=False) as match:
                epsilon = 0.2 if source.epsilon is None else source.epsilon
                self._play(match.lanes, match.policy._explorer(Exploration(epsilon), is_noisy=False), source)
        elif env is not None:
            with contextlib.closing(
                open_lanes(playing_source(layered(RunSettings, {}, given | {"env": env})))
            ) as lanes:
                if source.data is None:
                    self._play(lanes, _held_random(lanes), source)
                else:
                    self._look_at(lanes)
                    self._read(source, lanes.spaces)
        elif source.data is None or given:
            wanted = f"{min(given)} cannot apply without an environment" if given else "There is nothing to learn from"
            raise ReliveError(f"{wanted}. Name an environment, or give a policy or data.")
        else:
            self._read(source, None)

    def _look_at(self, lanes: Lanes) -> None:
        self.spaces, self.time_limit = lanes.spaces, time_limit(lanes) or 0
        self.metadata = getattr(lanes.envs[0], "metadata", None) or {}

    def _play(self, lanes: Lanes, player: Player, source: SourceSettings) -> None:
        self._look_at(lanes)
        self._check(self)
        recorder = Recorder(
            lanes, self.time_limit or DEFAULT_CAP_STEPS, player, source.steps or USUAL_STEPS, source.seed
        )
        self.logged = fitted(logged_from(recorder.trajectories(), self.spaces), self.spaces)

    def _read(self, source: SourceSettings, spaces: Spaces | None) -> None:
        data = os.fspath(source.data) if isinstance(source.data, os.PathLike) else source.data
        logged = read_data(data, source.data_columns)
        with naming(data):
            self.spaces = spaces or logged.spaces or spaces_for(logged, wants_continuous=False)
            self.logged = fitted(logged, self.spaces)


def _held_random(lanes: Lanes) -> Player:
    """Half of the episodes hold each random action for a while, as single ones seldom get far from the start."""
    actions, observation = lanes.spaces.actions, lanes.peek(0)
    is_masked = actions.count > 0 and Masks(lanes).find(0, observation, lanes.start_info(0)) is not None

    def rule(seed: int) -> Rule:
        rng, held = np.random.default_rng(derive_seed(seed, "random play")), list[Any]()
        longest = int(rng.choice([1, _LONGEST_HOLD]))

        def choose(observation: Any, legal: Array | None) -> Any:
            if not held or (legal is not None and not legal[held[-1]]):
                held[:] = [actions.draw(legal, rng)] * min(longest, int(rng.zipf(2.0)))
            return actions.decode(held.pop())

        return choose

    return Player(rule, is_masked)
