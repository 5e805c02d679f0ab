"""`relive.check`: finds faults in an environment before any time is spent training in it. It needs no torch."""

import contextlib
import dataclasses
import os
import textwrap
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from relive.builder.config import Config, configure, read_config
from relive.builder.environments import ENV_SETTINGS, Environments, playing_source, resolve_atari
from relive.builder.resolve_config import preview_obs_spec, reads_codes
from relive.core.errors import ReliveError, as_setting
from relive.data.describe import describe_dataset
from relive.envs.checker import checks
from relive.envs.checker.rollout import CheckRollout, Problem, from_error
from relive.envs.factory import OLD_RESET
from relive.envs.names import NAME_SETTINGS
from relive.envs.reward_machine.wrapper import RewardMachineWrapper
from relive.envs.vector import EnvBatch, GymVectorAdapter, SyncEnvBatch
from relive.reporting.contents import Alert
from relive.reporting.formatting import counted
from relive.reporting.notebook import Summary
from relive.training.settings import FIGURE_SETTINGS

_OBSERVATION_SETTINGS = (
    "action_masks",
    "pixels",
    "image_keys",
    "image_layout",
    "grayscale",
    "resize",
    "round_images",
    "history",
    "max_items",
)
_APPLICABLE = (
    *ENV_SETTINGS,
    *_OBSERVATION_SETTINGS,
    "agent",
    "seed",
    "data",
    "data_columns",
    *FIGURE_SETTINGS,
    *NAME_SETTINGS,
)
_NO_PROBLEMS = "No problems found."


@dataclass(frozen=True, repr=False)
class CheckResult:
    """What `check` found. Each of `problems` has a `kind`, a `message` and a `remedy`."""

    problems: list[Problem]
    notes: list[str] = field(default_factory=list)
    agent: str | None = None  # the one that training would use; None if none could be trained here
    observation_space: str | None = None
    action_space: str | None = None
    steps: int = 0  # of random play
    episodes: int = 0
    step_seconds: float | None = None
    action_masks: str | None = None  # where they were found
    images: list[str] = field(default_factory=list)  # how training would read each
    data: str | None = None  # how a log was understood

    @property
    def ok(self) -> bool:
        """Whether no problem was found."""
        return not self.problems

    def __repr__(self) -> str:
        lines = [*self._facts(), "", _NO_PROBLEMS if self.ok else f"Found {counted(len(self.problems), 'problem')}:"]
        for number, problem in enumerate(self.problems, 1):
            lines += [f"{number}. {problem.message}", f"   Remedy: {problem.remedy}"]
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        return Summary(
            "Environment check",
            "" if self.ok else f"Found {counted(len(self.problems), 'problem')}",
            alerts=[Alert(problem.message, [("Remedy", problem.remedy)]) for problem in self.problems],
            no_alerts_text=_NO_PROBLEMS,
            notes=[*self._facts(), *(f"Note: {note}" for note in self.notes)],
        ).html()

    def _facts(self) -> list[str]:
        spaces = {"Observations": self.observation_space, "Actions": self.action_space}
        lines = [f"{name}: {textwrap.shorten(text, 200, placeholder=' ...')}" for name, text in spaces.items() if text]
        if self.data:
            lines = [*lines * bool(self.steps), *self.data.splitlines()]
        lines += [f"Image: {image}." for image in self.images]
        if self.action_masks:
            lines.append(f"Action masks: from {self.action_masks}. Only legal actions were played.")
        lines.append(f"Agent: {self.agent or 'none, as it stands'}")
        if self.step_seconds is not None:
            speed = f"{1000 * self.step_seconds:.2g} ms a step"
            lines.append(f"Played {self.steps:,} random steps, at {speed}. Episodes ended: {self.episodes:,}.")
        return lines


