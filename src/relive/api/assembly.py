"""Builds a run's parts from its settings. Everything that can be refused is refused here, before a folder is made."""

import dataclasses
from dataclasses import dataclass

from relive.actors.local import LocalActor
from relive.agents.settings import Budget
from relive.api.config import Config
from relive.api.environments import Environments
from relive.api.fitting import fit_agent
from relive.api.resuming import fixed_settings
from relive.envs.goals import goal_rules
from relive.errors import ReliveError
from relive.replay.ring import Ring, rows_that_fit
from relive.run.folder import RunFolder
from relive.run.learner import Learner
from relive.run.logs import Logs, progress_columns
from relive.run.loop import Loop
from relive.run.model import Model
from relive.run.probe import ValueProbe, read_states
from relive.run.validation import Validator
from relive.run.warm_start import source_policy, warm_start
from relive.seeds import derive_seed


@dataclass
class Parts:
    config: Config  # resolved
    learner: Learner
    actor: LocalActor
    validator: Validator | None
    probe: ValueProbe
    notices: list[str]

    def loop(self, folder: RunFolder) -> Loop:
        logs = Logs(folder, self.config.run, self.learner, self.actor, self.probe)
        loop = Loop(
            self.config.run, folder, self.learner, self.actor, self.validator, logs, fixed_settings(self.config)
        )
        for notice in self.notices:
            loop.tell(notice)
        return loop


def assemble(environments: Environments, is_new: bool) -> Parts:
    run, lanes, notices = environments.settings, environments.training, list(environments.notices)
    config = environments.config
    budget = Budget(run.steps, run.episodes, has_experience=run.warm_start_replay)
    earlier = source_policy(run) if is_new and run.warm_start is not None else None
    agent, view = fit_agent(config, lanes, budget, earlier.view if earlier else None, notices)
    spaces, action = lanes.spaces.seen_through(view), lanes.spaces.actions.stored_field
    agent = agent.resolved(dataclasses.replace(budget, replay_rows=rows_that_fit(view.stored, action, 1 / 3)))
    capacity, fewest = agent.replay_capacity or 0, (1 + view.history) * lanes.count
    if capacity <= fewest:
        times = "twice" if view.history == 1 else "history + 1 times"
        raise ReliveError(f"replay_capacity must be above {times} the number of environments, so above {fewest}.")
    ring = Ring(view.stored, action, capacity)
    ring.allow_streams(lanes.count)
    states = read_states(run.probe_states, view) if is_new and run.probe_states is not None else None

    model = Model(agent, spaces, run.seed, run.executor, run.threads, run.device, run.precision)
    if (run.threads or 0) > model.engine.threads:
        notices.append(f"Using {model.engine.threads} threads, not {run.threads}: no more CPUs are allotted.")
    run = run.filled(threads=model.engine.threads)
    goals = goal_rules(lanes, agent.goal_reward == "distance") if agent.hindsight else None
    learner = Learner(model, ring, agent, run.seed, goals)
    observation = model.examples(lanes.count)
    explorer = model.agent.explorer(lanes.count, derive_seed(run.seed, "exploration"))
    act = model.acting(model.agent.explore, observation)
    actor = LocalActor(lanes, view, explorer, observation, act, run.seed, run.info_keys(), keeps_info=bool(goals))
    progress_columns(run, learner, actor)  # refuses names that clash
    validator = Validator(run, environments.validation, model) if environments.validation else None
    notices += [model.engine.notice, "" if model.graph else model.notice]
    if earlier:
        notices += warm_start(learner, run, agent, earlier)
    return Parts(Config(run, agent, config.preset), learner, actor, validator, ValueProbe(model, states), notices)
