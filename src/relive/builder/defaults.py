"""Fits an agent's settings to an environment: its masks, images and goals, and the defaults that go with them."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

from relive.agents import default_rules
from relive.agents.dqn.presets import PRESETS
from relive.agents.dqn.settings import DQN
from relive.agents.settings.base import AgentSettings, Budget
from relive.agents.settings.hindsight import GoalSettings
from relive.agents.settings.observation import IMAGE_SETTINGS
from relive.builder.auxiliary import check_auxiliaries, image_settings, with_aids_settled
from relive.builder.config import Config
from relive.core.errors import ReliveError
from relive.core.observation_spec import Layout, ObservationSpec
from relive.core.seeds import episode_seed
from relive.core.types import DESIRED, Arrays
from relive.data.dataset import Dataset
from relive.envs.actions.masks import Masks
from relive.envs.atari import is_atari
from relive.envs.goals import has_goals, hindsight_obstacle
from relive.envs.observations.images import are_code_grids, bears_rounding, drawn_fields, naming_only
from relive.envs.reward_machine.wrapper import find_task
from relive.envs.spaces import SpaceWriter
from relive.envs.spaces_only import SpacesOnlyEnv
from relive.envs.vector import EnvBatch, time_limit


def fit_agent(
    config: Config,
    env_batch: EnvBatch,
    budget: Budget,
    earlier: ObservationSpec | None,
    notices: list[str],
    dataset: Dataset | None = None,
) -> tuple[AgentSettings, ObservationSpec]:
    """`earlier` is the view of a policy to start from. Images are read and stored as that policy's were."""
    agent, spaces = config.agent, env_batch.spaces
    agent = with_aids_settled(agent, spaces, env_batch.envs[0], config.is_offline, notices)
    declared = declared_layout(env_batch)
    first = functools.cache(lambda: _first_observation(env_batch, dataset, config.run.seed))
    has_codes = not config.is_paper and reads_codes(agent, env_batch) and not (earlier and earlier.images)
    if has_codes:
        agent = agent.with_defaults({"pixels": False})
    if earlier:
        agent = agent.with_defaults(image_settings(earlier, spaces))
    if earlier and not earlier.masked and config.run.warm_start_replay:
        agent = agent.with_defaults({"action_masks": False})
    if earlier and earlier.masked and isinstance(env_batch.envs[0], SpacesOnlyEnv):
        agent = agent.with_defaults({"action_masks": True})
    if agent.pixels is None:
        agent = agent.with_defaults(_images_to_read(agent, env_batch, first, notices))
    seeks_masks = agent.action_masks is None and spaces.actions.is_discrete
    is_masked = seeks_masks and _has_masks(env_batch, config.run.seed, notices)
    agent = agent.with_defaults({"action_masks": is_masked} | agent.implied())

    if agent.fresh:  # before any recipe, which is for a replay
        own = {"batch_size": agent.batch_size, "updates_per_step": 1 / agent.batch_size, "hindsight": False}
        agent = agent.with_defaults(own)
        longest_burst = math.inf if agent.update_every_episodes else agent.update_every_steps
        if max(longest_burst, round(1 / agent.updates_per_step, 6)) > agent.batch_size:
            raise ReliveError(
                f"With fresh, an update learns from the latest {agent.batch_size} steps, so some would never be used. "
                f"Set updates_per_step=1/{agent.batch_size} or more, and save no updates up for longer than that."
            )
    if agent.latent_goals:
        agent = agent.with_defaults({"hindsight": True, "n_step": 1})
    else:
        agent = _with_hindsight_settled(agent, env_batch, declared, notices)
    if agent.hindsight and not (config.is_paper or agent.latent_goals):
        agent = agent.with_defaults(default_rules.for_goals(spaces.actions.is_continuous))
    if is_atari(env_batch.envs[0]):
        agent = agent.with_defaults(default_rules.ATARI)
    elif agent.end_on_life_loss:
        raise ReliveError("end_on_life_loss cannot apply: only a preprocessed Atari game tells of lost lives.")
    if agent.pixels:
        as_given = agent.replace(resize=None).obs_spec(spaces, declared)
        papers = PRESETS[config.preset].for_images(as_given) if config.is_paper else None
        own = (
            default_rules.for_latents(as_given, agent.latent_goals)
            if agent.vae
            else default_rules.for_images(as_given, budget)
        )
        agent = agent.with_defaults(own if papers is None else papers)
        if any(image.layout == declared for image in as_given.images):
            agent = agent.with_defaults({"image_layout": declared})
        if agent.round_images is None:
            is_rounded = is_atari(env_batch.envs[0]) or bears_rounding(
                spaces, agent.obs_spec(spaces, declared).images, first()
            )
            agent = agent.with_defaults({"round_images": is_rounded})
    if (task := find_task(env_batch.envs[0])) and not config.is_paper:
        legs, is_counterfactual_dqn = len(task.states) - len(task.final), agent.counterfactual and type(agent) is DQN
        agent = agent.with_defaults(default_rules.for_tasks(legs, time_limit(env_batch), bool(is_counterfactual_dqn)))
    if has_codes:
        agent = agent.with_defaults(default_rules.for_codes(budget))
    agent = agent.with_defaults(agent.suited_to(spaces))
    check_auxiliaries(agent, obs_spec := agent.obs_spec(spaces, declared))
    return agent, dataclasses.replace(obs_spec, refuses_masks=seeks_masks and not is_masked)


