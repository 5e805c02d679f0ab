"""The one loop: collect, store, learn, and tell the caller. The wall clock never changes what is learned."""

import math
import sys
from collections.abc import Iterator
from dataclasses import asdict
from time import perf_counter

from relive.actors.protocol import Actor, ActorFailure, failures_unwrapped
from relive.envs.tally import SUCCESS, never_held
from relive.errors import ReliveError
from relive.experience import Episode, State
from relive.run.checkpoints import Checkpoints
from relive.run.events import Event
from relive.run.files import writing
from relive.run.folder import RunFolder
from relive.run.interrupts import Interrupts
from relive.run.keepsakes import Keepsakes
from relive.run.learner import Learner
from relive.run.logs import Logs
from relive.run.settings import RunSettings
from relive.run.validation import Validator, Verdict
from relive.schedules import Clock, next_multiple


class Loop:
    def __init__(
        self,
        settings: RunSettings,
        folder: RunFolder,
        learner: Learner,
        actor: Actor,
        validator: Validator | None,
        logs: Logs,
        keepsakes: Keepsakes,
        fixed_settings: State,
    ) -> None:
        """Each checkpoint keeps `fixed_settings`, so that a resume can tell whether it still has the same."""
        self._fixed_settings, self._keepsakes = fixed_settings, keepsakes
        self.settings, self.folder, self.clock = settings, folder, Clock()
        self.learner, self.actor, self.validator, self.logs = learner, actor, validator, logs
        self.model, self._checkpoints = learner.model, Checkpoints(folder.checkpoints)
        self.stopped = ""  # why, once it has
        self.reached: float | None = None  # the stop_at that was confirmed
        self.saved_step = 0
        self._chores_done_at = 0
        self._events: list[Event] = []
        self._told: set[str] = set()
        self._checkpoint_due = math.inf

    def start(self) -> None:
        self.logs.start(None, self.clock)
        self.save()

    def restore(self) -> None:
        state, notices = self._checkpoints.load(self.learner.ring)
        self.model.restore(state["model"])
        self.learner.restore(state["learner"])
        self.clock, self.reached = Clock(**state["clock"]), state["reached"]
        if self.validator and state["validator"]:
            self.validator.restore(state["validator"])
        self.saved_step = self._chores_done_at = self.clock.steps
        failure = self.actor.restore(state["actor"], self.settings.replay_on_resume)
        if failure and self.clock.steps:
            notices.append(f"The open episodes end here as truncated, and the resume is not exact: {failure}.")
        if state["platform"] != self.model.engine.platform():
            notices.append(
                f"The run was saved on {state['platform']} and goes on with {self.model.engine.platform()}, "
                "so rounding may differ from an unbroken run's."
            )
        for notice in notices + self.logs.start(state["logs"], self.clock):
            self.tell(notice)
        for step, path in self.folder.kept_weights().items():
            if step > self.clock.steps:
                with writing(path):
                    path.unlink()
        self._checkpoint_due = perf_counter() + self.settings.checkpoint_every_seconds

    def run(self, interrupts: Interrupts, deadline: float) -> Iterator[Event]:
        """Yields only where all the parts agree, so that the caller may stop at any event and lose nothing."""
        with failures_unwrapped():
            try:
                yield from self._turns(interrupts, deadline)
            except ActorFailure as failure:
                try:
                    if failure.steps:
                        self.learner.store(failure.steps)
                    self.save()
                except ReliveError as trouble:
                    failure.error.add_note(f"Then saving failed too. {trouble}")
                raise  # with no event first, at which a caller might leave and never hear of it

    def _turns(self, interrupts: Interrupts, deadline: float) -> Iterator[Event]:
        clock = self.clock
        self.stopped = self._finish_reason()
        self.reached = self.reached if self.stopped else None
        if self.stopped:
            self.tell(
                f"The run has already finished. To extend it: relive resume {self.folder.quoted} --steps NEW_TOTAL"
            )
        chore_step = self._next_chore_step()
        while not self.stopped:
            if self._events:
                yield from self.drain()
            limit = min(chore_step, self.learner.pace.next_step(clock)) - clock.steps
            steps, episode = self.actor.collect(max(1, limit), clock)
            while self.actor.notices:
                self.tell(self.actor.notices.pop(0))
            self.learner.store(steps)
            self.learner.learn(clock, episode is not None)
            if episode:
                self.log_episode(episode, clock)
            if clock.steps >= chore_step or (episode and self._finish_reason()):
                self._do_chores()
                chore_step = self._next_chore_step()
            if not self.stopped and (interrupts.received or perf_counter() > deadline):
                self.stopped = "interrupted" if interrupts.received else "max_minutes"
            if not self.stopped:
                self._save_if_due()
        yield from self.drain()

    def log_episode(self, episode: Episode, clock: Clock) -> None:
        self._events.append(self.logs.episode(episode, clock))
        self._judge_by_training()

    def keep_up(self) -> None:
        """The logs and checkpoints that are due, for a caller who collects and learns in place of `run`."""
        if self.clock.steps >= self._next_chore_step():
            self._do_chores()
        self._save_if_due()

    def close(self) -> None:
        """Saves the run where it stands."""
        self.stopped = self.stopped or self._finish_reason() or "caller"
        self.save()

    def tell(self, notice: str) -> None:
        if notice and notice not in self._told:
            self._told.add(notice)
            self._events.append(Event("notice", self.clock.steps, message=notice))

    def drain(self) -> Iterator[Event]:
        while self._events:
            yield self._events.pop(0)

    def _next_chore_step(self) -> int:
        settings = self.settings
        periods = [settings.log_every_steps, settings.histogram_every_steps, settings.checkpoint_every_steps]
        periods += [settings.validation_every_steps, settings.video_every_steps]
        steps = [next_multiple(self._chores_done_at, period) for period in periods if period]
        return min(settings.steps or sys.maxsize, *steps)

    def _do_chores(self) -> None:
        clock, settings = self.clock, self.settings
        since, self._chores_done_at = self._chores_done_at, clock.steps

        def is_due(period: int | None) -> bool:
            return bool(period and clock.steps >= next_multiple(since, period))

        if self.validator:
            is_final = bool(self._finish_reason())
            can_start = clock.updates and self.validator.can_afford(clock.steps)
            if is_final or (is_due(settings.validation_every_steps) and can_start):
                self._validate(self.validator, is_final)
        self.stopped = self._finish_reason()
        if self.stopped or is_due(settings.log_every_steps) or is_due(settings.video_every_steps):
            self._events.append(self.logs.progress(clock))
            if self.learner.hindsight:
                self.tell(self.learner.hindsight.complaint())
        if self.stopped or is_due(settings.histogram_every_steps):
            self.logs.histograms(clock.steps)
        if self.stopped:
            self._tell_what_never_happened()

    def _validate(self, validator: Validator, is_final: bool) -> None:
        exploration, longest = self.actor.level(self.clock), self.logs.scores.longest_episode

        def verdicts() -> Iterator[Verdict]:
            try:
                yield from validator.verdicts(self.clock.steps, exploration, longest, is_final)
            except ActorFailure:
                raise
            except Exception as error:  # which leaves the training itself as it was
                raise ActorFailure(error) from error

        with self.model.unnoticed():
            for verdict in verdicts():
                self._take_verdict(validator, verdict)
        while validator.notices:
            self.tell(validator.notices.pop(0))

    def _take_verdict(self, validator: Validator, verdict: Verdict) -> None:
        (step, episodes, weights, exploration), best = verdict, validator.best
        assert best is not None
        self._events.append(self.logs.validation(step, episodes, best.mean_return, best.step))
        if validator.is_solved:
            self.reached = self.settings.stop_at
        if any(episode.capped for episode in episodes):
            self.tell(
                f"A validation episode was cut off at {validator.cap:,} steps. validation_max_steps sets this cap."
            )
        if self.settings.keep_validation_weights:
            self.model.policy_file(weights, exploration, step).save(self.folder.kept / f"step_{step}.safetensors")

    def _judge_by_training(self) -> None:
        scores, stop_at = self.logs.scores, self.settings.stop_at
        if not self.validator and stop_at is not None and scores.is_window_full:
            self.reached = stop_at if scores.summaries["return_mean100"] >= stop_at else None

    def _finish_reason(self) -> str:
        clock, settings = self.clock, self.settings
        if self.reached is not None and settings.stop_at is not None and self.reached >= settings.stop_at:
            return "stop_at"
        if settings.steps and clock.steps >= settings.steps:
            return "steps"
        return "episodes" if settings.episodes and clock.episodes >= settings.episodes else ""

    def _tell_what_never_happened(self) -> None:
        if self.stopped != "stop_at":  # which validation may have reached before any training episode did
            self.tell(self._keepsakes.complaint())
        if not self.clock.updates:
            self.tell(
                "The run ended before its first update, so nothing was learned. Lengthen it, or lower warmup_steps."
            )
        for key in (*self.settings.info_sum, *self.settings.info_last):
            if self.clock.episodes and f"info_{key}" not in self.actor.info_seen:
                self.tell(never_held(key))
        if self.settings.success_rate and self.clock.episodes and SUCCESS not in self.actor.info_seen:
            self.tell("There is no success rate, as the environment's info never held is_success or success.")

    def _save_if_due(self) -> None:
        period = self.settings.checkpoint_every_steps
        is_due = period and self.clock.steps >= next_multiple(self.saved_step, period)
        if is_due or perf_counter() > self._checkpoint_due:
            self.save()

    def save(self) -> None:
        clock, model = self.clock, self.model
        state = {
            "settings": self._fixed_settings,
            "clock": asdict(clock),
            "reached": self.reached,
            "platform": model.engine.platform(),
            "model": model.state(),
            "learner": self.learner.state(),
            "actor": self.actor.state(),
            "validator": self.validator and self.validator.state(),
            "logs": self.logs.state(),
        }
        self._checkpoints.save(state, self.learner.ring)
        self.saved_step = clock.steps
        # The policies come second: on a nearly full disk, they can be made from the checkpoint but not it from them.
        last = model.policy_file(model.weights(), self.actor.level(clock), clock.steps)
        best = self.validator and self.validator.best
        self.saved_policy = model.policy_file(best.weights, best.exploration, best.step) if best else last
        self.saved_policy.save(self.folder.policy)
        last.save(self.folder.last)
        self._keepsakes.save(self.folder)
        self._events.append(Event("checkpoint", clock.steps))
        self._checkpoint_due = perf_counter() + self.settings.checkpoint_every_seconds
