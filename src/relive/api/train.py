"""`train`, `resume` and `Training`: the ways to run a training from Python."""

import contextlib
import gc
import inspect
import itertools
import math
import os
import sys
import weakref
from collections.abc import Callable, Generator, Iterator, MutableMapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

from relive.api.progress import ProgressDisplay, print_status
from relive.builder.config import Config
from relive.builder.environments import Environments
from relive.builder.open_run import Request, open_run
from relive.builder.warm_start import with_source_agent
from relive.core import import_paths
from relive.core.errors import ReliveError, as_command
from relive.core.garbage import gc_paused
from relive.core.log_estimate import LogEstimate
from relive.core.run_dir import RunFolder
from relive.core.seeds import derive_seed
from relive.core.types import State
from relive.core.verdicts import Comparison, LimitCheck
from relive.envs.global_generators import PrivateGenerators, seed_globals
from relive.evaluation.monitor import RenderMonitor
from relive.policy.policy import Policy, policy_from_graph
from relive.reporting import load_runs
from relive.reporting.contents import Card, baseline_card, estimate_cards, limit_card, score_card
from relive.reporting.formatting import counted, duration, number
from relive.reporting.notebook import run_summary
from relive.reporting.verdicts import comparison_words, limit_words
from relive.reporting.write import write_run_report
from relive.training.events import Event
from relive.training.signals import Interrupts

if TYPE_CHECKING:
    from relive.builder.build import RunComponents
    from relive.training.loop import Loop
    from relive.training.validation.selection import Score

PathLike = str | os.PathLike[str]

_UNFINISHED = ("max_minutes", "interrupted", "caller")
_STOP_REMARKS = {"stop_at": "reached stop_at"} | dict.fromkeys(_UNFINISHED, "stopped early, and can be resumed")


@dataclass(frozen=True)
class Result:
    """The outcome of a training. Counts and `seconds` cover the whole run, including any earlier starts.

    It can be passed wherever a run's folder is taken. A notebook shows its score and learning curve.
    """

    run: Path
    steps: int
    episodes: int
    updates: int
    seconds: float
    executor: str  # what ran the updates: "native", "onnx", "cuda_graph" or "eager"
    stopped: str  # "steps", "episodes" or "stop_at"; or, if unfinished, "max_minutes", "interrupted" or "caller"
    validation_return: float | None  # the saved policy's mean, on episodes that took no part in choosing it
    validation_error: float | None  # that mean's standard error
    baselines: tuple[Comparison, ...]  # the saved policy's gain over each, on the same episodes
    limits: tuple[LimitCheck, ...]  # its mean of each figure that has a limit, likewise
    estimate: LogEstimate | None = field(hash=False)  # the saved policy's, from a log's held-out episodes
    choices: dict[str, Any] = field(hash=False)  # the settings that the run chose for itself, such as gamma
    _make_policy: Callable[[], Policy] = field(repr=False, compare=False)
    _folder: RunFolder = field(repr=False, compare=False)
    _score: "Score | None" = field(repr=False, compare=False)

    @cached_property
    def policy(self) -> Policy:
        """The policy that validation kept, or the last where nothing was validated."""
        return self._make_policy()

    def __fspath__(self) -> str:
        """Returns the run's folder, in full if the working folder has changed since the training."""
        return os.fspath(self.run if self.run.absolute() == self._folder.path else self._folder.path)

    def _repr_html_(self) -> str:
        cards = [
            Card("Steps", f"{self.steps:,}", _STOP_REMARKS.get(self.stopped, "")),
            Card("Episodes", f"{self.episodes:,}", counted(self.updates, "update")),
            Card("Time", duration(self.seconds)),
        ]
        if score := self._score:
            shown = load_runs.Score(
                mean=score.mean,
                standard_error=score.standard_error or math.nan,
                episodes=score.episodes,
                policy_step=score.policy_step,
                cut_at=score.cut_at,
            )
            cards[:0] = [score_card(shown), *map(baseline_card, score.baselines), *map(limit_card, score.limits)]
        cards[:0] = estimate_cards(self.estimate) if self.estimate else []
        return run_summary(self._folder, self.steps, cards).html()