def check(
    env: Any = None, agent: Any = None, *, config: str | os.PathLike[str] | None = None, **settings: Any
) -> CheckResult:
    """Plays an environment at random for a few seconds, and returns what would hurt learning.

    env: anything that `train` takes, such as an id, a class or an instance. An instance is left open.
    agent: the agent to check the spaces against; by default the one that `train` would choose.
    config: a TOML file of a training's settings, which may name the environment.
    settings: those that bear on the environment, such as seed, env_kwargs, wrappers or action_masks.
        With `data` and any `data_columns`, it says how that log is understood, and needs no environment.

    A fault in the environment is listed in the result. Only a mistake in the arguments raises ReliveError.
    """
    given = {name: value for name, value in (("env", env), ("agent", agent)) if value is not None} | settings
    from_file = {} if config is None else read_config(config)
    from_file.pop("out", None)
    configured = configure(from_file, given)
    if unusable := given.keys() - set(_APPLICABLE):
        raise ReliveError(f"{min(unusable)} cannot apply to a check. These can: {', '.join(_APPLICABLE)}.")
    if configured.run.data is None:
        return _check(configured)
    result = CheckResult([]) if configured.run.env is None else _check(configured)
    return _with_data(result, configured) if result.ok else result


def _with_data(result: CheckResult, config: Config) -> CheckResult:
    """Returns the result with the log as training would read it. One that training would refuse raises."""
    with contextlib.ExitStack() as closing:
        environments = Environments(config, closing)
        spaces = environments.training.spaces
        assert environments.dataset
        return dataclasses.replace(
            result,
            agent=environments.config.agent_title,
            observation_space=str(spaces.observation_space),
            action_space=str(spaces.action_space),
            data=describe_dataset(config.run.data, environments.dataset),
        )


def _check(config: Config) -> CheckResult:
    notices: list[str] = []
    run = resolve_atari(config, notices)
    source = playing_source(run)
    try:
        env = source.make()
    except ReliveError as error:
        if OLD_RESET not in str(error):  # any other is a mistake in naming the environment, not a fault in it
            raise
        return CheckResult([from_error("interface", error)])

    with contextlib.ExitStack() as closing:
        if not source.is_instance and hasattr(env, "close"):
            closing.callback(env.close)
        try:
            env_batch: EnvBatch = (
                GymVectorAdapter(env, False) if isinstance(env, gym.vector.VectorEnv) else SyncEnvBatch([env], False)
            )
        except ReliveError as error:
            return _unusable_spaces(env, error)
        env_batch.spaces = env_batch.spaces.named(run.naming())
        config = config.for_actions(not env_batch.spaces.actions.is_discrete)
        try:
            config.agent.check_actions(env_batch.spaces)
        except ReliveError as error:
            return _unusable_spaces(env, error)
        images = _describe_images(config, env_batch, notices)
        rollout = CheckRollout(env_batch, run.info_keys(), run.seed, config.agent.action_masks)
        rollout.run()
        if isinstance(env, RewardMachineWrapper) and rollout.steps and (unseen := env.unseen_events()):
            notices.append(f"These events never happened in random play; check their names: {', '.join(unseen)}.")
        return CheckResult(
            problems=checks.problems(rollout, config.agent.max_items),
            notes=[*notices, *checks.notes(rollout)],
            agent=config.agent_title,
            observation_space=str(env_batch.spaces.observation_space),
            action_space=str(env_batch.spaces.action_space),
            steps=rollout.steps,
            episodes=len(rollout.endings),
            step_seconds=checks.step_seconds(rollout) if rollout.steps else None,
            action_masks=rollout.mask_source or None,
            images=images,
        )


def _unusable_spaces(env: Any, error: ReliveError) -> CheckResult:
    return CheckResult(
        [from_error("space", error)], observation_space=str(env.observation_space), action_space=str(env.action_space)
    )


def _describe_images(config: Config, env_batch: EnvBatch, notices: list[str]) -> list[str]:
    obs_spec = preview_obs_spec(config, env_batch, notices)
    layouts = {image.name: image.layout.replace("_", " ") for image in obs_spec.images}
    history = f", and seen {obs_spec.history} at a time" if obs_spec.history > 1 else ""
    if not obs_spec.images and reads_codes(config.agent, env_batch):
        remedy = as_setting("pixels", True)
        notices.append(f"A small grid of bytes is read as plain numbers. For convolutions, add {remedy}.")
    return [
        f"{given.name} {list(given.shape)}, with {layouts[given.name]}, "
        f"is stored as {stored.dtype} {list(stored.shape)}{history}"
        for given, stored in zip(obs_spec.given, obs_spec.frames, strict=True)
        if stored.is_image
    ]
