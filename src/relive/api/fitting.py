"""Fits an agent's settings to an environment: its masks, images and goals, and the defaults that go with them."""

import math

from relive.agents import recipes
from relive.agents.dqn_settings import DQN
from relive.agents.goal_settings import GoalSettings
from relive.agents.presets import PRESETS
from relive.agents.settings import AgentSettings, Budget
from relive.agents.view_settings import IMAGE_SETTINGS
from relive.api.aiding import check_aids, with_aids_settled
from relive.api.config import Config
from relive.envs.atari import is_atari
from relive.envs.goals import has_goals, hindsight_obstacle
from relive.envs.images import AmbiguousImage, find_images, has_only_code_grids
from relive.envs.lanes import Lanes, time_limit
from relive.envs.masks import SOURCES, Masks
from relive.envs.task import find_task
from relive.errors import ReliveError
from relive.experience import DESIRED
from relive.seeds import episode_seed
from relive.view import Layout, View


def fit_agent(
    config: Config, lanes: Lanes, budget: Budget, earlier: View | None, notices: list[str]
) -> tuple[AgentSettings, View]:
    """`earlier` is the view of a policy to start from, which does without pixels if that policy did."""
    agent, spaces = config.agent, lanes.spaces
    agent = with_aids_settled(agent, spaces, lanes.envs[0], config.is_offline, notices)
    declared = declared_layout(lanes)
    has_codes = not config.is_paper and _reads_codes(agent, lanes, declared) and not (earlier and earlier.images)
    if has_codes or (earlier and not earlier.images):
        agent = agent.with_defaults({"pixels": False})
    if earlier and not earlier.masked and config.run.warm_start_replay:
        agent = agent.with_defaults({"action_masks": False})
    settled = {"pixels": agent.pixels, "action_masks": agent.action_masks}
    if agent.pixels is None:
        settled["pixels"] = _reads_pixels(agent, lanes, agent.image_layout or declared, notices)
    if agent.action_masks is None:
        settled["action_masks"] = spaces.actions.count > 0 and _has_masks(lanes, config.run.seed, notices)
    agent = agent.with_defaults(settled | agent.implied())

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
        agent = _with_hindsight_settled(agent, lanes, declared, notices)
    if agent.hindsight and not (config.is_paper or agent.latent_goals):
        agent = agent.with_defaults(recipes.for_goals(spaces.actions.size > 0))
    if is_atari(lanes.envs[0]):
        agent = agent.with_defaults(recipes.ATARI)
    elif agent.end_on_life_loss:
        raise ReliveError("end_on_life_loss cannot apply: only a preprocessed Atari game tells of lost lives.")
    if agent.pixels:
        as_given = agent.replace(resize=None).view(spaces, declared)
        papers = PRESETS[config.preset].for_images(as_given) if config.is_paper else None
        own = recipes.for_latents(as_given, agent.latent_goals) if agent.vae else recipes.for_images(as_given, budget)
        if _bears_shifts(agent) and not (config.is_offline or earlier):
            own = own | recipes.for_busy_grids(as_given, budget)
        agent = agent.with_defaults(own if papers is None else papers)
        if any(image.layout == declared for image in as_given.images):
            agent = agent.with_defaults({"image_layout": declared})
    if (task := find_task(lanes.envs[0])) and not config.is_paper:
        legs, is_counterfactual_dqn = len(task.states) - len(task.final), agent.counterfactual and type(agent) is DQN
        agent = agent.with_defaults(recipes.for_tasks(legs, time_limit(lanes), bool(is_counterfactual_dqn)))
    if has_codes:
        agent = agent.with_defaults(recipes.for_codes(budget))
    agent = agent.with_defaults(agent.suited_to(spaces))
    check_aids(agent, view := agent.view(spaces, declared))
    return agent, view


