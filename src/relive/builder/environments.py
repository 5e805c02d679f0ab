"""The environments that settings describe: for training and validation, and for playing a saved run."""

import contextlib
import dataclasses
from typing import Any

import gymnasium as gym

from relive.agents.default_rules import ON_POLICY_ENVS
from relive.agents.dqn.presets import PRESETS
from relive.agents.facts import RunFacts
from relive.agents.offline.settings import IQL
from relive.builder.baselines import training_baselines
from relive.builder.config import Config, Given, read_config
from relive.builder.layers import layered
from relive.builder.warm_start import source_policy
from relive.core import import_paths
from relive.core.errors import ReliveError, as_option, as_setting
from relive.core.run_dir import RunFolder
from relive.core.types import DESIRED, State
from relive.data.dataset import Dataset
from relive.data.describe import describe_dataset
from relive.data.holdout import MOST_FEATURES
from relive.data.load import load_dataset, resolve_minari_id
from relive.envs.checker.independence import copies_share_state
from relive.envs.factory import EnvSource
from relive.envs.goals import has_goals
from relive.envs.multi_agent import PettingZooAdapter
from relive.envs.reward_machine.wrapper import find_reward_machine
from relive.envs.spaces import Spaces, check_same_spaces
from relive.envs.spaces_only import read_spaces, spaces_only_env
from relive.envs.threshold import difference_from_registered, registered_threshold
from relive.envs.vector import EnvBatch, GymVectorAdapter, SyncEnvBatch, open_env_batch, unwrapped
from relive.training.settings import FIGURE_SETTINGS, RunSettings

ENV_SETTINGS = ("env", "env_kwargs", "wrappers", "task", "atari", "other_players")
_NEED_AN_ENVIRONMENT = (
    "env_kwargs",
    "wrappers",
    "task",
    "atari",
    "stop_at",
    "watch",
    "video_every_steps",
    "baseline",
    *FIGURE_SETTINGS,
)


def training_source(settings: RunSettings) -> EnvSource:
    """Returns how to make the training environment."""
    return EnvSource(settings.env, settings.env_kwargs, settings.wrappers, atari=settings.atari, task=settings.task)


def playing_source(settings: RunSettings) -> EnvSource:
    """Returns how to make the environment that a saved policy is evaluated in."""
    return dataclasses.replace(training_source(settings), others=settings.other_players)


def validation_source(settings: RunSettings) -> EnvSource:
    """Returns how to make the validation environment."""
    env, kwargs, setting = settings.validation_env, settings.validation_env_kwargs, "validation_env"
    if env is None:
        env, kwargs, setting = settings.env, settings.env_kwargs | kwargs, "env"
    others = settings.other_players
    return EnvSource(
        env, kwargs, settings.wrappers, setting, "validation_env_kwargs", settings.atari, others, settings.task
    )


def resolve_atari(config: Config, notices: list[str]) -> RunSettings:
    """Returns the run's settings with the defaults for Atari, which decide how the environment is made."""
    return _with_atari_defaults(config, notices).run


def _with_atari_defaults(config: Config, notices: list[str]) -> Config:
    settings, source = config.run, training_source(config.run)
    if not source.is_atari_id:
        if settings.atari:
            raise ReliveError("atari cannot apply: env is no Atari id, as ALE/Pong-v5 is. Remove it.")
        return config
    obstacle = source.no_atari_preprocessing_reason()
    if obstacle and settings.atari is None:
        notices.append(
            f"The game gets none of the standard Atari preprocessing, as {obstacle}. "
            f"Use {as_setting('atari', True)} for it, or {as_setting('atari', False)} to go without this notice."
        )
    return config.with_run_defaults(RunFacts(is_paper=config.is_paper, takes_atari_preprocessing=not obstacle))


