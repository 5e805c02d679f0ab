"""Checks an environment before any time is spent on training in it. Needs no torch."""

import contextlib
import dataclasses
from dataclasses import dataclass, field

import gymnasium as gym

from relive.agents.settings.base import Budget
from relive.builder.config import Config, Given, configure, read_config
from relive.builder.defaults import fit_agent, reads_codes
from relive.builder.environments import ENV_SETTINGS, playing_source, with_atari_settled
from relive.core.errors import ReliveError
from relive.envs.checker import checks
from relive.envs.checker.rollout import CheckRollout, Problem, from_error
from relive.envs.factory import OLD_RESET
from relive.envs.reward_machine.wrapper import RewardMachineWrapper
from relive.envs.vector import EnvBatch, GymVectorAdapter, SyncEnvBatch
from relive.training.settings import DEFAULT_STEPS

_VIEW_SETTINGS = (
    "action_masks", "pixels", "image_keys", "image_layout", "grayscale", "resize", "round_images", "history",
)  # fmt: skip
_APPLICABLE = (*ENV_SETTINGS, *_VIEW_SETTINGS, "agent", "seed", "info_sum", "info_last")


@dataclass(frozen=True)
class CheckReport:
    problems: list[Problem]
    notes: list[str] = field(default_factory=list)
    agent: str | None = None  # None if none could be trained here
    observation_space: str | None = None
    action_space: str | None = None
    steps: int = 0
    episodes: int = 0
    step_seconds: float | None = None
    action_masks: str | None = None  # where they were found
    images: list[str] = field(default_factory=list)  # how training would read each


def check(config: str | None, given: Given) -> CheckReport:
    """`config` may be any that training takes. What does not bear on the environment is only checked."""
    base = {} if config is None else read_config(config)
    base.pop("out", None)
    settings = configure(base, given)
    if unusable := given.keys() - set(_APPLICABLE):
        raise ReliveError(f"{min(unusable)} cannot apply to a check. These can: {', '.join(_APPLICABLE)}.")
    notices: list[str] = []
    run = with_atari_settled(settings, notices)
    source = playing_source(run)
    try:
        env = source.make()
    except ReliveError as error:
        if OLD_RESET not in str(error):  # any other is a mistake in naming the environment, not a fault in it
            raise
        return CheckReport([from_error("interface", error)])

    with contextlib.ExitStack() as closing:
        if not source.is_instance and hasattr(env, "close"):
            closing.callback(env.close)
        try:
            env_batch: EnvBatch = (
                GymVectorAdapter(env, False) if isinstance(env, gym.vector.VectorEnv) else SyncEnvBatch([env], False)
            )
        except ReliveError as error:
            return CheckReport(
                [from_error("space", error)], [], None, str(env.observation_space), str(env.action_space)
            )
        settings = settings.for_actions(env_batch.spaces.actions.is_continuous)
        try:
            settings.agent.check_actions(env_batch.spaces)
        except ReliveError as error:
            return CheckReport(
                [from_error("space", error)], [], None, str(env.observation_space), str(env.action_space)
            )
        images = _images(settings, env_batch, notices)
        trial = CheckRollout(env_batch, run.info_keys(), run.seed, settings.agent.action_masks)
        trial.run()
        if isinstance(env, RewardMachineWrapper) and trial.steps and (unseen := env.unseen_events()):
            notices.append(f"These events never happened in random play; check their names: {', '.join(unseen)}.")
        return CheckReport(
            checks.problems(trial),
            [*notices, *checks.notes(trial)],
            settings.agent_name,
            str(env_batch.spaces.observation_space),
            str(env_batch.spaces.action_space),
            trial.steps,
            len(trial.endings),
            checks.step_seconds(trial) if trial.steps else None,
            trial.mask_source or None,
            images,
        )


def _images(config: Config, env_batch: EnvBatch, notices: list[str]) -> list[str]:
    unmasked = dataclasses.replace(config, agent=config.agent.with_defaults({"action_masks": False}))  # the trial's job
    _, obs_spec = fit_agent(unmasked, env_batch, Budget(config.run.steps or DEFAULT_STEPS, None), None, notices)
    layouts = {image.name: image.layout.replace("_", " ") for image in obs_spec.images}
    history = f", and seen {obs_spec.history} at a time" if obs_spec.history > 1 else ""
    if not obs_spec.images and reads_codes(config.agent, env_batch):
        notices.append("A small grid of bytes is read as plain numbers. For convolutions, set pixels=true.")
    return [
        f"{given.name} {list(given.shape)}, with {layouts[given.name]}, "
        f"is stored as {stored.dtype} {list(stored.shape)}{history}"
        for given, stored in zip(obs_spec.given, obs_spec.frames, strict=True)
        if stored.is_image
    ]