def paced_for_data(agent: AgentSettings, notices: list[str]) -> AgentSettings:
    """With nothing to collect, a step is an update."""
    pace = {"updates_per_step": 1.0, "warmup_steps": 0, "update_every_steps": 1, "update_every_episodes": None}
    paced = agent.with_defaults(pace | {"n_step": agent.n_step})  # which no recipe for images should lengthen
    by_episode = [name for name in paced.changed() if name.endswith("_episodes")]
    if asked := [name for name, value in pace.items() if getattr(paced, name) != value] + by_episode:
        raise ReliveError(
            f"{asked[0]} cannot apply to learning from data alone, where steps counts updates. Remove it."
        )
    exploring = ("epsilon", "hold_", "exploration", "temperature", "action_noise", "ou_", "noisy")
    if idle := [name for name in agent.changed() if name.startswith(exploring) and not name.endswith("decay_steps")]:
        notices.append(f"Learning from data alone explores nothing, so there is no use for {', '.join(idle)}.")
    return paced


def _with_hindsight_settled(
    agent: AgentSettings, lanes: Lanes, layout: Layout | None, notices: list[str]
) -> AgentSettings:
    if agent.hindsight is False:
        return agent
    obstacle = hindsight_obstacle(lanes, needs_reward=agent.goal_reward == "env")
    if not obstacle and find_task(lanes.envs[0]):
        obstacle = "the rewards are an automaton's, which compute_reward does not know"
    if not obstacle and any(image.name == DESIRED for image in agent.view(lanes.spaces, layout).images):
        obstacle = "the goals are images, which need latent_goals, or pixels=false to be stored as they are given"
    asked = [name for name in GoalSettings.describe() if name in agent.changed()]
    if obstacle and asked:
        raise ReliveError(f"{asked[0]} cannot apply: {obstacle}. Remove it, or see docs/goals.md.")
    if obstacle and has_goals(lanes.spaces):
        notices.append(f"Training without hindsight replay, as {obstacle}. hindsight=false ends this notice.")
    idle = GoalSettings.describe() if obstacle else ()
    stated = {name: value for name, value in agent.stated().items() if name not in idle}
    stated["hindsight"] = not obstacle
    return type(agent)(**stated)


def declared_layout(lanes: Lanes) -> Layout | None:
    layout: Layout | None = (getattr(lanes.envs[0], "metadata", None) or {}).get("image_layout")
    return layout if layout in ("channels_first", "channels_last") else None


def _bears_shifts(agent: AgentSettings) -> bool:
    """A heuristic or a model would take a shift for a move."""
    return type(agent) is DQN and agent.heuristic is None and not (agent.dyna or agent.vae or agent.fresh)


def _reads_codes(agent: AgentSettings, lanes: Lanes, layout: Layout | None) -> bool:
    is_open = agent.pixels is None and not (agent.changed().keys() & {"vae", *IMAGE_SETTINGS} or agent.has_own_layers())
    return is_open and lanes.spaces.actions.count > 0 and has_only_code_grids(lanes.spaces, layout)


def _reads_pixels(agent: AgentSettings, lanes: Lanes, layout: Layout | None, notices: list[str]) -> bool:
    if agent.changed().keys() & set(IMAGE_SETTINGS):
        return True
    if agent.has_own_layers() and not is_atari(lanes.envs[0]):  # which were written for the observation as it is
        return False
    try:
        return bool(find_images(lanes.spaces, layout))
    except AmbiguousImage as question:
        notices.append(f"{question} For now it is read as plain numbers.")
        return False


def _has_masks(lanes: Lanes, seed: int, notices: list[str]) -> bool:
    observation = lanes.peek(episode_seed(seed, 0, 0))
    masks, info = Masks(lanes), lanes.start_info(0)
    try:
        is_found = masks.find(0, observation, info) is not None
    except ReliveError as error:
        notices.append(f"Training without action masks, which are read from {SOURCES}. {error}")
        return False
    if is_found and (caveat := masks.caveat(info)):
        notices.append(caveat)
    return is_found