class Environments:
    """A training's environments and data, closed when `closing` is. `config` has the agent that suits them.

    `saved` is the state of a resumed run's actor. With `spaces`, the caller's program is the environment.
    Without `is_own_loop`, another library's loop trains.
    """

    def __init__(
        self,
        config: Config,
        closing: contextlib.ExitStack,
        saved: State | None = None,
        spaces: Spaces | None = None,
        is_own_loop: bool = True,
    ) -> None:
        self.is_own_loop = is_own_loop
        self.notices: list[str] = []
        self.closing = closing
        settings = config.run
        self.is_offline = config.is_offline and spaces is None
        self.dataset: Dataset | None = None
        is_real = spaces is None and not (self.is_offline and settings.env is settings.validation_env is None)
        if is_real:
            if settings.data is not None and settings.env is None and not self.is_offline:
                raise ReliveError(
                    f"{config.agent_name} goes on learning in an environment, so name one. "
                    "To learn from the data alone, leave the agent out, or name cql or iql."
                )
            config = _with_atari_defaults(config, self.notices) if settings.env is not None else config
            config = self._for_offline(config)
            self.training = self._open_training(config.run, config.agent.fresh)
            spaces = self.training.spaces.named(config.run.naming())
        if settings.data is not None and saved is None:
            spaces = self._read_data(config, spaces)
            config = config.with_run(data=resolve_minari_id(settings.data))
        if not is_real:
            has_masks = config.agent.action_masks or (self.dataset and self.dataset.mask is not None)
            self.training = spaces_only_env(spaces or read_spaces((saved or {})["spaces"]), bool(has_masks))
            config = _without_environment(self._for_offline(config))
        naming = dataclasses.replace(config.run.naming(), table=self.training.spaces.naming.table)
        spaces = self.training.spaces = self.training.spaces.named(naming)
        self.config = config.for_actions(not spaces.actions.is_discrete, self.is_offline)
        self.config.agent.check_actions(spaces)
        settings = config.run
        if self.config.agent.learns_offline and settings.data is None and settings.warm_start is None:
            self.notices.append(
                f"{self.config.agent_name} is made for logged data. "
                f"Without {as_option('data')} it learns from its own play, slowly."
            )

        self.validation: EnvBatch | None = None
        self.is_shared = False  # whether validation plays in an instance of the training's
        self.baselines: dict[str, Any] = {}  # by name, in forms that can go to another process
        if settings.validation:
            self._open_validation(settings)
        game = self.validation.envs[0] if self.validation else None
        facts = RunFacts(
            envs=self.training.count,
            is_offline=self.is_offline,
            preset_steps=PRESETS[config.preset].steps if config.preset else None,
            threshold=self._threshold(settings),
            can_extend=self.can_validate and not (self.is_offline or config.preset),
            tells_success=is_real and _tells_success(self.training),
            other_players=game.others if isinstance(game, PettingZooAdapter) else None,
        )
        self.config = self.config.with_run_defaults(facts)
        self.settings = self.config.run
        if self.settings.other_players and not isinstance(self.training.envs[0], PettingZooAdapter):
            raise ReliveError("other_players cannot apply: the environment is not a PettingZoo one. Remove it.")

    @property
    def can_validate(self) -> bool:
        """Whether relive's own loop can play validation episodes during the run."""
        run, training = self.config.run, self.training
        waits_for_episodes = training.count == 1 and training.seeds_each_episode
        is_apart = run.validation_process or run.actors or self.is_offline or not self.is_shared
        return bool(self.is_own_loop and self.validation and (waits_for_episodes or is_apart))

    @property
    def can_hold_out(self) -> bool:
        """Whether it is for a part of the log to judge the policy."""
        is_narrow = sum(field.size for field in self.training.spaces.fields) <= MOST_FEATURES
        return self.is_offline and self.is_own_loop and not self.validation and is_narrow

    @property
    def spare(self) -> EnvBatch:
        """Where to play before the run. For a shared instance it is training's batch, which may have peeked a reset."""
        return self.training if self.is_shared or not self.validation else self.validation

    def _open_training(self, settings: RunSettings, is_on_policy: bool) -> EnvBatch:
        """In offline RL it is used only for validation. With actors it only shows what theirs are like."""
        source = validation_source(settings) if self.is_offline else training_source(settings)
        if settings.ray_address and not (settings.actors or settings.validation_process):
            raise ReliveError("ray_address cannot apply without actors. Set that too, as in actors=4.")
        if settings.actors:
            source.check_remakeable()
        usual = ON_POLICY_ENVS if is_on_policy and not settings.actors else 1
        env_batch = open_env_batch(source, None if settings.actors else settings.envs, usual)
        if (
            settings.envs is None
            and isinstance(env_batch, SyncEnvBatch)
            and env_batch.count > 1
            and copies_share_state(env_batch)
        ):
            self.notices.append("Training in one environment, as its copies disturb each other. For more, set actors.")
            env_batch.close()
            env_batch = open_env_batch(source)
        return self.closing.enter_context(contextlib.closing(env_batch))

    def _open_validation(self, settings: RunSettings) -> None:
        self.validation = env_batch = self.training if self.is_offline else self._validation_batch(settings)
        spaces = self.training.spaces
        check_same_spaces(env_batch.spaces, spaces.fields, spaces.actions, "The validation environment", "env")
        env_batch.spaces = env_batch.spaces.named(spaces.naming)
        if self.is_own_loop:
            self.baselines = training_baselines(settings.baseline, env_batch, may_play=not self.is_shared)

    def _validation_batch(self, settings: RunSettings) -> EnvBatch:
        """Another instance where one can be made, so that nothing which outlasts an episode reaches the training."""
        source, first = validation_source(settings), self.training.envs[0]
        is_same = source.env is settings.env and not settings.validation_env_kwargs
        if not (is_same and source.is_instance):
            try:
                env_batch = open_env_batch(source)
            except Exception as error:
                if not is_same:
                    raise
                self.notices.append(
                    f"Validation shares the training's environment, as a second could not be made ({error!r})."
                )
            else:
                if all(unwrapped(env_batch.envs[0]) is not unwrapped(env) for env in self.training.envs):
                    return self.closing.enter_context(contextlib.closing(env_batch))
        self.is_shared = True
        if isinstance(first, gym.vector.VectorEnv):
            return GymVectorAdapter(first, is_ours=False)
        return SyncEnvBatch(
            [first.against(settings.other_players) if isinstance(first, PettingZooAdapter) else first], is_ours=False
        )

    def _read_data(self, config: Config, spaces: Spaces | None) -> Spaces:
        run = config.run
        if spaces is None and run.warm_start is not None and not (source := source_policy(run)).obs_spec.images:
            spaces = source.spaces()  # so that labels keep their codes, and actions their range
        wants_continuous = not config.unsettled and isinstance(config.agent, IQL)
        self.dataset = load_dataset(run.data, run.data_columns, spaces, wants_continuous)
        self.notices.append(describe_dataset(run.data, self.dataset))
        assert self.dataset.spaces
        return self.dataset.spaces

    def _for_offline(self, config: Config) -> Config:
        if not self.is_offline:
            return config
        settings = config.run
        if settings.episodes or ((settings.envs or 1) > 1 and not settings.atari):
            name = "episodes" if settings.episodes else "envs"
            raise ReliveError(
                f"{name} cannot apply to learning from data alone, where steps counts updates. Remove it."
            )
        if settings.actors:
            raise ReliveError("actors cannot apply to learning from data alone, which collects nothing. Remove it.")
        return config.with_run(envs=None)

    def _threshold(self, settings: RunSettings) -> float | None:
        env = (self.validation or self.training).envs[0]
        threshold = registered_threshold(env)
        if threshold is None or not (reason := difference_from_registered(env)):
            return threshold
        if settings.steps is settings.episodes is settings.stop_at is None:
            self.notices.append(
                f"The registered threshold of {threshold:g} is not used, as the task is not the registered one: "
                f"{reason}. Set stop_at to stop early."
            )
        return None


