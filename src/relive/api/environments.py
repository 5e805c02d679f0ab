"""The environments that settings describe: for training and validation, and for playing a saved run."""

import contextlib
from typing import Any

from relive import references
from relive.agents.presets import PRESETS
from relive.agents.recipes import ATARI_ENVS
from relive.api.config import Config, Given, layered, read_config
from relive.envs.goals import has_goals
from relive.envs.lanes import Lanes, innermost, open_lanes, reward_threshold, reward_wrapper
from relive.envs.making import EnvSource
from relive.envs.spaces import check_same_spaces
from relive.errors import ReliveError
from relive.run.folder import RunFolder
from relive.run.settings import RunSettings

ENV_SETTINGS = ("env", "env_kwargs", "wrappers", "atari")


def training_source(settings: RunSettings) -> EnvSource:
    return EnvSource(settings.env, settings.env_kwargs, settings.wrappers, atari=settings.atari)


def validation_source(settings: RunSettings) -> EnvSource:
    env, kwargs, setting = settings.validation_env, settings.validation_env_kwargs, "validation_env"
    if env is None:
        env, kwargs, setting = settings.env, settings.env_kwargs | kwargs, "env"
    return EnvSource(env, kwargs, settings.wrappers, setting, "validation_env_kwargs", settings.atari)


def with_atari_settled(config: Config, notices: list[str]) -> RunSettings:
    settings, source = config.run, training_source(config.run)
    if not source.names_atari:
        if settings.atari:
            raise ReliveError("atari cannot apply: env is no Atari id, as ALE/Pong-v5 is. Remove it.")
        return settings
    obstacle = source.atari_obstacle()
    if obstacle and settings.atari is None:
        notices.append(
            f"The game gets none of the standard Atari preprocessing, as {obstacle}. "
            "Set atari=true for it, or atari=false to go without this notice."
        )
    settings = settings.filled(atari=not obstacle)
    return settings.filled(envs=ATARI_ENVS) if settings.atari and not config.is_paper else settings


class Environments:
    """A training's environments, closed when `closing` is. `settings` and `config`'s agent are chosen for them."""

    def __init__(self, config: Config, closing: contextlib.ExitStack) -> None:
        self.notices: list[str] = []
        settings = with_atari_settled(config, self.notices)
        self.training = closing.enter_context(contextlib.closing(open_lanes(training_source(settings), settings.envs)))
        self.config = config.for_actions(self.training.spaces.actions.size > 0)
        self.config.agent.check_actions(self.training.spaces)
        settings = settings.filled(success_rate=has_goals(self.training.spaces))
        self.validation: Lanes | None = None
        if settings.validation:
            source = validation_source(settings)
            # Making a lone instance again would wrap it again.
            lanes = None if source.env is settings.env and source.is_instance else open_lanes(source)
            if lanes and not any(innermost(lanes.envs[0]) is innermost(env) for env in self.training.envs):
                self.validation = closing.enter_context(contextlib.closing(lanes))
                spaces = self.training.spaces
                check_same_spaces(lanes.spaces, spaces.fields, spaces.actions, "The validation environment", "env")
            else:
                settings = self._without_validation(settings)
        usual_steps = PRESETS[config.preset].steps if config.preset else None
        self.settings = settings.resolved(self.training.count, self._threshold(settings), usual_steps)

    def _threshold(self, settings: RunSettings) -> float | None:
        """The registered one, which holds only in the registered rewards."""
        judge = self.validation or self.training
        threshold, wrapper = reward_threshold(judge), reward_wrapper(judge)
        if threshold is None or not wrapper:
            return threshold
        if settings.steps is settings.episodes is settings.stop_at is None:
            self.notices.append(
                f"{wrapper} changes the rewards, so the registered threshold of {threshold:g} is not used. "
                "Set stop_at to stop early."
            )
        return None

    def _without_validation(self, settings: RunSettings) -> RunSettings:
        cause = "there is only one environment, already made, and validation needs its own"
        remedy = "Give a second as validation_env, or a function that makes a new one as env."
        if asked := [name for name in settings.changed() if "validation" in name]:
            raise ReliveError(f"{asked[0]} cannot apply: {cause}. {remedy}")
        self.notices.append(f"Training without validation, as {cause}. {remedy}")
        return settings.replace(validation=False)


def playing_settings(folder: RunFolder | None, env: Any, given: Given, also: tuple[str, ...] = ()) -> RunSettings:
    """A saved run's environment, or `env` in its place. `given` may change it, and the settings named in `also`.

    The run's wrappers apply to another environment too. Its arguments do not, unless it has the same name.
    """
    names = (*ENV_SETTINGS, *also)
    if unusable := given.keys() - set(names):
        raise ReliveError(f"{min(unusable)} cannot apply when playing a saved policy. These can: {', '.join(names)}.")
    stored = {name: value for name, value in (read_config(folder.config) if folder else {}).items() if name in names}
    given = given if env is None else given | {"env": env}
    if "env" in given and "env" in stored:
        old, new = (references.split(references.name_of(code))[1] for code in (stored["env"], given["env"]))
        if EnvSource(given["env"]).is_instance or old not in (new, references.UNNAMED):
            stored.pop("env_kwargs", None)
    settings: RunSettings = layered(RunSettings, stored, given)
    return settings
