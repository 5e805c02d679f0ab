"""Builds a run's parts from its settings. Everything that can be refused is refused here, before a folder is made."""

from collections.abc import Callable
from dataclasses import dataclass

from relive.actors.base import Actor
from relive.actors.remote.pool import ActorPool
from relive.agents.base import RunContext
from relive.agents.facts import RunFacts
from relive.agents.offline.settings import HoldoutSettings
from relive.agents.settings.adaptation import AdaptationSettings
from relive.agents.settings.base import AgentSettings
from relive.builder.actors import ActorFactory
from relive.builder.config import Config
from relive.builder.environments import Environments
from relive.builder.prefill import fill_replay, split_log
from relive.builder.resolve_config import resolve_config
from relive.builder.resume import fixed_settings
from relive.builder.warm_start import source_folder
from relive.core.run_dir import RunFolder
from relive.data.holdout import TrainedOn
from relive.envs.goals import goal_rules, image_goal_rules
from relive.replay.buffer import ReplayBuffer
from relive.settings.resolve import GIVEN
from relive.training.adaptation import Adaptation
from relive.training.compiled_agent import CompiledAgent
from relive.training.discount_trials import DiscountTrials
from relive.training.forks import Forks
from relive.training.learner import Learner
from relive.training.limits.calibration import Calibration
from relive.training.limits.multipliers import Multipliers
from relive.training.log_trials import LogTrials
from relive.training.logging.logger import Logger, progress_columns
from relive.training.logging.value_probe import ValueProbe, read_states
from relive.training.loop import Loop
from relive.training.regularization import regularizers
from relive.training.rounds import Rounds
from relive.training.storage.artifacts import ArtifactWriter
from relive.training.validation.validator import Validator
from relive.training.warm_start import warm_start


@dataclass
class RunComponents:
    """The parts of a run, which `loop` joins once it has a folder."""

    config: Config  # resolved
    learner: Learner
    actor: Actor
    validator: Validator | None
    probe: ValueProbe
    artifacts: ArtifactWriter
    adaptation: Adaptation
    trained_on: TrainedOn | None  # in a new run with data, or whose warm start had some
    notices: list[str]

    def loop(self, folder: RunFolder) -> Loop:
        """Returns the training loop that writes to `folder`."""
        logger = Logger(folder, self.config.run, self.learner, self.actor, self.probe)
        loop = Loop(
            self.config.run,
            folder,
            self.learner,
            self.actor,
            self.validator,
            logger,
            self.artifacts,
            fixed_settings(self.config),
            self.adaptation,
        )
        for notice in self.notices:
            loop.notify(notice)
        return loop


def assemble(
    environments: Environments,
    is_new: bool,
    make_actor: Callable[[CompiledAgent, AgentSettings, int], Actor] | None = None,
) -> RunComponents:
    """Returns the parts of a run. `make_actor` replaces the actor that the settings describe."""
    resolution = resolve_config(environments, is_new)
    config, obs_spec, notices = resolution.config, resolution.obs_spec, resolution.notices
    run, agent = config.run, config.agent
    env_batch, dataset = environments.training, environments.dataset
    own_actions = env_batch.spaces.actions
    env_batch.spaces = agent.acting_spaces(env_batch.spaces)
    spaces = env_batch.spaces.seen_through(obs_spec)
    states = read_states(run.probe_states, obs_spec) if is_new and run.probe_states is not None else None

    compiled = CompiledAgent(agent, spaces, run.seed, run.executor, run.threads, run.device, run.precision)
    resolution.pretrained.load_into(compiled)
    stored = agent.replay_spec(obs_spec).stored
    extras = (*compiled.agent.extras, *run.info_keys().cost_fields)
    buffer = ReplayBuffer(stored, spaces.actions.stored_field, agent.replay_capacity or 0, extras)
    if (run.threads or 0) > compiled.engine.threads:
        notices.append(f"Using {compiled.engine.threads} threads, not {run.threads}: no more CPUs are allotted.")
    config = config.with_run_defaults(RunFacts(threads=compiled.engine.threads))
    run = config.run
    actor_factory = ActorFactory(environments, run, agent, compiled, notices)
    # Remote actors start while the learner is built.
    actor = make_actor(compiled, agent, run.seed) if make_actor else actor_factory.actor()
    validator = actor_factory.validator(actor)
    goals = image_goal_rules(obs_spec.given) if agent.latent_goals else None
    if agent.hindsight and not goals:
        goals = goal_rules(env_batch, agent.goal_reward == "distance")
    samplers = compiled.samplers(buffer, run.seed, goals)
    multipliers = Multipliers(run.bounds(), buffer) if run.limits else None
    if multipliers:
        samplers[0].transforms.append(multipliers)
    learner = Learner(compiled, samplers, regularizers(compiled, samplers[0]))
    forks = Forks(learner)
    if validator:
        validator.weights = learner.policy_weights
    if validator and multipliers:
        validator.judged = multipliers.penalized
        validator.calibration = Calibration(forks, multipliers)
    progress_columns(run, learner, actor)  # refuses names that clash
    notices += [compiled.engine.notice, "" if compiled.graph else compiled.notice]
    if resolution.warm_start:
        notices += warm_start(learner, run, agent, resolution.warm_start)
        resolution.pretrained.load_into(compiled)  # which a policy's copy of them must not replace
    buffer.allow_streams(actor_factory.streams)
    holdout = log_trials = None
    trained_on = TrainedOn.read(source_folder(run).trained_on) if resolution.warm_start else None
    if dataset:
        dataset, holdout, trained_on = split_log(dataset, getattr(agent, "holdout", 0), run.seed, trained_on)
        notices += fill_replay(learner, dataset)
    if isinstance(agent, HoldoutSettings) and agent.holdout:
        tuned = [name for name in agent.tuned if config.sources.of(name) != GIVEN]  # over a saved config's list
        log_trials = LogTrials(forks, holdout, tuned, run.steps or 0)
    if isinstance(actor, ActorPool):
        actor.wait_until_started()
    context = RunContext(
        agent, spaces, buffer, compiled.engine, env_batch.envs[0], compiled.auxiliary_weights, own_actions
    )
    probe, artifacts = ValueProbe(compiled, states), ArtifactWriter(compiled.agent, context)
    trials = DiscountTrials(forks, agent) if isinstance(agent, AdaptationSettings) and agent.gamma_trials else None
    rounds = Rounds(run, bool(getattr(agent, "novelty_bonus", 0)), bool(agent.pixels)) if run.extend_to_steps else None
    adaptation = Adaptation(forks, trials, rounds, multipliers, log_trials, resolution.probed)
    return RunComponents(config, learner, actor, validator, probe, artifacts, adaptation, trained_on, notices)
