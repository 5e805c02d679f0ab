"""The arithmetic behind the default rules' computed values. default_rules.py has the rules themselves."""

import math
from typing import Any

from relive.agents.auxiliary.knowledge.settings import state_count
from relive.agents.custom.settings import Algorithm
from relive.agents.facts import Facts
from relive.agents.planning.settings import Lookahead, Tabular
from relive.agents.settings.adaptation import AdaptationSettings
from relive.agents.settings.base import AgentSettings
from relive.agents.settings.exploration import EpsilonSettings
from relive.agents.settings.observation import IMAGE_SETTINGS, LARGEST_SIDE
from relive.core.errors import as_setting
from relive.core.observation_spec import ObservationSpec, image_axes, is_picture
from relive.core.types import DESIRED
from relive.envs.actions.continuous import is_whole
from relive.envs.observations.images import (
    are_code_grids,
    can_round_to_bytes,
    detect_image_fields,
    image_keys_for,
)
from relive.envs.spaces import Spaces
from relive.settings.resolve import SKIP, Computed

DEFAULT_STEPS = 200_000
FEW_CONTINUOUS_ACTIONS = 2
USUAL_CAPACITY = 1_000_000
LONGEST_SIDE = 64
FEWEST_UPDATES = 10_000  # a short run updates more often, up to every second step, to come near this many
UNSIZED_DECAY_STEPS = 40_000  # for a schedule in steps, in a run that is limited by episodes
SHORT_DECAY_STEPS = 20_000
FEWEST_ADAPTING_STEPS = 10_000  # a shorter run has too little experience to choose by
MOST_UNBRANCHED_ACTIONS = 256  # benchmarks/README.md has the measurement


def share_of_run(prefix: str, fraction: float, text: str) -> dict[str, Computed]:
    """Returns the values that make a schedule last that fraction of the run, in the unit that the run is limited in."""

    def steps(agent: AgentSettings, facts: Facts) -> Any:
        return max(1, round(fraction * facts.steps)) if facts.steps else SKIP

    def episodes(agent: AgentSettings, facts: Facts) -> Any:
        return SKIP if facts.steps else max(1, round(fraction * (facts.episodes or 1)))

    return {
        f"{prefix}_steps": Computed(text, steps),
        f"{prefix}_episodes": Computed("the same, if the run is limited by episodes", episodes),
    }


def epsilon_decay_steps(agent: AgentSettings, facts: Facts) -> Any:
    """Returns a fifth of the run plus the warm-up, or in a short run ε would reach its floor before learning began."""
    return max(1, round(0.2 * facts.steps)) + (agent.warmup_steps or 0) if facts.steps else SKIP


def short_epsilon_decay_steps(agent: AgentSettings, facts: Facts) -> Any:
    """Returns SKIP, for the usual length, unless that is over SHORT_DECAY_STEPS."""
    return SHORT_DECAY_STEPS if 0.2 * (facts.steps or 0) > SHORT_DECAY_STEPS else SKIP


def sized_epsilon_schedules(agent: EpsilonSettings, facts: Facts) -> list[dict[str, Any]]:
    """Returns `epsilon_schedules` with a length in each that has none."""
    steps = epsilon_decay_steps(agent, facts) if facts.steps else UNSIZED_DECAY_STEPS
    return [{"steps": steps} | table for table in agent.epsilon_schedules or ()]


