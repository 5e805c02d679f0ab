"""Resolves a run's settings for its environment: adds the lower layers, gathers the facts and applies the rules."""

import dataclasses
from dataclasses import dataclass

from relive.agents import computed_defaults
from relive.agents.computed_defaults import DEFAULT_STEPS
from relive.agents.default_rules import resolve
from relive.agents.facts import Facts, RunFacts
from relive.agents.settings.base import AgentSettings
from relive.builder.auxiliary import PretrainedModules, check_auxiliaries
from relive.builder.config import Config
from relive.builder.environments import Environments
from relive.builder.facts import declared_layout, gather_facts
from relive.builder.misfits import (
    NEED_OWN_LOOP,
    NO_TRIALS,
    check_asked,
    check_capacity,
    check_limits,
    check_offline,
    check_resolved,
)
from relive.builder.probe.limited_keys import refuse_unreported_limits
from relive.builder.probe.random_play import RandomPlay
from relive.builder.probe.verdicts import Probe
from relive.builder.warm_start import source_policy, with_source_settings
from relive.core.errors import ReliveError
from relive.core.observation_spec import ObservationSpec
from relive.envs.checker.normalizers import refuse_running_normalizers
from relive.envs.multi_agent import PettingZooAdapter
from relive.envs.vector import EnvBatch
from relive.policy.file import PolicyFile
from relive.settings.resolve import Layers, Sources, is_from_rule
from relive.training.settings import RunSettings

PROBE_STEPS, FEWEST_PROBE_STEPS, PROBE_SHARE = 4000, 2000, 0.1


@dataclass(frozen=True)
class Resolution:
    """A run's resolved settings, with the files that were read on the way."""

    config: Config
    obs_spec: ObservationSpec
    warm_start: PolicyFile | None
    pretrained: PretrainedModules
    notices: list[str]
    probed: dict[str, str]  # the evidence from random play


def resolve_config(environments: Environments, is_new: bool) -> Resolution:
    """Returns every setting's value and source, or raises ReliveError. It builds no network and writes nothing."""
    config, env_batch = _without_what_cannot_apply(environments), environments.training
    run = config.run
    notices = list(environments.notices)
    if is_new:
        refuse_running_normalizers(env_batch.envs[0])
        notices += check_offline(config.agent) if environments.is_offline else []

    layers = Layers(config.agent, config.sources)
    policy = source_policy(run) if is_new and run.warm_start is not None else None
    if policy:
        layers = with_source_settings(layers, run, policy, env_batch.spaces.actions)
    pretrained = PretrainedModules(layers.settings, is_new)
    layers = pretrained.with_needs(layers, env_batch.spaces)

    facts = gather_facts(
        config,
        env_batch,
        notices,
        dataset=environments.dataset,
        is_offline=environments.is_offline,
        warm_start=policy.obs_spec if policy else None,
    )
    probe, can_probe = _probe(environments, run)
    is_game = isinstance(env_batch.envs[0], PettingZooAdapter)
    is_from_scratch = is_new and not (policy or run.data is not None or config.preset)
    facts = dataclasses.replace(
        facts,
        can_adapt=is_from_scratch and facts.has_env and environments.is_own_loop and not is_game,
        can_hold_out=is_new and environments.can_hold_out and not policy,
        can_probe=can_probe,
        can_validate=environments.can_validate,
        has_limits=bool(run.limits),
        probe=probe,
    )
    if config.sources.of("steps") == "rule run_length" and is_new and run.extend_to_steps:
        # The first round's length depends on the agent, whose schedules depend on that length.
        adapts = bool(resolve(layers, dataclasses.replace(facts, probe=Facts.probe))[0].adapt)
        is_usual = is_from_rule(config.sources.of("validation_every_steps"))
        config = config.with_run_defaults(RunFacts(adapts=adapts, has_usual_interval=is_usual))
        run, facts = config.run, dataclasses.replace(facts, steps=config.run.steps)
        layers = Layers(layers.settings, layers.sources | _of_run(config))
    agent, sources, obs_spec = _resolved(layers, facts, notices)
    if getattr(agent, "gamma_trials", ()) and environments.is_own_loop and not environments.can_validate:
        raise ReliveError(NO_TRIALS)
    if agent.acting_spaces(env_batch.spaces) is not env_batch.spaces and environments.dataset:
        raise ReliveError("action_low and action_high cannot apply with data, whose actions may lie outside them.")
    if getattr(agent, "holdout", 0) and not environments.can_hold_out:
        raise ReliveError("holdout cannot apply: it needs data, and no environment to validate in. Remove it.")
    if run.limits:
        check_limits(agent, environments)
    if run.limits and is_new:
        refuse_unreported_limits(environments.spare, run.info_keys(), obs_spec.masked)
    pretrained.check(obs_spec)
    check_capacity(agent, run, facts)
    return Resolution(Config(run, agent, config.preset, sources), obs_spec, policy, pretrained, notices, probe.evidence)


