"""Holds each step of a live system until its reward and its next observation have come, in whatever order.

A user's steps leave in the order in which they were taken, so the replay gets what prompt rewards would have given it.
"""

import bisect
import dataclasses
import math
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from relive.actors.stream_policy import Move
from relive.core.errors import ReliveError
from relive.core.schedules import Counters
from relive.core.types import EXPLORED, FIRST, TERMINATED, TRUNCATED, UNREWARDED, Arrays, Episode, Row, State
from relive.policy.acting import PolicyState

SHORTEST_WAIT_STEPS = 1000
_WAIT_PER_USER = 10
_WAIT_PER_DELAY = 2
_LONGEST_WAIT_FOR_USERS = 5000  # users who have left count too, so without it they would extend their own wait
_DELAY_MEMORY_STEPS = 100_000  # so that one very late reward does not slow learning for ever
_REMEMBERED_DROPS = 10_000
_SAMPLED_EVERY, _SAMPLED_USERS = 64, 2000  # some silent users are remembered for longer, to notice very slow ones


class Ticket(NamedTuple):
    """Names a step, for its reward. `sequence` counts the actions given to all users, and jumps after a crash."""

    user: Hashable
    sequence: int


@dataclass(frozen=True)
class TimeoutPolicy:
    """How long a step may wait for its reward and next observation."""

    most_waiting: int
    steps: int | None = None  # None follows the delays and the number of users
    seconds: float | None = None


@dataclass(slots=True, eq=False)
class PendingEpisode:
    """One user's episode."""

    user: Hashable
    policy_state: PolicyState
    first: Arrays | None  # its first observation, until that has left
    steps: "deque[Step]" = field(default_factory=deque)
    stream: int = -1
    total_reward: float = 0.0
    length: int = 0
    latest: Arrays | None = None  # the observation of its last step


@dataclass(slots=True, eq=False)
class Step:
    """An action that has been given, and waits for its reward and next observation."""

    episode: PendingEpisode
    sequence: int
    given_at: float  # by time.monotonic
    action: Any
    flags: int
    extras: Mapping[str, Any]
    reward: float | None = None
    after: Arrays | None = None  # the next observation
    note: State | None = None  # for `on_leave`, as JSON values


@dataclass
class Counts:
    """The running counts of a live system's steps."""

    given: int = 0
    dropped: int = 0
    late: int = 0  # rewards that came after their steps were dropped
    streams: int = 0
    forgotten_below: int = 0  # of the steps before this one, it no longer knows which were dropped
    has_forgotten_users: bool = False
    longest_delays: list[int] = field(default_factory=lambda: [0, 0])  # in the last span of steps, and in this one
    jumps: list[list[int]] = field(
        default_factory=lambda: [[0, 0]]
    )  # from this step on, tickets count from this number


