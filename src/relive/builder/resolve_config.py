"""Resolves a run's settings for its environment: adds the lower layers, gathers the facts and applies the rules."""

import dataclasses
from dataclasses import dataclass

from relive.agents import computed_defaults
from relive.agents.default_rules import DEFAULT_STEPS, resolve
from relive.agents.facts import Facts
from relive.agents.settings.base import AgentSettings
from relive.builder.auxiliary import PretrainedModules, check_auxiliaries
from relive.builder.config import Config
from relive.builder.environments import Environments
from relive.builder.facts import declared_layout, gather_facts
from relive.builder.misfits import NO_TRIALS, check_asked, check_capacity, check_offline, check_resolved
from relive.builder.warm_start import source_policy, with_source_settings
from relive.core.errors import ReliveError
from relive.core.observation_spec import ObservationSpec
from relive.envs.checker.normalizers import refuse_running_normalizers
from relive.envs.vector import EnvBatch
from relive.policy.file import PolicyFile
from relive.settings.resolve import Layers, Sources


@dataclass(frozen=True)
class Resolution:
    """A run's resolved settings, with the files that were read on the way."""

    config: Config
    obs_spec: ObservationSpec
    warm_start: PolicyFile | None
    pretrained: PretrainedModules
    notices: list[str]
    memory_evidence: str  # why memory=auto chose as it did


def resolve_config(environments: Environments, is_new: bool) -> Resolution:
    """Returns every setting's value and source, or raises ReliveError. It builds no network and writes nothing."""
    config, env_batch = environments.config, environments.training
    run = config.run
    notices = list(environments.notices)
    if is_new:
        refuse_running_normalizers(env_batch.envs[0])
        notices += check_offline(config.agent) if environments.is_offline else []

    layers = Layers(config.agent, config.sources)
    policy = source_policy(run) if is_new and run.warm_start is not None else None
    if policy:
        layers = with_source_settings(layers, run, policy)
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
    agent, sources, obs_spec = _resolved(layers, facts, notices)
    if getattr(agent, "gamma_trials", ()) and not run.validation:
        raise ReliveError(NO_TRIALS)
    pretrained.check(obs_spec)
    check_capacity(agent, run, facts)
    evidence = facts.memory_verdict(bool(agent.action_masks))[1] if layers.settings.memory == "auto" else ""
    return Resolution(Config(run, agent, config.preset, sources), obs_spec, policy, pretrained, notices, evidence)


def preview_obs_spec(config: Config, env_batch: EnvBatch, notices: list[str]) -> ObservationSpec:
    """Returns how training would store and see the observations, leaving action masks aside."""
    facts = dataclasses.replace(
        gather_facts(config, env_batch, notices),
        steps=config.run.steps or DEFAULT_STEPS,
        replay_rows=lambda agent: 0,
        has_masks=lambda: False,
        memory_verdict=lambda is_masked: (False, ""),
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
