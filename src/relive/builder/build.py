"""Builds a run's parts from its settings. Everything that can be refused is refused here, before a folder is made."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from relive.actors.base import Actor
from relive.actors.remote.pool import ActorPool
from relive.agents.base import RunContext
from relive.agents.registry import AGENTS, USUAL
from relive.agents.settings.base import USUAL_CAPACITY, AgentSettings, Budget
from relive.agents.warm_start_rules import with_little_exploration, with_small_updates
from relive.builder.actors import ActorFactory
from relive.builder.auxiliary import PretrainedModules, with_visits_resolved
from relive.builder.config import Config, configure
from relive.builder.defaults import fit_agent, paced_for_data
from relive.builder.environments import Environments
from relive.builder.prefill import fill_replay
from relive.builder.resume import fixed_settings
from relive.core.errors import ReliveError
from relive.core.run_dir import RunFolder
from relive.envs.checker.normalizers import refuse_running_normalizers
from relive.envs.goals import goal_rules, image_goal_rules
from relive.replay.buffer import ReplayBuffer, rows_that_fit
from relive.replay.counterfactual import outcomes_field
from relive.training.compiled_agent import CompiledAgent
from relive.training.learner import Learner
from relive.training.logging.logger import Logger, progress_columns
from relive.training.logging.value_probe import ValueProbe, read_states
from relive.training.loop import Loop
from relive.training.storage.artifacts import ArtifactWriter
from relive.training.validation.validator import Validator
from relive.training.warm_start import source_config, source_policy, warm_start, with_source_settings


@dataclass
class RunComponents:
    config: Config  # resolved
    learner: Learner
    actor: Actor
    validator: Validator | None
    probe: ValueProbe
    artifacts: ArtifactWriter
    notices: list[str]

    def loop(self, folder: RunFolder) -> Loop:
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
        )
        for notice in self.notices:
            loop.notify(notice)
        return loop


def with_source_agent(config: Config) -> Config:
    """Where no agent is named, a warm start takes its source's, unless that is a kind of the usual Q-learner."""
    if config.unsettled is None or config.run.warm_start is None or config.run.data is not None:
        return config
    name = str(source_config(config.run).get("agent"))
    if name not in AGENTS or issubclass(AGENTS[name], AGENTS[USUAL[0]]):
        return config
    base, given = config.unsettled
    return configure(base, given | {"agent": name})


def assemble(
    environments: Environments,
    is_new: bool,
    make_actor: Callable[[CompiledAgent, AgentSettings, int], Actor] | None = None,
) -> RunComponents:
    run, env_batch, notices = environments.settings, environments.training, list(environments.notices)
    config, dataset = environments.config, environments.dataset
    if is_new:
        refuse_running_normalizers(env_batch.envs[0])
    if environments.is_offline:
        config = dataclasses.replace(config, agent=paced_for_data(config.agent, notices if is_new else []))
    budget = Budget(run.steps, run.episodes, has_experience=run.warm_start_replay or run.data is not None)
    earlier = source_policy(run) if is_new and run.warm_start is not None else None
    stated, is_warm = config.agent.stated().keys(), earlier is not None and not environments.is_offline
    if earlier:
        config = dataclasses.replace(config, agent=with_source_settings(config.agent, run))
    if is_warm:
        config = dataclasses.replace(config, agent=with_little_exploration(config.agent, budget))
    saved = PretrainedModules(config.agent, is_new)
    config = dataclasses.replace(config, agent=saved.suited(config.agent, env_batch.spaces))
    agent, obs_spec = fit_agent(config, env_batch, budget, earlier.obs_spec if earlier else None, notices, dataset)
    agent = with_small_updates(agent, stated) if is_warm else agent
    saved.check(obs_spec)
    spaces, action = env_batch.spaces.seen_through(obs_spec), env_batch.spaces.actions.stored_field
    stored = agent.replay_spec(obs_spec).stored
    outcomes = (outcomes_field(obs_spec.given),) if agent.counterfactual else ()
    budget = dataclasses.replace(budget, replay_rows=rows_that_fit((*stored, *outcomes), action, 1 / 3))
    if dataset and (environments.is_offline or dataset.rows > USUAL_CAPACITY / 2):
        room = 2 + obs_spec.history if environments.is_offline else USUAL_CAPACITY // 2
        agent = agent.filled(replay_capacity=min(dataset.rows + room, budget.replay_rows))
    copies = max(1, run.actors) * (run.envs or 1)
    if agent.fresh:  # a step's row and the one before it may lie a whole rotation of the actors apart
        rotation = run.actors * run.request_steps(run.envs or 1) if run.actors else copies
        agent = agent.filled(replay_capacity=max(1000, 4 * (agent.batch_size + rotation * (1 + obs_spec.history))))
        if dataset or run.warm_start_replay:
            raise ReliveError("data and warm_start_replay cannot apply with fresh: there is no replay to fill.")
    agent = with_visits_resolved(agent.resolved(budget), obs_spec)
    capacity, fewest = agent.replay_capacity or 0, (1 + obs_spec.history) * copies
    if capacity <= fewest:
        times = "twice" if obs_spec.history == 1 else "history + 1 times"
        raise ReliveError(f"replay_capacity must be above {times} the number of environments, so above {fewest}.")
    if run.actors and capacity <= 2 * run.request_steps(run.envs or 1):
        raise ReliveError("replay_capacity must be above twice actor_request_steps. Change one of the two.")
    states = read_states(run.probe_states, obs_spec) if is_new and run.probe_states is not None else None

    compiled = CompiledAgent(agent, spaces, run.seed, run.executor, run.threads, run.device, run.precision)
    saved.load_into(compiled)
    buffer = ReplayBuffer(stored, action, capacity, compiled.agent.extras)
    if (run.threads or 0) > compiled.engine.threads:
        notices.append(f"Using {compiled.engine.threads} threads, not {run.threads}: no more CPUs are allotted.")
    run = run.filled(threads=compiled.engine.threads)
    actor_factory = ActorFactory(environments, run, agent, compiled, notices)
    actor = (
        make_actor(compiled, agent, run.seed) if make_actor else actor_factory.actor()
    )  # which start while the learner does
    validator = actor_factory.validator(actor)
    goals = image_goal_rules(obs_spec.given) if agent.latent_goals else None
    if agent.hindsight and not goals:
        goals = goal_rules(env_batch, agent.goal_reward == "distance")
    learner = Learner(compiled, compiled.samplers(buffer, run.seed, goals))
    progress_columns(run, learner, actor)  # refuses names that clash
    notices += [compiled.engine.notice, "" if compiled.graph else compiled.notice]
    if earlier:
        notices += warm_start(learner, run, agent, earlier)
        saved.load_into(compiled)  # which a policy's copy of them must not replace
    buffer.allow_streams(actor_factory.streams)
    if dataset:
        notices += fill_replay(learner, dataset)
    if isinstance(actor, ActorPool):
        actor.wait_until_started()
    context = RunContext(agent, spaces, buffer, compiled.engine, env_batch.envs[0], compiled.auxiliary_weights)
    probe, artifacts = ValueProbe(compiled, states), ArtifactWriter(compiled.agent, context)
    return RunComponents(Config(run, agent, config.preset), learner, actor, validator, probe, artifacts, notices)