class PendingSteps:
    """The steps that wait.

    `rows` and `finished` hold what is ready, until taken. Complete steps advance the counters.
    """

    def __init__(self, timeouts: TimeoutPolicy) -> None:
        self.timeouts = timeouts
        self.counts = Counts()
        self.rows: list[Row] = []
        self.finished: list[tuple[Episode, Counters]] = []
        self.present: dict[Hashable, PendingEpisode] = {}  # the users in an episode
        self.waiting: OrderedDict[int, Step] = OrderedDict()
        self.unrewarded: OrderedDict[int, Hashable] = OrderedDict()  # dropped steps whose rewards may yet come
        self.silent: OrderedDict[Hashable, int] = OrderedDict()  # users given up on, and their last steps
        self.long_silent: OrderedDict[Hashable, int] = OrderedDict()  # a sample of those before them
        self.free_streams: list[int] = []
        self.on_leave: Callable[[Step], None] | None = None

    @property
    def next_number(self) -> int:
        """The next ticket's number."""
        sequence, number = self.counts.jumps[-1]
        return number + self.counts.given - sequence

    def skip_to(self, number: int) -> None:
        """Tickets before `number` may have been given before a crash. They count as late."""
        if number > self.next_number:
            self.counts.jumps.append([self.counts.given, number])

    def cut_episodes(self, counters: Counters) -> None:
        """Truncates every open episode. After a crash, a user's next observation does not follow its last step."""
        for user in list(self.present):
            self.end(user, None, TRUNCATED, counters)
        self.counts.has_forgotten_users = True

    def expect(self, users: int) -> None:
        """Allows for `users` acting at once, none of whom can answer before all have."""
        self._note_delay(self.counts.given - users)

    def latest_step(self, user: Hashable) -> Step | None:
        """Returns the last step of the user's open episode."""
        return self.present[user].steps[-1] if user in self.present else None

    def unrewarded_step(self, ticket: Ticket) -> Step | None:
        """Returns the ticket's step, if it still waits for its reward."""
        sequence = self._sequence(ticket.sequence)
        step = None if sequence is None else self.waiting.get(sequence)
        return step if step and step.episode.user == ticket.user and step.reward is None else None

    def add(
        self, user: Hashable, row: Arrays, move: Move, state: PolicyState, counters: Counters, note: State | None = None
    ) -> Ticket:
        """Records that the user saw `row` and was given `move`, which left its policy in `state`."""
        if episode := self.present.get(user):
            self._follow(episode, row, 0, counters)
        else:
            self.present[user] = episode = PendingEpisode(user, state, row)
            self._hear_from(user)
        counts = self.counts
        ticket = Ticket(user, self.next_number)
        episode.latest = row
        episode.policy_state = state
        flags = EXPLORED if move.is_explored else 0
        self.waiting[counts.given] = step = Step(
            episode, counts.given, time.monotonic(), move.action, flags, move.extras, note=note
        )
        episode.steps.append(step)
        counts.given += 1
        if counts.given % _DELAY_MEMORY_STEPS == 0:
            counts.longest_delays = [counts.longest_delays[1], 0]
        return ticket

    def end(self, user: Hashable, row: Arrays | None, flags: int, counters: Counters) -> None:
        """Ends a user's episode. A termination needs no `row`; a truncation without one drops the last step."""
        episode = self.present.pop(user, None)
        if episode is None:
            if user not in self.silent and not self.counts.has_forgotten_users:
                raise ReliveError(f"The user {user!r} has no episode to end: it has not acted since its last one.")
            self._hear_from(user)
        elif row is None and flags & TERMINATED and episode.latest is not None:
            self._follow(episode, episode.latest, flags, counters)
        elif row is None:
            episode.steps[-1].flags |= TRUNCATED
            self._release(episode, counters)
        else:
            self._follow(episode, row, flags, counters)

    def reward(self, ticket: Ticket, reward: float, counters: Counters) -> bool:
        """Gives a step its reward. Returns False if the step has been dropped."""
        user = ticket.user
        sequence = self._sequence(ticket.sequence)
        if sequence is None:
            self.counts.late += 1
            return False
        if step := self.unrewarded_step(ticket):
            step.reward = reward
            self._note_delay(sequence)
            self._release(step.episode, counters)
            return True
        if sequence in self.unrewarded and self.unrewarded[sequence] == user:
            del self.unrewarded[sequence]
        elif sequence in self.waiting or sequence in self.unrewarded or not 0 <= sequence < self.counts.forgotten_below:
            raise self._refusal(ticket, sequence)
        self.counts.late += 1
        self._note_delay(sequence)
        return False

    def _sequence(self, number: int) -> int | None:
        """Returns the sequence of the step that a ticket's number names, or None if a crash lost it."""
        jumps = self.counts.jumps
        after = max(1, bisect.bisect_right(jumps, number, key=lambda jump: jump[1]))
        sequence = jumps[after - 1][0] + number - jumps[after - 1][1]
        return None if after < len(jumps) and sequence >= jumps[after][0] else sequence

    def _refusal(self, ticket: Ticket, sequence: int) -> ReliveError:
        step = self.waiting.get(sequence)
        owner = step.episode.user if step else self.unrewarded.get(sequence, ticket.user)
        if owner != ticket.user or not 0 <= sequence < self.counts.given:
            return ReliveError(
                f"{ticket} is unknown: this agent gave that user no such step. Pass a ticket as act returned it. "
                "Nothing was changed."
            )
        return ReliveError(f"{ticket} has already had its reward. Add a step's rewards up first. Nothing was changed.")

    def longest_wait(self) -> int:
        by_delay = _WAIT_PER_DELAY * max(self.counts.longest_delays)
        by_users = min(_WAIT_PER_USER * len(self.present), _LONGEST_WAIT_FOR_USERS)
        return self.timeouts.steps or max(SHORTEST_WAIT_STEPS, by_users, by_delay)

    def expire(self, counters: Counters) -> None:
        """Gives up on steps that have waited too long, oldest first, as their users' later steps wait behind them."""
        timeouts = self.timeouts
        earliest = self.counts.given - 1 - self.longest_wait()
        given_by = time.monotonic() - timeouts.seconds if timeouts.seconds else -math.inf
        while self.waiting:
            step = next(iter(self.waiting.values()))
            if step.sequence >= earliest and step.given_at >= given_by and len(self.waiting) <= timeouts.most_waiting:
                break
            if step.reward is not None and step.episode.latest is not None:  # its user has left, so no reward follows
                step.after, step.flags = step.episode.latest, step.flags | TERMINATED
            self._leave(step, counters)
            self._release(step.episode, counters)

    def _follow(self, episode: PendingEpisode, row: Arrays, flags: int, counters: Counters) -> None:
        step = episode.steps[-1]
        step.after, step.flags = row, step.flags | flags
        self._note_delay(step.sequence)
        self._release(episode, counters)

    def _hear_from(self, user: Hashable) -> None:
        for silent in (self.silent, self.long_silent):
            if user in silent:  # it was only slow
                self._note_delay(silent.pop(user))

    def _note_delay(self, sequence: int) -> None:
        delays = self.counts.longest_delays
        delays[1] = max(delays[1], self.counts.given - 1 - sequence)

    def _release(self, episode: PendingEpisode, counters: Counters) -> None:
        steps = episode.steps
        while steps and steps[0].reward is not None and (steps[0].after is not None or steps[0].flags & TRUNCATED):
            self._leave(steps[0], counters)

    def _leave(self, step: Step, counters: Counters) -> None:
        """Takes an episode's first waiting step out, whether it is complete or not."""
        episode = step.episode
        is_rewarded = step.reward is not None
        episode.steps.popleft()
        del self.waiting[step.sequence]
        if self.on_leave:
            self.on_leave(step)
        episode.total_reward += step.reward or 0.0
        episode.length += 1
        if step.after is not None:
            self._open_stream(episode)
            flags = step.flags if is_rewarded else step.flags | UNREWARDED
            self.rows.append(Row(episode.stream, flags, step.action, step.reward or 0.0, step.after, step.extras))
        if is_rewarded and step.after is not None:
            counters.steps += 1
        else:
            self.counts.dropped += 1
        if not is_rewarded:
            self.unrewarded[step.sequence] = episode.user
            if len(self.unrewarded) > _REMEMBERED_DROPS:
                self.counts.forgotten_below = self.unrewarded.popitem(last=False)[0] + 1
        if step.after is None or step.flags & (TERMINATED | TRUNCATED):
            self._close(episode, step.sequence, counters)

    def _open_stream(self, episode: PendingEpisode) -> None:
        if episode.first is not None:
            episode.stream = self.free_streams.pop() if self.free_streams else self.counts.streams
            self.counts.streams = max(self.counts.streams, episode.stream + 1)
            self.rows.append(Row(episode.stream, FIRST, 0, 0.0, episode.first))
            episode.first = None

    def _close(self, episode: PendingEpisode, sequence: int, counters: Counters) -> None:
        if self.present.get(episode.user) is episode:
            del self.present[episode.user]
            self.silent[episode.user] = sequence
            if len(self.silent) > _REMEMBERED_DROPS:
                self._forget_a_user()
        if episode.first is None:
            self.free_streams.append(episode.stream)
        counters.episodes += 1
        self.finished.append((Episode(episode.total_reward, episode.length), dataclasses.replace(counters)))

    def _forget_a_user(self) -> None:
        user, sequence = self.silent.popitem(last=False)
        self.counts.has_forgotten_users = True
        if sequence % _SAMPLED_EVERY == 0:
            self.long_silent[user] = sequence
            if len(self.long_silent) > _SAMPLED_USERS:
                self.long_silent.popitem(last=False)