def visits_per_machine_state(agent: AgentSettings, facts: Facts) -> int:
    """Returns each reward machine state's equal share of ε's decay."""
    steps = getattr(agent, "epsilon_decay_steps", None) or UNSIZED_DECAY_STEPS
    return max(1, steps // state_count(agent.logic_fields(facts.obs_spec(agent))))


def subtask_discount(agent: AgentSettings, facts: Facts) -> float:
    """Returns the discount whose horizon is one subtask's share of the time limit, from 20 to 100 steps."""
    horizon = min(max((facts.time_limit or 0) / (facts.subtasks or 1), 20), 100)
    return round(1 - 1 / horizon, 3)


def replay_ratio(steps_per_update: int) -> Computed:
    """Returns the value of `updates_per_step` that is one update in that many steps, or more in a short run."""

    def ratio(agent: AgentSettings, facts: Facts) -> float:
        affordable = facts.steps // FEWEST_UPDATES if facts.steps else steps_per_update
        return 1 / min(steps_per_update, max(2, affordable))

    return Computed(f"1/{steps_per_update}, or up to 1/2 to reach {FEWEST_UPDATES:,} updates in a short run", ratio)


def capacity(wanted: int, agent: AgentSettings, facts: Facts) -> int:
    """Returns `wanted`, or as many stored steps as fit in memory."""
    return max(3, min(wanted, facts.replay_rows(agent)))


def dataset_capacity(agent: AgentSettings, facts: Facts) -> int:
    """Returns a replay buffer size that holds the dataset, and new steps too unless learning is offline."""
    room = 2 + agent.history if facts.is_offline else USUAL_CAPACITY // 2
    return capacity(facts.dataset_rows + room, agent, facts)


def rollout_capacity(agent: AgentSettings, facts: Facts) -> int:
    """Returns room for a few rollouts. A stored step and the one before it may lie a rotation of the actors apart."""
    return max(
        1000, 4 * (max(agent.batch_size, agent.update_schedule()[1]) + facts.steps_per_rotation * (1 + agent.history))
    )


def why_no_hindsight(agent: AgentSettings, facts: Facts) -> str:
    """Returns why goals cannot be relabelled here; empty if they can."""
    if why := facts.why_no_hindsight(agent.goal_reward == "env"):
        return why
    if facts.subtasks is not None:
        return "the rewards are an automaton's, which compute_reward does not know"
    if any(image.name == DESIRED for image in facts.obs_spec(agent).images):
        return f"the goals are images, which need latent_goals, or {as_setting('pixels', False)} to be stored as given"
    return ""


def asks_for_images(agent: AgentSettings) -> bool:
    """Returns whether a setting that only images need has been changed."""
    return bool(agent.changed().keys() & set(IMAGE_SETTINGS))


def reads_codes(agent: AgentSettings, spaces: Spaces, layout: Any) -> bool:
    """Returns whether the images are small grids of codes, as MiniGrid's are, and nothing asks for convolutions."""
    is_open = agent.pixels is None and not (agent.vae or asks_for_images(agent) or agent.has_own_layers())
    return (
        is_open and spaces.actions.is_discrete and are_code_grids(spaces, detect_image_fields(spaces, layout, {}, []))
    )


def detected_images(agent: AgentSettings, facts: Facts) -> tuple[tuple[str, ...], list[str]]:
    """Returns the fields whose shapes and first values look like images, and notices about the doubtful ones."""
    spaces = facts.spaces
    values = facts.first_observation() if any(len(field.shape) > 1 for field in spaces.fields) else {}
    doubts: list[str] = []
    names = detect_image_fields(spaces, agent.image_layout or facts.image_layout, values, doubts)
    return names, doubts if names or not asks_for_images(agent) else []


def rounds_images(agent: AgentSettings, facts: Facts) -> bool:
    """Returns whether storing the images as bytes loses nothing that matters."""
    return facts.is_atari or can_round_to_bytes(facts.spaces, facts.obs_spec(agent).images, facts.first_observation())


def image_settings(obs_spec: ObservationSpec, spaces: Spaces) -> dict[str, Any]:
    """Returns the settings that training judges from the values, as they were for `obs_spec`."""
    if not obs_spec.images:
        return {"pixels": False}
    sizes = {field.name: field.size for field in spaces.fields}
    if sizes != {field.name: field.size for field in obs_spec.given}:
        return {}  # the spaces differ, which is reported later
    frames = [field for field in obs_spec.frames if field.is_image]
    has_whole_means = any(is_whole(field) and field.size != sizes[field.name] for field in frames)
    is_rounded = has_whole_means or any(image.to_bytes for image in obs_spec.images) or all(map(is_whole, frames))
    keys = image_keys_for(tuple(field.name for field in frames), spaces)
    return {"pixels": True, "image_keys": keys, "round_images": is_rounded}


def unresized(agent: AgentSettings, facts: Facts) -> ObservationSpec:
    """Returns the observation spec with the images at the size at which the environment gives them."""
    return facts.obs_spec(agent.replace(resize=None))


def picture_shapes(obs_spec: ObservationSpec) -> list[tuple[int, ...]]:
    """Returns the [height, width, channels] of each image that is too large to be a grid."""
    return [field.shape for field in obs_spec.frames if field.is_image and is_picture(field.shape)]


def usual_size(obs_spec: ObservationSpec) -> int | None:
    """Returns the longest side after shrinking the pictures by a whole factor; None for grids, which keep theirs."""
    if not (pictures := picture_shapes(obs_spec)):
        return None
    longest = max(max(shape[:2]) for shape in pictures)
    shortest = min(min(shape[:2]) for shape in pictures)
    factor = math.ceil(longest / LONGEST_SIDE)
    while not is_picture((shortest // factor,)):
        factor -= 1
    return longest // factor if longest // factor <= LARGEST_SIDE else None


def frames_to_stack(agent: AgentSettings, facts: Facts) -> int:
    """Returns 4, or 1 if the channels suggest that the frames come stacked."""
    return 4 if all(shape[2] in (1, 3) for shape in picture_shapes(unresized(agent, facts))) else 1


def suited_preprocessing(values: dict[str, Any], obs_spec: ObservationSpec) -> dict[str, Any]:
    """Returns as much of a paper's preprocessing as suits: none for a grid, and no frame stack for stacked frames."""
    shapes = {field.name: field.shape for field in obs_spec.given}
    axes = [image_axes(shapes[image.name], image.layout) for image in obs_spec.images]
    if not all(is_picture((height, width)) for _, height, width, _ in axes):
        return {}
    suits = {"grayscale": all(channels in (1, 3) for *_, channels in axes)}
    suits["history"] = suits["grayscale"] and all(frames == 1 for frames, *_ in axes)
    return {name: value for name, value in values.items() if suits.get(name, True)}


def suits_branches(agent: AgentSettings, facts: Facts) -> bool:
    """Returns whether the action's discrete elements get outputs of their own."""
    discrete = facts.spaces.actions.discrete
    if discrete is None or len(discrete.counts) == 1:
        return False
    return not discrete.is_joint or (
        discrete.count > MOST_UNBRANCHED_ACTIONS and not getattr(agent, "network", None) and not why_no_branches(agent)
    )


def why_no_branches(agent: AgentSettings) -> str:
    """Returns what needs an output for each combination of an action's elements, if anything does."""
    if isinstance(agent, Algorithm | Lookahead | Tabular):
        return "this agent has a value for each combination. Use dqn"
    if agent.dyna:
        return "dyna imagines one numbered action. Remove dyna"
    is_categorical = getattr(agent, "head", "") == "categorical"
    return "head=categorical cannot add its outputs up. Use head=quantile" if is_categorical else ""


def _learns_online(agent: AgentSettings, facts: Facts) -> bool:
    return not (facts.is_paper or facts.is_offline or agent.fresh or agent.hindsight)


def learns_online_from_vectors(agent: AgentSettings, facts: Facts) -> bool:
    """Returns whether it learns online from a replay buffer, with no images, goals or paper's preset."""
    return _learns_online(agent, facts) and not agent.pixels


def has_branches(agent: AgentSettings, facts: Facts) -> bool:
    """Returns whether the action has several discrete elements, each with its own outputs."""
    discrete = facts.spaces.actions.discrete
    return bool(agent.action_branches and discrete and len(discrete.counts) > 1)


def suits_adaptation(agent: AgentSettings, facts: Facts) -> bool:
    """Returns whether the agent is the plain kind for which the adapting defaults were made."""
    # A frozen VAE's latents are vectors, and many of them are of no use.
    sees_latents = bool(agent.vae_frozen) and not agent.latent_goals
    has_other_method = agent.has_model or agent.heuristic is not None or agent.memory == "recurrent"
    return (
        facts.can_adapt
        and (facts.steps or FEWEST_ADAPTING_STEPS) >= FEWEST_ADAPTING_STEPS
        and isinstance(agent, AdaptationSettings)
        and _learns_online(agent, facts)
        and (sees_latents or not (agent.pixels or agent.vae))
        and not (has_other_method or agent.learns_offline or agent.has_own_code() or facts.subtasks is not None)
    )


def can_weight_by_variance(agent: AgentSettings, facts: Facts) -> Any:
    """Returns True, or SKIP if the head or the replay rules it out."""
    return SKIP if agent.why_inapplicable("weight_by_variance") else True


def can_center_rewards(agent: AgentSettings, facts: Facts) -> Any:
    """Returns True, or SKIP if something needs the network's own outputs to be the Q-values."""
    is_ruled_out = agent.why_inapplicable("center_rewards") or getattr(agent, "extra_loss", None) or facts.warm_start
    return SKIP if is_ruled_out else True


def input_penalty(agent: AgentSettings, facts: Facts) -> Any:
    """Returns SKIP for a lone category, whose rare values the penalty would take for useless inputs."""
    if agent.vae:  # a sparse reward may depend only on how two latents relate, and the full strength would drop both
        return 0.2
    first, *others = facts.spaces.fields
    return SKIP if len(first.counts) == 1 and not others and agent.memory == "none" else 0.8
