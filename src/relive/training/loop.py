"""The training loop: collect, store, learn, and yield events. The wall clock never changes what is learned."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict
from time import perf_counter

from relive.actors.base import Actor, ActorFailure, failures_unwrapped
from relive.actors.episode_record import actions_to_repeat
from relive.core import locked_files
from relive.core.errors import Placeholder, ReliveError, as_command, as_setting
from relive.core.files import reporting_save_errors, write_atomically
from relive.core.log_estimate import save_estimate
from relive.core.run_dir import RunFolder
from relive.core.schedules import Counters, next_multiple
from relive.core.types import Episode, State
from relive.envs.episode_stats import SUCCESS
from relive.exploration.base import ExplorationLevel
from relive.training.adaptation import Adaptation
from relive.training.discount_trials import DiscountTrials
from relive.training.events import Event
from relive.training.learner import Learner
from relive.training.limits.multipliers import Multipliers
from relive.training.logging.logger import Logger
from relive.training.settings import RunSettings
from relive.training.signals import Interrupts
from relive.training.storage.artifacts import ArtifactWriter
from relive.training.storage.checkpoints import Checkpoints
from relive.training.storage.score_file import save_score
from relive.training.validation.rollouts import Cancelled
from relive.training.validation.selection import Candidate, Score, ValidationResult
from relive.training.validation.validator import Validator

# For scoring after a signal or a time limit: a share of the run's time, and the least and most seconds.
SCORING_SHARE = 0.25
SCORING_SECONDS = (3, 30)
LONG_WAIT_STEPS = 20_000
UNSAVED_SECONDS_BEFORE_SCORING = 5


class Loop:
    """Runs an actor and a learner in turn, with validation, logs and checkpoints at their steps."""

    def __init__(
        self,
        settings: RunSettings,
        folder: RunFolder,
        learner: Learner,
        actor: Actor,
        validator: Validator | None,
        logger: Logger,
        artifacts: ArtifactWriter,
        fixed_settings: State,
        adaptation: Adaptation,
    ) -> None:
        """Each checkpoint keeps `fixed_settings`, so that a resume can tell whether it still has the same."""
        self._fixed_settings = fixed_settings
        self._artifacts = artifacts
        self.settings = settings
        self.folder = folder
        self.counters = learner.hyperparameters.counters
        self.learner = learner
        self.actor = actor
        self.validator = validator
        self.logger = logger
        self.compiled = learner.compiled
        self._adaptation = adaptation
        self.trials = adaptation.trials
        self._rounds = adaptation.rounds
        self._multipliers = adaptation.multipliers
        self.log_trials = adaptation.log_trials
        self._checkpoints = Checkpoints(folder.checkpoints)
        self.stopped = ""  # why, once it has
        self.reached: float | None = None  # the stop_at that was confirmed
        self.saved_step = 0
        self._periodic_tasks_done_at = 0
        self._events: list[Event] = []
        self._notified: set[str] = set()
        self._has_warned_of_cap = False
        self._saved_at = math.inf  # by perf_counter
        self.score: Score | None = None  # of the saved policy, once the run has stopped
        self._unrestored: State | None = None  # a checkpoint whose environments have not been brought back yet

    def start(self) -> None:
        self.logger.start(None, self.counters)
        if self.log_trials:
            self.log_trials.begin()
        if self.validator and self.settings.warm_start is not None:
            self.validator.begin_with(self._exploration())
        self.save()

    def load_state_dict(self) -> None:
        state, notices = self._checkpoints.load(self.learner.buffer)
        self.compiled.load_state_dict(state["model"])
        self.learner.load_state_dict(state["learner"])
        self.counters = self.learner.hyperparameters.counters = Counters(**state["clock"])
        self.reached = state["reached"]
        if self.validator and state["validator"]:
            self.validator.load_state_dict(state["validator"])
        self._adaptation.load_state_dict(state["adaptation"])
        self._follow_rounds()
        self.saved_step = self._periodic_tasks_done_at = self.counters.steps
        self._unrestored = {"actor": state["actor"], "exploration": state["exploration"]}
        if actions_to_repeat(state["actor"]) is None:
            self._restore_actor()
        if state["platform"] != self.compiled.engine.platform():
            notices.append(
                f"The run was saved on {state['platform']} and goes on with {self.compiled.engine.platform()}, "
                "so rounding may differ from an unbroken run's."
            )
        for notice in notices + self.logger.start(state["logs"], self.counters):
            self.notify(notice)
        for step, path in self.folder.kept_weights().items():
            if step > self.counters.steps:
                with reporting_save_errors(path), contextlib.suppress(PermissionError):  # held by another program
                    path.unlink()
        self._saved_at = perf_counter()

    def change_task(self, changes: list[str]) -> None:
        """Forgets the checkpoint's scores, as the environment is no longer the one that they are from."""
        notice = f"The task has changed since the checkpoint: {'; '.join(changes)}."
        earlier = locked_files.latest_content(self.folder.policy)
        copy = self.folder.policy_before(self.counters.steps)
        if earlier.is_file():
            if not copy.exists():
                write_atomically(copy, earlier.read_bytes())
            notice += f" The policy from before is kept as {copy.name}."
        self.notify(f"{notice} Scores from before are not compared with new ones.")
        self.logger.scores.forget_recent()
        self.reached = None
        if self.validator:
            self.validator.selector.forget_scores()

    def _restore_actor(self) -> None:
        assert self._unrestored
        failure = self.actor.load_state_dict(self._unrestored["actor"], self.settings.replay_on_resume)
        self._unrestored = None
        if failure and self.counters.steps:
            self.notify(f"The open episodes end here as truncated, and the resume is not exact: {failure}.")

    def _exploration(self) -> ExplorationLevel:
        saved = self._unrestored and self._unrestored["exploration"]
        return ExplorationLevel(*saved) if saved else self.actor.level(self.counters)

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
                    if isinstance(failure.error, ReliveError) and "saved" not in str(failure.error):
                        failure.error.args = (f"{failure.error} The run is saved at step {self.saved_step:,}.",)
                except ReliveError as trouble:
                    failure.error.add_note(f"Then saving failed too. {trouble}")
                raise  # with no event first, at which a caller might leave and never hear of it

    def _turns(self, interrupts: Interrupts, deadline: float) -> Iterator[Event]:
        counters = self.counters
        self.stopped = self._finish_reason()
        self.reached = self.reached if self.stopped else None
        if self.stopped:
            self.notify(
                "The run has already finished. To extend it: "
                + as_command("resume", self.folder.given_path, steps=Placeholder("NEW_TOTAL"))
            )
            self._validate(is_due=False)  # which plays only if an error cut the closing validation short
        else:
            yield from self._get_going(interrupts)
        periodic_step = self._next_periodic_step()
        while not self.stopped:
            if self._events:
                yield from self.drain()
            limit = min(periodic_step, self.learner.replay_ratio.next_step(counters)) - counters.steps
            steps, episode = self.actor.collect(max(1, limit), counters)
            while self.actor.notices:
                self.notify(self.actor.notices.pop(0))
            self.learner.store(steps, self.actor.reuses_steps)
            self.learner.learn(counters, episode is not None)
            if episode:
                self.log_episode(episode, counters)
            if counters.steps >= periodic_step or (
                episode and (self._finish_reason() or self._is_validation_waiting())
            ):
                self._judge_round()
                if self.validator and self._finish_reason():
                    yield from self._save_before_scoring()
                self._run_periodic_tasks()
                periodic_step = self._next_periodic_step()
            if not self.stopped and (interrupts.received or perf_counter() > deadline):
                self.stopped = "interrupted" if interrupts.received else "max_minutes"
            if not self.stopped:
                self._save_if_due()
        yield from self.drain()

    def _save_before_scoring(self) -> Iterator[Event]:
        """Saves, since the closing validation can be long and a kill meanwhile must not lose the training."""
        if perf_counter() > self._saved_at + UNSAVED_SECONDS_BEFORE_SCORING:
            self.save("Training has ended, and is saved. Choosing and scoring the policy.")
            yield from self.drain()

    def _get_going(self, interrupts: Interrupts) -> Iterator[Event]:
        if self._unrestored:
            if self.settings.replay_on_resume and (count := actions_to_repeat(self._unrestored["actor"])):
                self.notify(
                    f"To bring the open episodes back, {count:,} of their actions will now be repeated. "
                    f"Where actions have real effects, use {as_setting('replay_on_resume', False)}."
                )
                yield from self.drain()
            if interrupts.received:
                self.stopped = "interrupted"
                return
            self._restore_actor()
        self.score = None
        save_score(self.folder.score, self.counters.steps, None)
        self._adaptation.forks.is_cancelled = lambda: bool(interrupts.received)
        if self.validator:
            self.validator.start(lambda: bool(interrupts.received))
            if self._is_validation_waiting():  # it was cut short by what stopped the run
                self._judge_round()
                self._run_periodic_tasks()

    def _is_validation_waiting(self) -> bool:
        is_due = self._is_due(self.trials) or self._is_due(self._multipliers) or self._is_round_due()
        return is_due or bool(self.validator and self.validator.waiting)

    def _is_due(self, task: DiscountTrials | Multipliers | None) -> bool:
        return bool(task and self.counters.updates and self.counters.steps >= task.next_step)

    def _follow_limits(self, validator: Validator, multipliers: Multipliers) -> None:
        step = self.counters.steps
        present = Candidate(step, self.compiled.weights(), self._exploration())
        with contextlib.suppress(Cancelled), _as_actor_failure():
            if self.counters.episodes:
                multipliers.check_reported(self.actor.info_seen, step)
            multipliers.follow(step, lambda count: validator.sample(step, "limits", present, count).episodes)

    def _try_discounts(self, validator: Validator, trials: DiscountTrials) -> None:
        race = functools.partial(validator.race, self.counters.steps)
        with contextlib.suppress(Cancelled), _as_actor_failure():
            if trial := trials.run(self.counters, self.logger.scores.longest_episode, race):
                self.notify(trial.in_words() if trial.chosen != trial.before else "")

    def _is_round_due(self) -> bool:
        return bool(self._rounds and self.counters.steps >= self._rounds.next_step and self.reached is None)

    def _judge_round(self) -> None:
        if not (self._rounds and self.validator and self._is_round_due()):
            return
        step = self.counters.steps
        race = functools.partial(self.validator.race, step) if self.validator.is_free() else None
        with contextlib.suppress(Cancelled), _as_actor_failure():
            self.notify(self._rounds.judge(step, self.learner.policy_weights(), race))
        self._follow_rounds()

    def _follow_rounds(self) -> None:
        if self._rounds and self._rounds.steps != self.settings.steps:
            self.settings = self.settings.replace(steps=self._rounds.steps)

    def log_episode(self, episode: Episode, counters: Counters) -> None:
        self._events.append(self.logger.episode(episode, counters))
        self._check_stop_at_in_training()

    def keep_up(self) -> None:
        """Writes the logs and checkpoints that are due, for a caller who collects and learns in place of `run`."""
        if self.counters.steps >= self._next_periodic_step():
            self._run_periodic_tasks()
        self._save_if_due()

    def close(self) -> None:
        """Saves the run where it stands."""
        self.stopped = self.stopped or self._finish_reason() or "caller"
        self.save()
        if self.validator and self.counters.updates and not self.score:
            self._score_as_it_stands(self.validator)

    def _score_as_it_stands(self, validator: Validator) -> None:
        """Scores a stopped run. This follows the checkpoint, so a resume goes on as if it had not stopped."""
        seconds = min(max(SCORING_SECONDS[0], SCORING_SHARE * self.logger.seconds), SCORING_SECONDS[1])
        deadline = math.inf if self.stopped == "caller" else perf_counter() + seconds
        progress = (self.counters.steps, self._exploration(), self.logger.scores.longest_episode)
        self._adaptation.forks.is_cancelled = is_late = lambda: perf_counter() > deadline
        try:
            kept, score = validator.preview(*progress, is_late)
        except Exception as error:
            cause = error.error if isinstance(error, ActorFailure) else error
            self.notify(f"The run is saved, but its policy could not be scored: {cause!r}")
        else:
            self._save_policies(kept, score)

    def notify(self, notice: str) -> None:
        if notice and notice not in self._notified:
            self._notified.add(notice)
            self._events.append(Event("notice", self.counters.steps, message=notice))

    def drain(self) -> Iterator[Event]:
        while self._events:
            yield self._events.pop(0)

    def _next_periodic_step(self) -> int:
        settings = self.settings
        periods = [settings.log_every_steps, settings.histogram_every_steps, settings.checkpoint_every_steps]
        periods += [settings.validation_every_steps, settings.video_every_steps]
        steps = [next_multiple(self._periodic_tasks_done_at, period) for period in periods if period]
        tasks = (self.trials, self._rounds, self._multipliers, self.log_trials)
        steps += [one.next_step for one in tasks if one and one.next_step > self._periodic_tasks_done_at]
        return min(settings.steps or sys.maxsize, *steps)

    def _run_periodic_tasks(self) -> None:
        counters = self.counters
        settings = self.settings
        since = self._periodic_tasks_done_at
        self._periodic_tasks_done_at = counters.steps

        def is_due(period: int | None) -> bool:
            return bool(period and counters.steps >= next_multiple(since, period))

        if self.log_trials and (counters.steps >= self.log_trials.next_step or self._finish_reason()):
            self.log_trials.judge(counters.steps)
        self._validate(bool(counters.updates) and is_due(settings.validation_every_steps))
        if self.validator and self.validator.is_free() and not self._finish_reason():
            if self._multipliers and self._is_due(self._multipliers):
                self._follow_limits(self.validator, self._multipliers)
            if self.trials and self._is_due(self.trials):
                self._try_discounts(self.validator, self.trials)
        self.stopped = self._finish_reason()
        if self.stopped or is_due(settings.log_every_steps) or is_due(settings.video_every_steps):
            self._events.append(self.logger.progress(counters))
            for warning in self.learner.warnings():
                self.notify(warning)
        if self.stopped or is_due(settings.histogram_every_steps):
            self.logger.histograms(counters.steps)
        if self.stopped:
            self._warn_of_what_never_happened()

    def _validate(self, is_due: bool) -> None:
        if not (validator := self.validator):
            return
        progress = (self.counters.steps, self._exploration(), self.logger.scores.longest_episode)
        if not self._finish_reason():
            self._take_validations(validator, lambda: validator.advance(*progress, is_due))
        if self._finish_reason() and not validator.selector.score:
            self._take_validations(validator, lambda: validator.finish(*progress))
        while validator.notices:
            self.notify(validator.notices.pop(0))
        if validator.waiting and not self.counters.episodes and self.counters.steps >= LONG_WAIT_STEPS:
            self.notify(
                "Validation waits for a training episode to end, or the run, and none has ended yet. "
                "If copies of the environment are independent, "
                f"{as_setting('validation_process', True)} validates meanwhile."
            )

    def _take_validations(self, validator: Validator, results: Callable[[], Iterator[ValidationResult]]) -> None:
        with _as_actor_failure():
            for result in results():
                self._take_validation(validator, result)

    def _take_validation(self, validator: Validator, result: ValidationResult) -> None:
        candidate = result.candidate
        step = result.candidate.step
        self._events.append(self.logger.validation(result))
        if validator.selector.is_solved:
            self.reached = self.settings.stop_at
        if any(episode.capped for episode in result.panel) and not self._has_warned_of_cap:
            self._has_warned_of_cap = True
            self.notify(
                f"A validation episode was cut off at {validator.selector.cap:,} steps, so policies are compared over "
                f"that many{'' if self.settings.stop_at is None else ', and such a score cannot reach stop_at'}. "
                "validation_max_steps sets this cap."
            )
        if self.settings.keep_validation_weights:
            file = self.compiled.policy_file(candidate.weights, candidate.exploration, step)
            file.save(self.folder.weights_dir / f"step_{step}.safetensors")

    def _check_stop_at_in_training(self) -> None:
        scores = self.logger.scores
        stop_at = self.settings.stop_at
        is_validated = self.validator and self.validator.plays_during_training
        if not is_validated and stop_at is not None and scores.is_window_full:
            self.reached = stop_at if scores.summaries["return_mean100"] >= stop_at else None

    def _finish_reason(self) -> str:
        counters = self.counters
        settings = self.settings
        if self.reached is not None and settings.stop_at is not None and self.reached >= settings.stop_at:
            return "stop_at"
        if (settings.steps and counters.steps >= settings.steps) or (self.log_trials and self.log_trials.is_over):
            return "steps"
        return "episodes" if settings.episodes and counters.episodes >= settings.episodes else ""

    def _warn_of_what_never_happened(self) -> None:
        if self.stopped != "stop_at":  # which validation may have reached before any training episode did
            self.notify(self._artifacts.warning())
        if not self.counters.updates:
            agent = self.compiled.agent.settings
            wait = "rollout_steps" if agent.learns_in_epochs else "batch_size" if agent.is_on_policy else "warmup_steps"
            self.notify(f"The run ended before its first update, so nothing was learned. Lengthen it, or lower {wait}.")
        if self.counters.episodes:
            for warning in self.settings.info_keys().unseen(self.actor.info_seen):
                self.notify(warning)
        if self.settings.success_rate and self.counters.episodes and SUCCESS not in self.actor.info_seen:
            self.notify("There is no success rate, as the environment's info never held is_success or success.")

    def _save_if_due(self) -> None:
        period = self.settings.checkpoint_every_steps
        is_due = period and self.counters.steps >= next_multiple(self.saved_step, period)
        if is_due or perf_counter() > self._saved_at + self.settings.checkpoint_every_seconds:
            self.save()

    def save(self, message: str = "") -> None:
        counters = self.counters
        compiled = self.compiled
        state = {
            "settings": self._fixed_settings,
            "clock": asdict(counters),
            "reached": self.reached,
            "platform": compiled.engine.platform(),
            "model": compiled.state_dict(),
            "learner": self.learner.state_dict(),
            "actor": self._unrestored["actor"] if self._unrestored else self.actor.state_dict(),
            "exploration": [float(level) for level in self._exploration()],
            "validator": self.validator and self.validator.state_dict(),
            "adaptation": self._adaptation.state_dict(),
            "logs": self.logger.state_dict(),
        }
        self._checkpoints.save(state, self.learner.buffer)
        self.saved_step = counters.steps
        # The policies come second: on a nearly full disk, they can be made from the checkpoint but not it from them.
        selector = self.validator.selector if self.validator else None
        self._save_policies(
            selector.kept if selector else None, selector.score if selector and self._finish_reason() else None
        )
        self._artifacts.save(self.folder)
        self._events.append(Event("checkpoint", counters.steps, message=message))
        self._saved_at = perf_counter()

    def _save_policies(self, kept: Candidate | None, score: Score | None) -> None:
        compiled = self.compiled
        folder = self.folder
        step = self.counters.steps
        last = compiled.policy_file(compiled.weights(), self._exploration(), step)
        if self.log_trials and (stage := self.log_trials.kept()):
            kept = Candidate(stage[0].step, stage[1], self._exploration())
        kept = kept or Candidate(step, self.learner.policy_weights(), self._exploration())
        self.saved_policy = compiled.policy_file(kept.weights, kept.exploration, kept.step)
        self.score = score
        save_score(folder.score, step, None)  # so that it never stands beside another policy
        self.saved_policy.save(folder.policy)
        last.save(folder.last)
        self.choices = self._adaptation.choices(kept.step)
        self.choices.save(folder.choices)
        save_score(folder.score, step, score)
        if self.log_trials and (estimate := self.log_trials.estimate()):
            save_estimate(folder.estimate, estimate)


@contextlib.contextmanager
def _as_actor_failure() -> Iterator[None]:
    """Marks an error in validation as one that left the training as it was, so that the run is saved."""
    try:
        yield
    except (ActorFailure, Cancelled):
        raise
    except Exception as error:
        raise ActorFailure(error) from error
