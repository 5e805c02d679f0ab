"""Builds a run's parts from its settings. Everything that can be refused is refused here, before a folder is made."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from relive.actors.base import Actor
from relive.actors.remote.pool import Fleet
from relive.agents.registry import AGENTS, USUAL
from relive.agents.settings.base import USUAL_CAPACITY, AgentSettings, Budget
from relive.agents.warm_start_rules import with_little_exploration, with_small_updates
from relive.builder.actors import Staff
from relive.builder.auxiliary import Saved, with_visits_resolved
from relive.builder.config import Config, configure
from relive.builder.defaults import fit_agent, paced_for_data
from relive.builder.environments import Environments
from relive.builder.prefill import fill_replay
from relive.builder.resume import fixed_settings
from relive.core.errors import ReliveError
from relive.core.run_dir import RunFolder
from relive.envs.checker.normalizers import refuse_running_normalizers
from relive.envs.goals import goal_rules, image_goal_rules
from relive.replay.buffer import Ring, rows_that_fit
from relive.replay.counterfactual import outcomes_field
from relive.training.compiled_agent import Model
from relive.training.learner import Learner
from relive.training.logging.logger import Logs, progress_columns
from relive.training.logging.value_probe import ValueProbe, read_states
from relive.training.loop import Loop
from relive.training.storage.artifacts import Keepsakes
from relive.training.validation.validator import Validator
from relive.training.warm_start import source_config, source_policy, warm_start, with_source_settings


@dataclass
class Parts:
    config: Config  # resolved
    learner: Learner
    actor: Actor
    validator: Validator | None
    probe: ValueProbe
    keepsakes: Keepsakes
    notices: list[str]

    def loop(self, folder: RunFolder) -> Loop:
        logs = Logs(folder, self.config.run, self.learner, self.actor, self.probe)
        loop = Loop(
            self.config.run,
            folder,
            self.learner,
            self.actor,
            self.validator,
            logs,
            self.keepsakes,
            fixed_settings(self.config),
        )
        for notice in self.notices:
            loop.tell(notice)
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
    environments: Environments, is_new: bool, make_actor: Callable[[Model, AgentSettings, int], Actor] | None = None
) -> Parts:
    run, lanes, notices = environments.settings, environments.training, list(environments.notices)
    config, logged = environments.config, environments.logged
    if is_new:
        refuse_running_normalizers(lanes.envs[0])
    if environments.is_offline:
        config = dataclasses.replace(config, agent=paced_for_data(config.agent, notices if is_new else []))
    budget = Budget(run.steps, run.episodes, has_experience=run.warm_start_replay or run.data is not None)
    earlier = source_policy(run) if is_new and run.warm_start is not None else None
    stated, is_warm = config.agent.stated().keys(), earlier is not None and not environments.is_offline
    if earlier:
        config = dataclasses.replace(config, agent=with_source_settings(config.agent, run))
    if is_warm:
        config = dataclasses.replace(config, agent=with_little_exploration(config.agent, budget))
    saved = Saved(config.agent, is_new)
    config = dataclasses.replace(config, agent=saved.suited(config.agent, lanes.spaces))
    agent, view = fit_agent(config, lanes, budget, earlier.view if earlier else None, notices, logged)
    agent = with_small_updates(agent, stated) if is_warm else agent
    saved.check(view)
    spaces, action = lanes.spaces.seen_through(view), lanes.spaces.actions.stored_field
    stored = agent.replay_view(view).stored
    outcomes = (outcomes_field(view.given),) if agent.counterfactual else ()
    budget = dataclasses.replace(budget, replay_rows=rows_that_fit((*stored, *outcomes), action, 1 / 3))
    if logged and (environments.is_offline or logged.rows > USUAL_CAPACITY / 2):
        room = 2 + view.history if environments.is_offline else USUAL_CAPACITY // 2
        agent = agent.filled(replay_capacity=min(logged.rows + room, budget.replay_rows))
    copies = max(1, run.actors) * (run.envs or 1)
    if agent.fresh:  # a step's row and the one before it may lie a whole rotation of the actors apart
        rotation = run.actors * run.request_steps(run.envs or 1) if run.actors else copies
        agent = agent.filled(replay_capacity=max(1000, 4 * (agent.batch_size + rotation * (1 + view.history))))
        if logged or run.warm_start_replay:
            raise ReliveError("data and warm_start_replay cannot apply with fresh: there is no replay to fill.")
    agent = with_visits_resolved(agent.resolved(budget), view)
    capacity, fewest = agent.replay_capacity or 0, (1 + view.history) * copies
    if capacity <= fewest:
        times = "twice" if view.history == 1 else "history + 1 times"
        raise ReliveError(f"replay_capacity must be above {times} the number of environments, so above {fewest}.")
    if run.actors and capacity <= 2 * run.request_steps(run.envs or 1):
        raise ReliveError("replay_capacity must be above twice actor_request_steps. Change one of the two.")
    ring = Ring(stored, action, capacity, agent.needs_chances)
    states = read_states(run.probe_states, view) if is_new and run.probe_states is not None else None

    model = Model(agent, spaces, run.seed, run.executor, run.threads, run.device, run.precision)
    saved.load_into(model)
    if model.team and model.team.guidance:
        model.team.guidance.heuristic.check()
    if (run.threads or 0) > model.engine.threads:
        notices.append(f"Using {model.engine.threads} threads, not {run.threads}: no more CPUs are allotted.")
    run = run.filled(threads=model.engine.threads)
    staff = Staff(environments, run, agent, model, notices)
    actor = make_actor(model, agent, run.seed) if make_actor else staff.actor()  # which start while the learner does
    validator = staff.validator(actor)
    goals = image_goal_rules(view.given) if agent.latent_goals else None
    if agent.hindsight and not goals:
        goals = goal_rules(lanes, agent.goal_reward == "distance")
    learner = Learner(model, ring, agent, run.seed, goals)
    progress_columns(run, learner, actor)  # refuses names that clash
    notices += [model.engine.notice, "" if model.graph else model.notice]
    if earlier:
        notices += warm_start(learner, run, agent, earlier)
        saved.load_into(model)  # which a policy's copy of them must not replace
    ring.allow_streams(staff.streams)
    if logged:
        notices += fill_replay(learner, logged)
    if isinstance(actor, Fleet):
        actor.wait_until_started()
    probe, keepsakes = ValueProbe(model, states), Keepsakes(learner, agent, lanes.envs[0])
    return Parts(Config(run, agent, config.preset), learner, actor, validator, probe, keepsakes, notices)
