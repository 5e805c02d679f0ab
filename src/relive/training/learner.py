"""Stores experience, and does the updates that it has earned."""

import sys

import numpy as np

from relive.agents.auxiliary.base import Feed
from relive.agents.auxiliary.vae.module import Keeper
from relive.agents.base import PRIORITY
from relive.agents.planning.tabular import TableLearner
from relive.agents.settings.base import AgentSettings
from relive.core.errors import ReliveError
from relive.core.schedules import Clock
from relive.core.seeds import derive_seed
from relive.core.types import Batch, State, Steps
from relive.engine.update import Update, Updater
from relive.replay.buffer import Ring
from relive.replay.counterfactual import Counterfactuals
from relive.replay.dyna_q import Rehearsal
from relive.replay.hindsight import GoalRules, Hindsight
from relive.replay.kernels import Window
from relive.replay.prioritized import Priorities
from relive.replay.rng import new_generator
from relive.replay.sampler import Sampler
from relive.training.compiled_agent import Model
from relive.training.replay_ratio import Pace


class Learner:
    def __init__(
        self, model: Model, ring: Ring, settings: AgentSettings, seed: int, goals: GoalRules | None = None
    ) -> None:
        self.model, self.ring, self.pace = model, ring, Pace(settings)
        self.priorities, self._betas = None, settings.betas()
        if settings.prioritized:
            self.priorities = Priorities(ring, settings.priority_alpha, settings.priority_floor)
        relabelling = (settings.hindsight_strategy, settings.hindsight_ratio)
        self.hindsight = Hindsight(ring, goals, *relabelling) if goals else None
        n_step = 1 if settings.needs_chances else settings.n_step  # such an agent joins the steps itself
        window = Window(settings.gamma, n_step, settings.cut_n_step, settings.reward_clip, settings.end_on_life_loss)
        self._settings, self._seed, view = settings, seed, model.replay_view
        self._counterfactuals = Counterfactuals(ring) if settings.counterfactual else None
        self._rehearsal = _rehearsal(model, ring, settings)
        planned, vision = settings.planned_rows(), model.team and model.team.vision
        self.keeper = Keeper(vision, model.engine) if vision and settings.keep_latents else None
        self.sampler = Sampler(
            ring,
            settings.batch_size if planned is None else n_step + planned,
            window,
            new_generator(derive_seed(seed, "replay")),
            view,
            self.priorities,
            settings.random_shift_pixels,
            self.hindsight,
            settings.fresh,
            self._counterfactuals,
            self._rehearsal,
        )
        self._feed = self._joined(None, self.sampler)
        self.own_feeds = [self._own_feed(updater.update, window) for updater in model.updaters]
        for updater, feed in zip(model.updaters, self.own_feeds, strict=True):
            wanted = [PRIORITY] if self.priorities and updater is self._first else []
            updater.compile(model.engine, (feed or self._feed).batch, wanted)
        # An actor's weights lag, so with fresh steps it is the learner that says which actions were greedy.
        is_judged = settings.fresh and window.n_step > 1 and settings.cut_n_step and view.actions > 0
        self._greedy = model.acting(model.agent.act, self._feed.batch.observation) if is_judged else None
        self.metric_names = [name for updater in model.updaters for name in updater.metric_names]
        self._counted = [0] * len(model.updaters)  # how often each has stepped since the metrics were taken
        # Load the compiled loops now, by running them on nothing, so that the first steps are not a pause.
        self.store(Steps.empty(0, model.spaces.view.stored, ring.action_field))
        Sampler(ring, 0, window, new_generator(0)).sample()

    def _own_feed(self, update: Update, window: Window) -> Feed | None:
        """An aid's. Its steps are single, and are relabelled as the agent's are."""
        if not update.own_rows:
            return None
        single = Window(1.0, end_on_life_loss=window.end_on_life_loss)
        generator = new_generator(derive_seed(self._seed, "replay", update.prefix or ""))
        sampler = Sampler(
            self.ring, update.own_rows, single, generator, self.model.replay_view, None,
            self._settings.random_shift_pixels, self.hindsight, counterfactuals=self._counterfactuals,
        )  # fmt: skip
        return self._joined(update, sampler)

    def _joined(self, update: Update | None, sampler: Sampler) -> Feed:
        team, example = self.model.team, sampler.fill_with_examples(np.random.default_rng(0))
        return team.feed(update, sampler, self.model.engine) if team else Feed(sampler, example)

    @property
    def _first(self) -> Updater:
        """The update whose learning rate is logged, and whose errors are the priorities."""
        return self.model.updaters[0]

    def store(self, steps: Steps) -> None:
        steps = self.keeper(steps) if self.keeper else steps
        self.ring.add(steps)
        if self.priorities:
            self.priorities.admit(len(steps.flags))
        relabels = self.hindsight if not self._settings.latent_goals else None  # whose statistics need no twins
        self.model.agent.observe(relabels.both_ways(steps) if relabels else steps)

    def learn(self, clock: Clock, episode_ended: bool, most: int = sys.maxsize) -> None:
        due = min(most, self.pace.updates_due(clock, episode_ended))
        if due <= 0 or not self.ring.transitions:
            return
        self.model.agent.prepare()
        self.model.engine.publish()
        beta = self.beta(clock)
        for _ in range(due):
            if self._rehearsal:
                self._rehearsal.behind = self.pace.updates_due(clock, episode_ended) - 1
            self.draw(beta)
            for i, updater in enumerate(self.model.updaters):
                if (clock.updates + 1) % updater.update.every == 0:
                    if feed := self.own_feeds[i]:
                        feed.draw()
                    updater.step(clock)
                    self._counted[i] += 1
            if self.priorities:
                self.priorities.update(self.sampler.ids, self._first.latest[PRIORITY])
            clock.updates += 1

    def draw(self, beta: float) -> Batch:
        if self._greedy:
            self._feed.draw(beta)
            self.sampler.mark_explored(self._greedy()["action"])
        return self._feed.draw(beta)

    def beta(self, clock: Clock) -> float:
        return self._betas(clock) if self.priorities else 1.0

    def readings(self, clock: Clock) -> dict[str, float]:
        """Scheduled and learned numbers, as they stand."""
        beta = {"priority_beta": self._betas(clock)} if self.priorities else {}
        return {"learning_rate": self._first.update.learning_rate(clock)} | beta | self.model.agent.readings()

    def take_metrics(self) -> dict[str, float]:
        """Means over the updates since the last call."""
        means: dict[str, float] = {}
        for updater, count in zip(self.model.updaters, self._counted, strict=True):
            if count:
                totals = zip(updater.metric_names, updater.take_metric_totals(), strict=False)
                means |= updater.update.summary({name: total / count for name, total in totals})
        self._counted = [0] * len(self._counted)
        return means

    def state(self) -> State:
        totals = {str(i): updater.read_totals() for i, updater in enumerate(self.model.updaters)}
        priorities = self.priorities and self.priorities.state()
        own = {"sampler": self.sampler.generator, "totals": totals, "counted": self._counted}
        own |= {f"sampler_{i}": feed.sampler.generator for i, feed in enumerate(self.own_feeds) if feed}
        return own | {"priorities": priorities, "hindsight": self.hindsight and self.hindsight.state()}

    def restore(self, state: State) -> None:
        self.sampler.generator[:] = state["sampler"]
        self._counted = np.ravel(state["counted"]).tolist()  # one number up to format 2
        if self.hindsight:
            self.hindsight.restore(state["hindsight"])
        for i, updater in enumerate(self.model.updaters):
            updater.set_totals(state["totals"][str(i)])
            if feed := self.own_feeds[i]:
                feed.sampler.generator[:] = state[f"sampler_{i}"]
        if self.priorities:
            self.priorities.restore(state["priorities"])


def _rehearsal(model: Model, ring: Ring, settings: AgentSettings) -> Rehearsal | None:
    agent = model.team.agent if model.team else model.agent
    if not isinstance(agent, TableLearner):
        return None
    if model.replay_view.images:
        raise ReliveError("A table needs latents that stay as they are. Give a vae_file, and leave it frozen.")
    return Rehearsal(ring, model.replay_view, settings.n_step, agent.binning.states_of)
