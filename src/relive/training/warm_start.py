"""Starts a new run from what another has learned."""

from pathlib import Path

import numpy as np

from relive.agents.settings.base import AgentSettings
from relive.core.errors import ReliveError
from relive.core.observation_spec import ObservationSpec
from relive.core.run_dir import RunFolder, as_path
from relive.core.types import Array, State, nest
from relive.envs.spaces import check_same_spaces
from relive.policy.file import PolicyFile
from relive.policy.file_kinds import read_policy
from relive.policy.policy import Policy, policy_from_graph
from relive.replay.kernels import NO_ROW
from relive.settings.toml import read_toml
from relive.training.compiled_agent import CompiledAgent
from relive.training.learner import Learner
from relive.training.settings import RunSettings
from relive.training.storage.checkpoints import Checkpoints

# The settings that decide what a replay holds, and those that decide which weights a network has.
_STORING = ("pixels", "image_layout", "grayscale", "resize", "image_keys", "round_images", "action_masks")
_SHAPING = (
    *_STORING[:-1], "image_encoder", "history", "history_actions", "hidden", "layer_norm", "normalize_observations",
    "dueling", "dueling_streams", "head", "atoms", "quantiles", "noisy", "clamp_targets", "critics", "actor_hidden",
    "batch_norm", "conditioning", "logic_epsilon", "vae", "vae_latents", "vae_hidden", "latent_goals", "model_hidden",
    "bins", "heuristic",
)  # fmt: skip
# Those that give its weights their meaning. One that names code is never taken from a run's files.
_INHERITED = {*_SHAPING, "activation", "gamma", "reward_clip", "normalize_rewards", "value_min", "value_max", "noise"}
_INHERITED |= {"observation_clip", "standard_score_clip", "entropy_in_targets", "bin_ranges"}
_INHERITED -= {"heuristic", "image_keys", "round_images"}  # the last two follow from the policy's own view


def source_config(settings: RunSettings) -> State:
    """That of the run to start from. Empty for a policy file that has left its run."""
    source = as_path(settings.warm_start, "warm_start")
    try:
        return read_toml(RunFolder(source if source.is_dir() else source.parent).config)
    except ReliveError:
        return {}


def with_source_settings(agent: AgentSettings, settings: RunSettings) -> AgentSettings:
    """With the source run's network, discount and scales as defaults."""
    stored = source_config(settings)
    try:
        theirs = {
            name: agent.converted(name, stored[name]) for name in agent.describe() if name in _INHERITED & {*stored}
        }
    except ReliveError:  # it is another kind of agent's
        return agent
    differing = {name: value for name, value in theirs.items() if value != agent.describe()[name].default}
    # Twice, as one may apply only once a later one is set.
    return agent.with_defaults(differing).with_defaults(differing)


def source_policy(settings: RunSettings) -> PolicyFile:
    source = as_path(settings.warm_start, "warm_start")
    if not source.exists():
        raise ReliveError(f"There is no {source} to start from. Give a run's folder or a policy file as warm_start.")
    if source.is_file() and (settings.warm_start_optimizer or settings.warm_start_replay):
        raise ReliveError("A policy file holds no optimiser or replay. Give its run's folder as warm_start.")
    return read_policy(source if source.is_file() else RunFolder.existing(source).policy)


