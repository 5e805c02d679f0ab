"""The learner: stores experience in the replay buffer, and does the updates that the replay ratio allows."""

import sys
from collections.abc import Sequence

from relive.core.schedules import Counters
from relive.core.types import Arrays, State, Steps
from relive.replay.part import SamplerPart
from relive.replay.sampler import Sampler
from relive.training.compiled_agent import CompiledAgent
from relive.training.executor import Executor, UpdatePlan
from relive.training.learner_part import LearnerPart
from relive.training.range_tracker import RangeTracker
from relive.training.replay_ratio import ReplayRatio


class Learner:
    """Is handed an agent, a sampler for each of its updates, and any parts. Optional features plug into those."""

    def __init__(self, compiled: CompiledAgent, samplers: Sequence[Sampler], parts: Sequence[LearnerPart] = ()) -> None:
        self.compiled = compiled
        self.sampler = samplers[0]
        self.buffer = buffer = self.sampler.reader.buffer
        self.hyperparameters = compiled.agent.hyperparameters
        self.replay_ratio = ReplayRatio(compiled.settings, self.hyperparameters)
        self.parts = parts
        self.seen = RangeTracker(buffer, compiled.spaces.obs_spec)
        compiled.ranges = self.seen.ranges
        self.executor = Executor(UpdatePlan(compiled.updaters, samplers, parts), compiled.engine)
        self._stateful = {part.state_key: part for part in parts if part.state_key}
        self.metric_names = [name for updater in compiled.updaters for name in updater.metric_names]
        self._own_samplers = {f"sampler_{i}": one for i, one in enumerate(samplers) if one is not self.sampler}
        self._sampler_parts = self.sampler.parts
        self._adding = [part for part in self._sampler_parts if type(part).on_add is not SamplerPart.on_add]
        # Load the compiled loops now, by running them on nothing, so that the first steps are not a pause.
        self.store(Steps.empty(0, compiled.spaces.obs_spec.stored, buffer.action_field, extras=buffer.extra_fields))

    def store(self, steps: Steps, are_reused: bool = False) -> None:
        """Adds new experience to the replay buffer, and to the agent's running statistics."""
        agent = self.compiled.agent
        given, steps = steps, agent.to_stored(steps)
        self.seen.before_add(steps)
        self.buffer.add(steps, are_reused and steps is given)
        for part in self._adding:
            steps = part.on_add(steps)
        agent.observe(steps)

    def learn(self, counters: Counters, episode_ended: bool, most: int = sys.maxsize) -> None:
        """Does the updates that are due, up to `most`."""
        due = self.replay_ratio.updates_due(counters, episode_ended)
        if due <= 0 or not self.buffer.transitions:
            return
        if not self.sampler.selector.is_mid_rollout(counters):
            self.compiled.agent.prepare()
            self.compiled.engine.publish()
        for part in self.parts:
            part.before_updates(counters)
        self.sampler.selector.begin_updates(counters, due)
        self.executor.run(min(most, due), counters)

    def policy_weights(self) -> Arrays:
        """Returns the weights to validate and save: the present ones, unless a part gives others."""
        return next(filter(None, (part.weights() for part in self.parts)), None) or self.compiled.weights()

    def diagnostics(self, counters: Counters) -> dict[str, float]:
        """Returns the scheduled and learned numbers, as they stand."""
        numbers = {"learning_rate": self.compiled.updaters[0].update.learning_rate(counters)}
        for part in self._sampler_parts:
            numbers |= part.diagnostics(counters)
        return numbers | self.compiled.agent.diagnostics()

    def warnings(self) -> list[str]:
        """Returns what looks wrong with the stored experience."""
        return [warning for part in self._sampler_parts if (warning := part.warning())]

    def take_metrics(self) -> dict[str, float]:
        """Returns the means over the updates since the last call."""
        means: dict[str, float] = {}
        for updater, count in zip(self.compiled.updaters, self.executor.counts, strict=True):
            if count:
                totals = zip(updater.metric_names, updater.take_metric_totals(), strict=False)
                means |= updater.update.summary({name: total / count for name, total in totals})
        self.executor.counts = [0] * len(self.executor.counts)
        return means

    def state_dict(self) -> State:
        return {
            **self.sampler.state_dict(),
            **{key: sampler.generator for key, sampler in self._own_samplers.items()},
            "totals": {str(i): updater.read_totals() for i, updater in enumerate(self.compiled.updaters)},
            **{key: part.state_dict() for key, part in self._stateful.items()},
            "ranges": self.seen.state_dict(),
            "counted": self.executor.counts,
            "hyperparameters": self.hyperparameters.state_dict(),
            "replay_ratio": self.replay_ratio.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        self.sampler.load_state_dict(state)
        for key, sampler in self._own_samplers.items():
            sampler.generator[:] = state[key]
        for i, updater in enumerate(self.compiled.updaters):
            updater.set_totals(state["totals"][str(i)])
        for key, part in self._stateful.items():
            part.load_state_dict(state[key])
        self.seen.load_state_dict(state.get("ranges"))
        self.executor.counts = list(state["counted"])
        self.hyperparameters.load_state_dict(state["hyperparameters"])
        self.replay_ratio.load_state_dict(state["replay_ratio"])