class Training:
    """A run under the caller's control: iterate over it for its events. `break` saves, and a new loop resumes.

    It takes the arguments of `train`. `result` is set when a loop over it ends.
    """

    def __init__(
        self,
        env: Any = None,
        agent: Any = None,
        *,
        config: PathLike | None = None,
        out: PathLike | None = None,
        resume: bool = False,
        **settings: Any,
    ) -> None:
        given = {name: value for name, value in (("env", env), ("agent", agent)) if value is not None} | settings
        self._request = Request.of(config, out, resume, given)
        self._result: Result | None = None
        self._live_policy: Policy | None = None
        self._closing: contextlib.ExitStack | None = None
        self._generators = PrivateGenerators()
        self._open(resume)

    @property
    def run(self) -> Path:
        """The run's folder."""
        return self._loop.folder.given_path

    @property
    def result(self) -> Result:
        """The Result of the latest loop over this training."""
        if self._result is None:
            raise ReliveError("The training has no result yet. Loop over it first: `for event in training: ...`.")
        return self._result

    @property
    def policy(self) -> Policy:
        """The policy as it is now. It follows the weights as they are trained."""
        if self._live_policy is None:
            self._live_policy = self._loop.compiled.live_policy()
        return self._live_policy

    @property
    def hyperparameters(self) -> MutableMapping[str, float]:
        """The settings that may change between events, such as `learning_rate`. A resume keeps what is set here."""
        return self._loop.learner.hyperparameters

    def __iter__(self) -> Generator[Event, None, None]:
        events = self._run()
        # A loop that is still suspended when the program ends is saved then, before Python takes its modules apart.
        weakref.finalize(self, _close_if_alive, weakref.ref(events))
        return events

    def _run(self) -> Generator[Event, None, None]:
        pending: list[Event] = []
        if self._closing is None:
            pending += self._loop.drain()  # left over from a `break`
            self._open(resume=True)
        closing = self._closing
        self._closing = None
        assert closing is not None
        loop = self._loop
        self._interrupts = Interrupts()
        deadline = self._opened + 60 * (loop.settings.max_minutes or math.inf)
        with closing, self._interrupts:
            start = Event("start", loop.counters.steps, message=self._start_text)
            for event in itertools.chain([start], pending, self._events(deadline)):
                try:
                    if self._monitor:
                        self._monitor.on_event(event, loop.folder)
                    yield event
                except BaseException:  # the caller left the loop, which happens only between steps
                    self._finish()
                    raise
            self._finish()
        yield from loop.drain()
        yield Event("end", loop.counters.steps, message=self._end_message())
        self._interrupts.pass_on()

    def _events(self, deadline: float) -> Iterator[Event]:
        """Yields the loop's events. After an environment's error the run is saved; after most others it cannot be."""
        loop = self._loop
        try:
            events = loop.run(self._interrupts, deadline)
            while True:
                with self._generators:  # not while the caller has an event, since its code may draw from them too
                    event = next(events, None)
                if event is None:
                    return
                yield event
        except ReliveError:
            raise  # it names its own remedy
        except (Exception, KeyboardInterrupt) as error:
            error.add_note(f"The run was last saved at step {loop.saved_step:,}. {_resume_hint(loop.folder)}")
            raise

    def _open(self, resume: bool) -> None:
        self._opened = perf_counter()
        self._live_policy = None
        with contextlib.ExitStack() as closing, self._generators:
            opened = open_run(self._request, resume, closing, self._build)
            self._loop: Loop = opened.loop
            self._start_text = self._start_message(opened.config, opened.is_new, resume)
            self._closing = closing.pop_all()
            weakref.finalize(self, self._closing.close)  # if it is never looped over

    def _build(self, config: Config, closing: contextlib.ExitStack, saved: State | None) -> "RunComponents":
        seed_globals(derive_seed(config.run.seed, "global generators"))
        if config.run.warm_start is not None:
            config = with_source_agent(config)
        environments = Environments(config, closing, saved)

        with gc_paused():
            is_first = "relive.builder.build" not in sys.modules
            from relive.builder.build import assemble  # loads torch, so mistakes above are reported at once

            if is_first and not gc.get_freeze_count():  # each collection would walk through all that was imported
                gc.freeze()
                closing.callback(gc.unfreeze)
            parts = assemble(environments, is_new=saved is None)
        run = parts.config.run
        self._monitor = (
            RenderMonitor(run, parts.learner.compiled, closing) if run.watch or run.video_every_steps else None
        )
        return parts

    def _finish(self) -> None:
        loop = self._loop
        loop.close()
        compiled = loop.compiled
        counters = loop.counters
        score = loop.score
        file = loop.saved_policy
        make_policy = partial(policy_from_graph if file.graph else compiled.policy_with, file)
        self._result = Result(
            run=self.run,
            steps=counters.steps,
            episodes=counters.episodes,
            updates=counters.updates,
            seconds=loop.logger.seconds,
            executor=compiled.engine.executor,
            stopped=loop.stopped,
            validation_return=score.mean if score else None,
            validation_error=score.standard_error if score else None,
            baselines=score.baselines if score else (),
            limits=score.limits if score else (),
            estimate=loop.log_trials.estimate() if loop.log_trials else None,
            choices=dict(loop.choices.settings),
            _make_policy=make_policy,
            _folder=loop.folder,
            _score=score,
        )
        if loop.settings.report:
            for warning in write_run_report(loop.folder):
                loop.notify(warning)

    def _start_message(self, config: Config, is_new: bool, was_resume_asked: bool) -> str:
        loop = self._loop
        run = config.run
        if not is_new:
            return f"Resuming {self.run} from step {loop.counters.steps:,}."
        name = import_paths.name_of("" if run.env is None else run.env)
        name = getattr(run.env, "__name__", type(run.env).__name__) if name == import_paths.UNNAMED else name
        counts = ((run.steps, "updates" if config.is_offline else "steps"), (run.episodes, "episodes"))
        limits = [f"{limit:,} {unit}" for limit, unit in counts if limit]
        longer = ", and longer while it improves" if run.extend_to_steps else ""
        goal = "" if run.stop_at is None else f", or until its mean return is {number(run.stop_at)}"
        start = "There is nothing to resume, so starting a new run. " if was_resume_asked else ""
        what = f"{config.agent_title} on {'logged data' if config.is_offline else import_paths.split(name)[1]}"
        device = "" if loop.compiled.engine.device.type == "cpu" else f" It uses {loop.compiled.engine.device}."
        return f"{start}Training {what} for {' or '.join(limits)}{longer}{goal}.{device} The run is {self.run}."

    def _end_message(self) -> str:
        result = self.result
        settings = self._loop.settings
        folder = self._loop.folder
        where = f"step {result.steps:,}, after {result.seconds:,.1f} s"
        if result.stopped in _UNFINISHED:
            doubt = " Its policy may break the limits." if settings.limits and not result.limits else ""
            words = f"Stopped and saved at {where}.{_describe_score(self._loop.score)}{doubt} {_resume_hint(folder)}"
            return "\n".join([words, *verdict_lines(result)])
        words = f"Finished at {where}."
        if result.stopped == "stop_at":
            words = f"Reached a mean return of {number(settings.stop_at or 0)} at {where}."
        elif settings.stop_at is not None:
            words += f" The mean return was not confirmed to reach {number(settings.stop_at)}."
        chosen = self._loop.choices.summary()
        words += _describe_score(self._loop.score) + (f" The run chose {chosen}." if chosen else "")
        return "\n".join([words, *verdict_lines(result)])