def warm_start(learner: Learner, settings: RunSettings, agent: AgentSettings, policy: PolicyFile) -> list[str]:
    """Counters and schedules start afresh. Returns notices."""
    source, compiled, buffer = as_path(settings.warm_start, "warm_start"), learner.compiled, learner.buffer
    needs_checkpoint = settings.warm_start_optimizer or settings.warm_start_replay
    try:
        compiled.set_weights(policy.weights, f"warm_start {source}")
    except ReliveError as error:
        raise ReliveError(f"{error}{_what_differs(source, agent, _SHAPING)}") from None
    check_same_spaces(
        compiled.spaces, policy.obs_spec.given, policy.actions, "This environment", f"the run in {source}"
    )
    for updater in compiled.updaters:
        updater.copy_to_target()
    notices = []
    if policy.graph and not _gives_same_values(compiled, policy):
        notices.append(
            f"The weights of {source} fit, but this network computes other values with them than that run's did. "
            "Use the same activation, and the same code for a network of your own."
            + _what_differs(source, agent, ("activation", *_SHAPING))
        )
    if agent.heuristic is not None and (other := _what_differs(source, agent, ("heuristic", "heuristic_weight"))):
        notices.append(f"Those weights give values less that run's heuristic, so another one shifts them.{other}")
    lacking = {"vae_file": agent.vae and "VAE's decoder", "model_file": agent.dyna and "model"}
    for setting, part in lacking.items():
        if part and getattr(agent, setting) is None and not settings.warm_start_optimizer:
            notices.append(
                f"A policy holds no {part}, so that starts afresh. To take it too, give its run as {setting}."
            )
    if not needs_checkpoint:
        return notices

    if settings.warm_start_replay and not _stores_alike(compiled.spaces.obs_spec, policy.obs_spec):
        raise ReliveError(
            f"warm_start_replay cannot apply: the replay of {source} holds other images or masks than this run stores."
            f"{_what_differs(source, agent, _STORING)} Set the same, or leave warm_start_replay out."
        )
    if settings.warm_start_replay and (agent.keep_latents or read_toml(RunFolder(source).config).get("keep_latents")):
        raise ReliveError(
            "warm_start_replay cannot apply to a replay of latents. Remove it, or set keep_latents=false."
        )
    state, faults = Checkpoints(RunFolder(source).checkpoints).load(buffer if settings.warm_start_replay else None)
    if settings.warm_start_replay:
        if agent.hindsight and not state["settings"].get("hindsight"):
            notices.append("That run had no hindsight replay, so compute_reward gets an empty info for its steps.")
        buffer.tails[:] = NO_ROW  # that run's open episodes end where they are
        for sampler_part in learner.sampler.parts:
            sampler_part.on_refill()
        if (dropped := state["replay"]["end"] - state["replay"]["oldest"] - buffer.capacity) > 0:
            notices.append(f"The oldest {dropped:,} rows of that replay did not fit in replay_capacity.")
    if settings.warm_start_optimizer:
        _check_same_optimizer(state["settings"], agent)
        own = {
            "generator": compiled.state_dict()["generator"].copy(),
            "agent": compiled.agent.state_dict(),
        }  # for this run's streams
        compiled.load_state_dict(state["model"] | own, f"warm_start {source}")
        for updater in compiled.updaters:
            updater.syncs = 0
    return notices + faults


def _stores_alike(ours: ObservationSpec, theirs: ObservationSpec) -> bool:
    return (ours.images, ours.masked) == (theirs.images, theirs.masked)


def _what_differs(source: Path, agent: AgentSettings, names: tuple[str, ...]) -> str:
    """A sentence on those of these settings that are not as in the run's config, if it is at hand."""
    names = tuple(name for name in names if name in agent.describe())
    try:
        stored = read_toml(RunFolder(source if source.is_dir() else source.parent).config)
        theirs = {name: agent.converted(name, stored[name]) for name in names if name in stored}
        unsaid = {name: agent.describe()[name].default for name in names if name not in stored}
    except (ReliveError, KeyError):  # or it is another kind of agent's
        return ""
    theirs |= {name: value for name, value in unsaid.items() if not agent.obstacle_among(theirs, name)}
    ours = agent.in_effect()
    texts = [
        f"{name} = {list(value) if isinstance(value, tuple) else str(value).lower()}"
        for name, value in theirs.items()
        if ours.get(name, value) != value
    ]
    return f" That run has {', '.join(texts)}." if texts else ""


def _gives_same_values(compiled: CompiledAgent, policy: PolicyFile) -> bool:
    """Shapes alone do not show a changed activation."""
    fields, rng = policy.obs_spec.given, np.random.default_rng(1)
    observation = nest(fields, {field.name: field.examples(1, rng)[0] for field in fields})
    mask = np.ones(policy.actions.count, bool) if policy.actions.is_discrete else None

    def outputs(one: Policy) -> Array:
        one.act(observation, mask=mask)
        return one._outputs["values" if policy.actions.is_discrete else "center"]

    ours, theirs = outputs(compiled.live_policy()), outputs(policy_from_graph(policy))
    return np.allclose(ours, theirs, rtol=0, atol=1e-3 * np.abs(theirs).max())


def _check_same_optimizer(saved: State, agent: AgentSettings) -> None:
    """Two optimisers may keep as many running averages, of different things."""
    for name in ("optimizer", "rmsprop_centered"):
        if saved[name] != getattr(agent, name):
            raise ReliveError(
                f"warm_start_optimizer needs that run's {name} = {saved[name]}, not {getattr(agent, name)}. "
                "Set the same, or leave warm_start_optimizer out."
            )
