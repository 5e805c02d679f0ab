"""Stores experience, and does the updates that it has earned."""

import sys

import numpy as np

from relive.agents.auxiliary.base import BatchPipeline
from relive.agents.auxiliary.vae.module import LatentEncoder
from relive.agents.base import PRIORITY
from relive.agents.planning.tabular import TabularAgent
from relive.agents.settings.base import AgentSettings
from relive.core.errors import ReliveError
from relive.core.schedules import Counters
from relive.core.seeds import derive_seed
from relive.core.types import Batch, State, Steps
from relive.engine.update import Update, Updater
from relive.replay.buffer import ReplayBuffer
from relive.replay.counterfactual import Counterfactuals
from relive.replay.dyna_q import DynaQPlanner
from relive.replay.hindsight import GoalRules, Hindsight
from relive.replay.kernels import NStepSpec
from relive.replay.prioritized import Priorities
from relive.replay.rng import new_generator
from relive.replay.sampler import Sampler
from relive.training.compiled_agent import CompiledAgent
from relive.training.replay_ratio import ReplayRatio


class Learner:
    def __init__(
        self,
        compiled: CompiledAgent,
        buffer: ReplayBuffer,
        settings: AgentSettings,
        seed: int,
        goals: GoalRules | None = None,
    ) -> None:
        self.compiled, self.buffer, self.replay_ratio = compiled, buffer, ReplayRatio(settings)
        self.priorities, self._betas = None, settings.betas()
        if settings.prioritized:
            self.priorities = Priorities(buffer, settings.priority_alpha, settings.priority_floor)
        relabelling = (settings.hindsight_strategy, settings.hindsight_ratio)
        self.hindsight = Hindsight(buffer, goals, *relabelling) if goals else None
        n_step = 1 if settings.needs_log_probs else settings.n_step  # such an agent joins the steps itself
        n_step_spec = NStepSpec(
            settings.gamma, n_step, settings.cut_n_step, settings.reward_clip, settings.end_on_life_loss
        )
        self._settings, self._seed, obs_spec = settings, seed, compiled.replay_spec
        self._counterfactuals = Counterfactuals(buffer) if settings.counterfactual else None
        self._planner = _planner(compiled, buffer, settings)
        planned, vision = settings.planned_rows(), compiled.composite and compiled.composite.vision
        self.latent_encoder = LatentEncoder(vision, compiled.engine) if vision and settings.keep_latents else None
        self.sampler = Sampler(
            buffer,
            settings.batch_size if planned is None else n_step + planned,
            n_step_spec,
            new_generator(derive_seed(seed, "replay")),
            obs_spec,
            self.priorities,
            settings.random_shift_pixels,
            self.hindsight,
            settings.fresh,
            self._counterfactuals,
            self._planner,
        )
        self._pipeline = self._joined(None, self.sampler)
        self.own_pipelines = [self._own_pipeline(updater.update, n_step_spec) for updater in compiled.updaters]
        for updater, pipeline in zip(compiled.updaters, self.own_pipelines, strict=True):
            wanted = [PRIORITY] if self.priorities and updater is self._first else []
            updater.compile(compiled.engine, (pipeline or self._pipeline).batch, wanted)
        # An actor's weights lag, so with fresh steps it is the learner that says which actions were greedy.
        is_judged = settings.fresh and n_step_spec.n_step > 1 and settings.cut_n_step and obs_spec.actions > 0
        self._greedy = compiled.acting(compiled.agent.act, self._pipeline.batch.observation) if is_judged else None
        self.metric_names = [name for updater in compiled.updaters for name in updater.metric_names]
        self._counted = [0] * len(compiled.updaters)  # how often each has stepped since the metrics were taken
        # Load the compiled loops now, by running them on nothing, so that the first steps are not a pause.
        self.store(Steps.empty(0, compiled.spaces.obs_spec.stored, buffer.action_field))
        Sampler(buffer, 0, n_step_spec, new_generator(0)).sample()

    def _own_pipeline(self, update: Update, n_step_spec: NStepSpec) -> BatchPipeline | None:
        """An aid's. Its steps are single, and are relabelled as the agent's are."""
        if not update.own_rows:
            return None
        single = NStepSpec(1.0, end_on_life_loss=n_step_spec.end_on_life_loss)
        generator = new_generator(derive_seed(self._seed, "replay", update.prefix or ""))
        sampler = Sampler(
            self.buffer, update.own_rows, single, generator, self.compiled.replay_spec, None,
            self._settings.random_shift_pixels, self.hindsight, counterfactuals=self._counterfactuals,
        )  # fmt: skip
        return self._joined(update, sampler)

    def _joined(self, update: Update | None, sampler: Sampler) -> BatchPipeline:
        composite, example = self.compiled.composite, sampler.fill_with_examples(np.random.default_rng(0))
        return (
            composite.pipeline(update, sampler, self.compiled.engine) if composite else BatchPipeline(sampler, example)
        )

    @property
    def _first(self) -> Updater:
        """The update whose learning rate is logged, and whose errors are the priorities."""
        return self.compiled.updaters[0]

    def store(self, steps: Steps) -> None:
        steps = self.latent_encoder(steps) if self.latent_encoder else steps
        self.buffer.add(steps)
        if self.priorities:
            self.priorities.admit(len(steps.flags))
        relabels = self.hindsight if not self._settings.latent_goals else None  # whose statistics need no twins
        self.compiled.agent.observe(relabels.both_ways(steps) if relabels else steps)

    def learn(self, counters: Counters, episode_ended: bool, most: int = sys.maxsize) -> None:
        due = min(most, self.replay_ratio.updates_due(counters, episode_ended))
        if due <= 0 or not self.buffer.transitions:
            return
        self.compiled.agent.prepare()
        self.compiled.engine.publish()
        beta = self.beta(counters)
        for _ in range(due):
            if self._planner:
                self._planner.behind = self.replay_ratio.updates_due(counters, episode_ended) - 1
            self.draw(beta)
            for i, updater in enumerate(self.compiled.updaters):
                if (counters.updates + 1) % updater.update.every == 0:
                    if pipeline := self.own_pipelines[i]:
                        pipeline.draw()
                    updater.step(counters)
                    self._counted[i] += 1
            if self.priorities:
                self.priorities.update(self.sampler.ids, self._first.latest[PRIORITY])
            counters.updates += 1

    def draw(self, beta: float) -> Batch:
        if self._greedy:
            self._pipeline.draw(beta)
            self.sampler.mark_explored(self._greedy()["action"])
        return self._pipeline.draw(beta)

    def beta(self, counters: Counters) -> float:
        return self._betas(counters) if self.priorities else 1.0

    def diagnostics(self, counters: Counters) -> dict[str, float]:
        """Scheduled and learned numbers, as they stand."""
        beta = {"priority_beta": self._betas(counters)} if self.priorities else {}
        return {"learning_rate": self._first.update.learning_rate(counters)} | beta | self.compiled.agent.diagnostics()

    def take_metrics(self) -> dict[str, float]:
        """Means over the updates since the last call."""
        means: dict[str, float] = {}
        for updater, count in zip(self.compiled.updaters, self._counted, strict=True):
            if count:
                totals = zip(updater.metric_names, updater.take_metric_totals(), strict=False)
                means |= updater.update.summary({name: total / count for name, total in totals})
        self._counted = [0] * len(self._counted)
        return means

    def state_dict(self) -> State:
        totals = {str(i): updater.read_totals() for i, updater in enumerate(self.compiled.updaters)}
        priorities = self.priorities and self.priorities.state_dict()
        own = {"sampler": self.sampler.generator, "totals": totals, "counted": self._counted}
        own |= {f"sampler_{i}": pipeline.sampler.generator for i, pipeline in enumerate(self.own_pipelines) if pipeline}
        return own | {"priorities": priorities, "hindsight": self.hindsight and self.hindsight.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self.sampler.generator[:] = state["sampler"]
        self._counted = np.ravel(state["counted"]).tolist()  # one number up to format 2
        if self.hindsight:
            self.hindsight.load_state_dict(state["hindsight"])
        for i, updater in enumerate(self.compiled.updaters):
            updater.set_totals(state["totals"][str(i)])
            if pipeline := self.own_pipelines[i]:
                pipeline.sampler.generator[:] = state[f"sampler_{i}"]
        if self.priorities:
            self.priorities.load_state_dict(state["priorities"])


def _planner(compiled: CompiledAgent, buffer: ReplayBuffer, settings: AgentSettings) -> DynaQPlanner | None:
    agent = compiled.composite.agent if compiled.composite else compiled.agent
    if not isinstance(agent, TabularAgent):
        return None
    if compiled.replay_spec.images:
        raise ReliveError("A table needs latents that stay as they are. Give a vae_file, and leave it frozen.")
    return DynaQPlanner(buffer, compiled.replay_spec, settings.n_step, agent.binning.states_of)