def _without_environment(config: Config) -> Config:
    if asked := [name for name in config.run.changed() if name in _NEED_AN_ENVIRONMENT or "validation_" in name]:
        raise ReliveError(f"{asked[0]} cannot apply without an environment. Name one, or remove it.")
    return config.with_run_defaults(RunFacts(has_env=False))


def _tells_success(env_batch: EnvBatch) -> bool:
    has_image_goals = any(field.name == DESIRED for field in env_batch.spaces.fields)
    return has_goals(env_batch.spaces) or has_image_goals or find_reward_machine(env_batch.envs[0]) is not None


def playing_settings(folder: RunFolder | None, env: Any, given: Given, also: tuple[str, ...] = ()) -> RunSettings:
    """Returns the settings of a saved run's environment, or of `env` in its place.

    `given` may change those, and the settings named in `also`.
    The run's wrappers apply to another environment too. Its arguments do not, unless it has the same name.
    """
    names = (*ENV_SETTINGS, *also)
    if unusable := given.keys() - set(names):
        raise ReliveError(f"{min(unusable)} cannot apply when playing a saved policy. These can: {', '.join(names)}.")
    stored = {name: value for name, value in (read_config(folder.config) if folder else {}).items() if name in names}
    given = given if env is None else given | {"env": env}
    if "env" in given and "env" in stored:
        old, new = (import_paths.split(import_paths.name_of(code))[1] for code in (stored["env"], given["env"]))
        if EnvSource(given["env"]).is_instance or old not in (new, import_paths.UNNAMED):
            stored.pop("env_kwargs", None)
    settings: RunSettings = layered(RunSettings, stored, given)
    return settings