def _of_run(config: Config) -> Sources:
    return Sources({name: source for name, source in config.sources.by_name.items() if name in config.run.describe()})


def _probe(environments: Environments, run: RunSettings) -> tuple[Probe, bool]:
    """Returns the probe, and whether the budget bears it. It plays in one process, however many actors there are."""
    env_batch = environments.spare if run.validates_on_training_task else environments.training
    affordable = int(PROBE_SHARE * (run.steps or 0) / max(1, run.actors))
    can_probe = affordable >= FEWEST_PROBE_STEPS
    steps = min(affordable, PROBE_STEPS) if can_probe else PROBE_STEPS
    return Probe(RandomPlay(env_batch, run.seed, steps)), can_probe


def _without_what_cannot_apply(environments: Environments) -> Config:
    """A run's saved config holds its rules' values, and those give way where this start could not follow them."""
    config = environments.config
    is_ruled = {name for name, source in config.sources.by_name.items() if is_from_rule(source)}
    run = config.run
    can_extend = environments.can_validate and not environments.is_offline
    if run.extend_to_steps and "extend_to_steps" not in is_ruled and not (can_extend and run.steps):
        raise ReliveError("extend_to_steps cannot apply: it needs steps, and validation during the run. Remove it.")
    if "extend_to_steps" in is_ruled and (not can_extend or run.episodes or "steps" not in is_ruled):
        config = config.with_run(extend_to_steps=None)
    names = [] if environments.can_validate else ["gamma_trials", "n_step_trials"]
    names += () if environments.is_own_loop else NEED_OWN_LOOP
    names += ("adaptive_regularization", "novelty_bonus") if environments.is_offline else ()
    names += () if environments.can_hold_out else ("holdout", "tuned")
    kind, stated = type(config.agent), config.agent.stated()
    off = {name: kind.describe()[name].default for name in names if name in is_ruled and name in stated}
    return dataclasses.replace(config, agent=kind(**stated | off)) if off else config


def preview_obs_spec(config: Config, env_batch: EnvBatch, notices: list[str]) -> ObservationSpec:
    """Returns how training would store and see the observations, leaving action masks aside."""
    facts = dataclasses.replace(
        gather_facts(config, env_batch, notices),
        steps=config.run.steps or DEFAULT_STEPS,
        replay_rows=lambda agent: 0,
        has_masks=lambda: False,
    )
    return _resolved(Layers(config.agent), facts, notices)[2]


def reads_codes(agent: AgentSettings, env_batch: EnvBatch) -> bool:
    """Returns whether training would read the environment's small grids as plain numbers."""
    return computed_defaults.reads_codes(agent, env_batch.spaces, declared_layout(env_batch))


def _resolved(
    layers: Layers[AgentSettings], facts: Facts, notices: list[str]
) -> tuple[AgentSettings, Sources, ObservationSpec]:
    asked = layers.settings
    notices += check_asked(asked, facts)
    agent, sources = resolve(layers, facts)
    notices += [*sources.notices, *check_resolved(agent, asked, facts)]
    obs_spec = facts.obs_spec(agent)
    check_auxiliaries(agent, obs_spec)
    # Masks that appear only later would go unused, so then they are an error.
    refuses_masks = (
        not facts.spaces.actions.is_continuous
        and not (agent.action_masks or asked.action_masks is False)
        and sources.of("action_masks") == "rule mask_detection"
    )
    return agent, sources, dataclasses.replace(obs_spec, refuses_masks=refuses_masks)