def verdict_lines(result: Result) -> list[str]:
    """Returns whether the saved policy keeps each limit, and then whether it beats each baseline."""
    if result.estimate:
        return repr(result.estimate).splitlines()
    return [*map(limit_words, result.limits), *map(comparison_words, result.baselines)]


def _describe_score(score: "Score | None") -> str:
    if score is None:
        return ""
    words = f" The saved policy, from step {score.policy_step:,}, scored {number(score.mean)}"
    if score.standard_error:
        words += f" (standard error {number(score.standard_error)})"
    words += f" on {counted(score.episodes, 'fresh episode')}" if score.episodes else " in validation"
    return words + (f", cut off at {score.cut_at:,} steps." if score.cut_at else ".")


def _close_if_alive(reference: Callable[[], Generator[Event, None, None] | None]) -> None:
    if (events := reference()) and inspect.getgeneratorstate(events) == inspect.GEN_SUSPENDED:
        events.close()


def _resume_hint(folder: RunFolder) -> str:
    return f"To go on: {as_command('resume', folder.given_path)}"


def follow(training: Training, progress: bool, on_event: Callable[[Event], object] | None = None) -> Iterator[Event]:
    """Yields the training's events, and shows its progress meanwhile."""
    loop = training._loop
    with (
        ProgressDisplay(lambda: loop.settings, lambda: loop.counters.steps, progress) as display,
        contextlib.closing(iter(training)) as run,
    ):
        for event in run:
            display.show(event)
            if on_event:
                on_event(event)
            yield event


def train(
    env: Any = None,
    agent: Any = None,
    *,
    config: PathLike | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    on_event: Callable[[Event], object] | None = None,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Trains an agent and saves the run.

    env: a Gymnasium id, "module:Id", "file.py:Name", a function or class that makes an environment, an environment or
        a vector environment.
    agent: a name, or settings such as `relive.DQN(gamma=0.9)`.
    config: a TOML file of settings, which the other arguments override.
    out: the run's folder; by default the next runs/run_N. With `resume`, a run already there is resumed.
    on_event: called with each Event.
    settings: any that `relive settings` lists, such as steps=30_000 or seed=1.

    Ctrl-C saves the run, and then raises KeyboardInterrupt as usual.
    """
    if on_event is not None and not callable(on_event):
        raise ReliveError(f"on_event must be a function that takes an event, not {on_event!r}.")
    training = Training(env, agent, config=config, out=out, resume=resume, **settings)
    for event in follow(training, progress, on_event):
        if event.kind == "end" and (progress or training.result.stopped == "interrupted"):
            print_status(event.message)
    return training.result


def resume(
    run: PathLike,
    *,
    on_event: Callable[[Event], object] | None = None,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Resumes a run, given as a folder or a Result, from its last checkpoint.

    `steps` is a new total, which extends a finished run.
    Code that has no name to be rebuilt from, such as a lambda or an instance, is passed again: `env=...`.
    This imports the environment and network files that the run's config.toml names.
    """
    return train(out=RunFolder.existing(run).given_path, resume=True, on_event=on_event, progress=progress, **settings)