def paced_for_data(agent: AgentSettings, notices: list[str]) -> AgentSettings:
    """With nothing to collect, a step is an update."""
    replay_ratio = {"updates_per_step": 1.0, "warmup_steps": 0, "update_every_steps": 1, "update_every_episodes": None}
    paced = agent.with_defaults(replay_ratio | {"n_step": agent.n_step})  # which no recipe for images should lengthen
    by_episode = [name for name in paced.changed() if name.endswith("_episodes")]
    if asked := [name for name, value in replay_ratio.items() if getattr(paced, name) != value] + by_episode:
        raise ReliveError(
            f"{asked[0]} cannot apply to learning from data alone, where steps counts updates. Remove it."
        )
    exploring = ("epsilon", "hold_", "exploration", "temperature", "action_noise", "ou_", "noisy")
    if idle := [name for name in agent.changed() if name.startswith(exploring) and not name.endswith("decay_steps")]:
        notices.append(f"Learning from data alone explores nothing, so there is no use for {', '.join(idle)}.")
    return paced


def _with_hindsight_settled(
    agent: AgentSettings, env_batch: EnvBatch, layout: Layout | None, notices: list[str]
) -> AgentSettings:
    if agent.hindsight is False:
        return agent
    obstacle = hindsight_obstacle(env_batch, needs_reward=agent.goal_reward == "env")
    if not obstacle and find_task(env_batch.envs[0]):
        obstacle = "the rewards are an automaton's, which compute_reward does not know"
    if not obstacle and any(image.name == DESIRED for image in agent.obs_spec(env_batch.spaces, layout).images):
        obstacle = "the goals are images, which need latent_goals, or pixels=false to be stored as they are given"
    asked = [name for name in GoalSettings.describe() if name in agent.changed()]
    if obstacle and asked:
        raise ReliveError(f"{asked[0]} cannot apply: {obstacle}. Remove it, or see docs/goals.md.")
    if obstacle and has_goals(env_batch.spaces):
        notices.append(f"Training without hindsight replay, as {obstacle}. hindsight=false ends this notice.")
    idle = GoalSettings.describe() if obstacle else ()
    stated = {name: value for name, value in agent.stated().items() if name not in idle}
    stated["hindsight"] = not obstacle
    return type(agent)(**stated)


def declared_layout(env_batch: EnvBatch) -> Layout | None:
    layout: Layout | None = (getattr(env_batch.envs[0], "metadata", None) or {}).get("image_layout")
    return layout if layout in ("channels_first", "channels_last") else None


def reads_codes(agent: AgentSettings, env_batch: EnvBatch) -> bool:
    is_open = agent.pixels is None and not (agent.changed().keys() & {"vae", *IMAGE_SETTINGS} or agent.has_own_layers())
    if not (is_open and env_batch.spaces.actions.is_discrete):
        return False
    return are_code_grids(env_batch.spaces, drawn_fields(env_batch.spaces, declared_layout(env_batch), {}, []))


def _first_observation(env_batch: EnvBatch, dataset: Dataset | None, seed: int) -> Arrays:
    """Its fields by name; or none, if there is no real one. One that is malformed is left for training to name."""
    fields = env_batch.spaces.fields
    if isinstance(env_batch.envs[0], SpacesOnlyEnv):
        return {field.name: dataset.observation[field.name][0] for field in fields} if dataset else {}
    arrays = {field.name: field.zeros(1) for field in fields}
    try:
        SpaceWriter(fields).write(env_batch.peek(episode_seed(seed, 0, 0)), arrays, 0)
    except ReliveError:
        return {}
    return {name: array[0] for name, array in arrays.items()}


def _images_to_read(
    agent: AgentSettings, env_batch: EnvBatch, first: Callable[[], Arrays], notices: list[str]
) -> dict[str, Any]:
    is_asked = bool(agent.changed().keys() & set(IMAGE_SETTINGS))
    if not is_asked and agent.has_own_layers() and not is_atari(env_batch.envs[0]):
        return {"pixels": False}  # they were written for the observation as it is
    spaces, layout = env_batch.spaces, agent.image_layout or declared_layout(env_batch)
    values = first() if any(len(field.shape) > 1 for field in spaces.fields) else {}
    doubts: list[str] = []
    names = drawn_fields(spaces, layout, values, doubts)
    notices += doubts if names or not is_asked else []
    return {"pixels": is_asked or bool(names), "image_keys": naming_only(names, spaces)}


def _has_masks(env_batch: EnvBatch, seed: int, notices: list[str]) -> bool:
    observation = env_batch.peek(episode_seed(seed, 0, 0))
    masks, info = Masks(env_batch), env_batch.start_info(0)
    try:
        is_found = masks.find(0, observation, info, is_first=True) is not None
    except ReliveError as error:
        raise ReliveError(f"{error} If it is no action mask, set action_masks=false.") from None
    if is_found and (caveat := masks.caveat(info)):
        notices.append(caveat)
    return is_found
