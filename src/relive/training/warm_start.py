"""Warm start: loads another run's weights, and optionally its optimiser and replay buffer, into a new run."""

from pathlib import Path

import numpy as np

from relive.agents.settings.base import AgentSettings
from relive.agents.settings.weights import SHAPING, STORING
from relive.core.errors import ReliveError, as_setting
from relive.core.observation_spec import ObservationSpec
from relive.core.run_dir import RunFolder, as_path
from relive.core.types import Array, State
from relive.envs.spaces import check_same_spaces, example_observation
from relive.policy.file import PolicyFile
from relive.policy.policy import Policy, policy_from_graph
from relive.replay.kernels import NO_ROW
from relive.settings.toml import read_toml
from relive.training.compiled_agent import CompiledAgent
from relive.training.learner import Learner
from relive.training.settings import RunSettings
from relive.training.storage.checkpoints import Checkpoints


def warm_start(learner: Learner, settings: RunSettings, agent: AgentSettings, policy: PolicyFile) -> list[str]:
    """Loads the source run's state into the learner, and returns notices. Counters and schedules start afresh."""
    source = as_path(settings.warm_start, "warm_start")
    compiled = learner.compiled
    buffer = learner.buffer
    needs_checkpoint = settings.warm_start_optimizer or settings.warm_start_replay
    try:
        compiled.set_weights(policy.weights, f"warm_start {source}")
    except ReliveError as error:
        raise ReliveError(f"{error}{_what_differs(source, agent, SHAPING)}") from None
    check_same_spaces(
        compiled.spaces, policy.obs_spec.given, policy.actions, "This environment", f"the run in {source}"
    )
    for updater in compiled.updaters:
        updater.copy_to_target()
    if policy.ranges:
        learner.seen.include(policy.ranges)
    notices = []
    if policy.graph and not _gives_same_values(compiled, policy):
        notices.append(
            f"The weights of {source} fit, but this network computes other values with them than that run's did. "
            "Use the same activation, and the same code for a network of your own."
            + _what_differs(source, agent, ("activation", *SHAPING))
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
            f"warm_start_replay cannot apply: the replay of {source} holds other fields than this run stores."
            f"{_what_differs(source, agent, (*STORING, 'max_items'))} Set the same, or leave warm_start_replay out."
        )
    if settings.warm_start_replay and (agent.keep_latents or read_toml(RunFolder(source).config).get("keep_latents")):
        raise ReliveError(
            "warm_start_replay cannot apply to a replay of latents. "
            f"Remove it, or use {as_setting('keep_latents', False)}."
        )
    state, faults = Checkpoints(RunFolder(source).checkpoints).load(buffer if settings.warm_start_replay else None)
    if settings.warm_start_replay:
        if agent.hindsight and not state["settings"].get("hindsight"):
            notices.append("That run had no hindsight replay, so compute_reward gets an empty info for its steps.")
        buffer.tails[:] = NO_ROW  # that run's open episodes end where they are
        for sampler_part in learner.sampler.parts:
            sampler_part.on_refill()
        if (dropped := state["replay"]["end"] - state["replay"]["oldest"] - buffer.capacity) > 0:
            notices.append(f"The oldest {dropped:,} rows of that replay buffer did not fit in replay_capacity.")
    if settings.warm_start_optimizer:
        _check_same_optimizer(state["settings"], agent)
        # These stay this run's own, as they depend on its seed and its environments.
        own = {
            "generator": compiled.state_dict()["generator"].copy(),
            "agent": compiled.agent.state_dict(),
        }
        compiled.load_state_dict(state["model"] | own, f"warm_start {source}")
        for updater in compiled.updaters:
            updater.syncs = 0
    return notices + faults


def _stores_alike(ours: ObservationSpec, theirs: ObservationSpec) -> bool:
    return (ours.images, ours.stored, ours.memory_fields) == (theirs.images, theirs.stored, theirs.memory_fields)


def _what_differs(source: Path, agent: AgentSettings, names: tuple[str, ...]) -> str:
    """Returns a sentence on those of these settings that are not as in the run's config, if it is at hand."""
    names = tuple(name for name in names if name in agent.describe())
    try:
        stored = read_toml(RunFolder(source if source.is_dir() else source.parent).config)
        theirs = {name: agent.converted(name, stored[name]) for name in names if name in stored}
        unsaid = {name: agent.describe()[name].default for name in names if name not in stored}
    except (ReliveError, KeyError):  # or it is another kind of agent's
        return ""
    theirs |= {name: value for name, value in unsaid.items() if not agent.inapplicable_among(theirs, name)}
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
    observation = example_observation(fields, lambda field: field.examples(1, rng)[0])

    def outputs(one: Policy) -> Array:
        one.act(observation, mask=np.ones(policy.actions.count, bool) if one._obs_spec.masked else None)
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
