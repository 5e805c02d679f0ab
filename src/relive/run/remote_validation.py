"""Validation in a process of its own. Each result is taken when the next is due, so timing changes nothing."""

import contextlib
import dataclasses
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass

from relive.actors.protocol import ActorFailure
from relive.actors.remote.link import Failure, Link, Lost, close_all
from relive.chances import Exploration
from relive.envs.lanes import open_lanes
from relive.envs.making import EnvSource
from relive.errors import ReliveError
from relive.experience import Arrays, Episode, State
from relive.run.policy import Policy, policy_from_graph
from relive.run.policy_file import PolicyFile
from relive.run.settings import RunSettings
from relive.run.validation import Subject, Validator, Verdict


@dataclass(frozen=True)
class _Job:
    step: int
    exploration: Exploration
    longest_episode: int
    is_final: bool
    weights: Arrays


class _SavedSubject:
    def __init__(self, file: PolicyFile) -> None:
        self._file = file

    def live_policy(self) -> Policy:
        return policy_from_graph(self._file)

    def weights(self) -> Arrays:
        return {name: array.copy() for name, array in self._file.weights.items()}

    def load(self, weights: Arrays) -> None:
        for name, array in self._file.weights.items():
            array[...] = weights[name]

    @contextlib.contextmanager
    def borrowing(self, weights: Arrays) -> Iterator[None]:
        own = self.weights()
        self.load(weights)
        yield
        self.load(own)


class ValidationWorker:
    notice = ""

    def __init__(self, settings: RunSettings, source: EnvSource, file: PolicyFile) -> None:
        source.arrive()
        self._lanes, self._subject = open_lanes(source), _SavedSubject(file)
        self._validator = Validator(settings, self._lanes, self._subject)

    def work(self, message: tuple[_Job, State]) -> Generator[None, None, tuple[list[Episode], State, bool, int]]:
        (job, state), validator = message, self._validator
        self._subject.load(job.weights)
        validator.restore(state)
        yield
        episodes = validator.validate(job.step, job.exploration, job.longest_episode, job.is_final)
        return episodes, validator.state(), validator.is_solved, validator.cap

    def close(self) -> None:
        self._lanes.close()


class RemoteValidator(Validator):
    """It holds the results, and leaves the playing to a Validator in the other process."""

    def __init__(self, settings: RunSettings, subject: Subject, start: Callable[[], Link]) -> None:
        self.settings, self._model, self._start = settings, subject, start
        self.best, self.is_solved, self.spent_steps, self.cap = None, False, 0, 0
        self._link, self._restarts, self.notices = start(), 0, []
        self._pending: _Job | None = None

    def verdicts(self, step: int, exploration: Exploration, longest_episode: int, is_final: bool) -> Iterator[Verdict]:
        if self._pending:
            yield self._take()
        if not self.is_solved and (is_final or super().can_afford(step)):
            self._submit(_Job(step, exploration, longest_episode, is_final, self._model.weights()))
            if is_final:
                yield self._take()

    def can_afford(self, step: int) -> bool:
        return bool(self._pending) or super().can_afford(step)

    def _submit(self, job: _Job) -> None:
        self._pending = job
        self._link.submit((job, super().state()))

    def _take(self) -> Verdict:
        job, reply = self._pending, None
        assert job
        while reply is None or isinstance(reply, str):
            try:
                reply = self._link.poll(0.1)
            except Lost as lost:
                close_all([self._link], grace_seconds=0)
                if self._restarts >= self.settings.actor_restarts:
                    message = f"The validation process {lost}, more often than actor_restarts allows. The run is saved."
                    raise ActorFailure(ReliveError(message)) from None
                self._link, self._restarts = self._start(), self._restarts + 1
                self.notices.append(f"The validation process {lost}, so a new one repeats its work.")
                self._submit(job)
        if isinstance(reply, Failure):
            raise ActorFailure(reply.exception("the validation process"))
        episodes, state, self.is_solved, self.cap = reply
        super().restore(state)
        self._pending = None
        return Verdict(job.step, episodes, job.weights, job.exploration)

    def close(self) -> None:
        close_all([self._link])

    def state(self) -> State:
        job = self._pending
        return super().state() | {"pending": job and vars(job) | {"exploration": list(job.exploration)}}

    def restore(self, state: State) -> None:
        super().restore(state)
        if saved := state.get("pending"):
            self._submit(dataclasses.replace(_Job(**saved), exploration=Exploration(*saved["exploration"])))
