"""What a live system's late, shuffled and lost rewards leave in the replay."""

import itertools
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.actors.external.pending_steps import PendingSteps, Ticket, TimeoutPolicy
from relive.actors.stream_policy import Move
from relive.core.errors import ReliveError
from relive.core.observation_spec import ObservationSpec
from relive.core.schedules import Counters
from relive.core.types import TERMINATED, TRUNCATED, Field, Steps
from relive.policy.acting import PolicyState
from relive.replay.buffer import ReplayBuffer
from relive.replay.kernels import NO_ROW
from relive.replay.n_step import NStepReader, NStepSpec
from relive.replay.prioritized import PrioritizedSelector
from relive.replay.rng import new_generator
from relive.replay.sampler import Sampler

FIELDS, ACTION = (Field("x", (), (), "int64"),), Field("action", (), (), "int64", (10**6,), (0,))
GAMMA = 0.5


class System:
    """Each observation is a number of its own, and its action is the same number."""

    def __init__(self, most_waiting=10**6, **patience):
        self.pending, self.counters = PendingSteps(TimeoutPolicy(most_waiting, **patience)), Counters()
        self.buffer, self._numbers = ReplayBuffer(FIELDS, ACTION, 5000), itertools.count()
        self.priorities = PrioritizedSelector(self.buffer, alpha=1, floor=1e-6)

    def act(self, user=0):
        number = next(self._numbers)
        ticket = self.pending.add(
            user, {"x": np.array([number])}, Move(number, False, {}), PolicyState(), self.counters
        )
        self.pending.expire(self.counters)
        return number, ticket

    def end(self, user=0, flags=TERMINATED):
        self.pending.end(user, {"x": np.array([number := next(self._numbers)])}, flags, self.counters)
        return number

    def reward(self, ticket, reward):
        return self.pending.reward(ticket, reward, self.counters)

    def give_up(self):
        self.pending.timeouts = TimeoutPolicy(0)
        self.pending.expire(self.counters)

    def store(self):
        rows, self.pending.rows = self.pending.rows, []
        self.buffer.allow_streams(self.pending.counts.streams)
        self.buffer.add(steps := Steps.joined(rows, FIELDS, ACTION))
        self.priorities.on_add(steps)

    def sampled(self, n_step=3, history=1, by_priority=False):
        """Every transition, by its action."""
        self.store()
        if not self.buffer.transitions:
            return {}
        obs_spec, priorities = ObservationSpec(FIELDS, history=history), self.priorities if by_priority else None
        size = 30 * self.buffer.transitions
        batch = Sampler(
            NStepReader(self.buffer, size, NStepSpec(GAMMA, n_step), obs_spec), new_generator(0), priorities
        ).sample()
        parts = (batch.observation["x"], batch.reward, batch.discount, batch.next_observation["x"])
        return dict(zip(batch.action.tolist(), zip(*(part.tolist() for part in parts), strict=True), strict=True))


def expected_windows(steps, n_step=3):
    """By hand, from each observation's (reward or None, next observation or None, terminated)."""
    windows = {}
    for start in steps:
        total, weight, place, taken = 0.0, 1.0, start, 0
        while taken < n_step and weight and place in steps and None not in steps[place][:2]:
            reward, place, terminated = steps[place]
            total, weight, taken = total + weight * reward, 0.0 if terminated else weight * GAMMA, taken + 1
        if taken:
            windows[start] = (start, total, weight, place)
    return windows


MOVES = st.tuples(
    st.integers(0, 3), st.sampled_from([0, 0, 0, 0, TERMINATED, TRUNCATED]), st.integers(-1, 2), st.integers(0, 50),
    st.integers(0, 9),
)  # fmt: skip


def play(moves, is_late, is_lossy):
    system, steps, latest, post = System(), {}, {}, []
    for now, (user, end, reward, delay, luck) in enumerate(moves):
        number, ticket = system.act(user)
        if user in latest:
            steps[latest[user]][1] = number
        is_lost = is_lossy and luck == 0
        steps[number], latest[user] = [None if is_lost else reward, None, end == TERMINATED], number
        post += [] if is_lost else [(now + delay * is_late, luck, ticket, reward)]
        if end:
            steps[latest.pop(user)][1] = system.end(user, end)
        for letter in sorted(one for one in post if one[0] <= now):
            post.remove(letter)
            assert system.reward(*letter[2:])
        system.store()
    for letter in sorted(post):
        system.reward(*letter[2:])
    system.give_up()
    for number in latest.values():  # whose users went silent
        if steps[number][0] is not None:
            steps[number][1:] = number, True
    return system, steps


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(MOVES, min_size=1, max_size=120), st.booleans())
def test_rewards_delayed_by_up_to_50_steps_and_shuffled_store_what_prompt_ones_do(moves, is_lossy):
    (late, steps), (prompt, _) = play(moves, True, is_lossy), play(moves, False, is_lossy)
    assert late.sampled() == prompt.sampled() == expected_windows(steps) == late.sampled(by_priority=True)
    assert late.sampled(history=3) == prompt.sampled(history=3)
    complete = sum(None not in step[:2] for step in steps.values())
    assert late.counters.steps == late.buffer.transitions == complete == len(moves) - late.pending.counts.dropped
    assert not late.pending.waiting
    assert not late.pending.present


def five_steps_without_the_reward_of_step_3():
    system = System()
    for number, reward in enumerate([1, -1, 0, None, 8]):
        ticket = system.act()[1]
        if reward is not None:
            system.reward(ticket, reward)
        assert ticket == Ticket(0, number)
    system.end(flags=TRUNCATED)
    assert system.counters.steps == 3  # step 4 waits behind it
    system.give_up()
    return system


def test_the_step_before_a_lost_reward_bootstraps_from_that_steps_observation():
    # Rewards of -1 and 0 are rewards, too.
    wanted = {0: (0, 0.5, 0.125, 3), 1: (1, -1, 0.25, 3), 2: (2, 0, 0.5, 3), 4: (4, 8, 0.5, 5)}
    assert five_steps_without_the_reward_of_step_3().sampled() == wanted


def test_history_reaches_across_a_lost_reward_as_it_did_in_acting():
    assert five_steps_without_the_reward_of_step_3().sampled(history=3)[4] == ([2, 3, 4], 8, 0.5, [3, 4, 5])


def test_a_restored_replay_keeps_the_gap():
    system = five_steps_without_the_reward_of_step_3()
    system.store()
    buffer = ReplayBuffer(FIELDS, ACTION, 5000)
    buffer.write(0, system.buffer.read(0, 6))
    buffer.load_state_dict(system.buffer.state_dict())
    assert buffer.next_ids[:6].tolist() == [1, 2, 3, NO_ROW, 5, NO_ROW]
    assert buffer.transitions == 4


@pytest.mark.parametrize(("patience", "waiting"), [(dict(steps=7), 8), (dict(most_waiting=5), 5), ({}, 1001)])
def test_waiting_steps_are_bounded_and_the_dropped_are_counted(patience, waiting):
    system = System(**patience)
    tickets = [system.act()[1] for _ in range(1500)]
    assert (len(system.pending.waiting), system.pending.counts.dropped) == (waiting, 1500 - waiting)
    assert system.reward(tickets[-waiting], 1)
    assert not system.reward(tickets[-waiting - 1], 1)
    assert system.pending.counts.late == 1


def test_a_step_can_be_too_old_in_seconds(monkeypatch):
    system = System(seconds=30)
    system.act()
    later = time.monotonic() + 31
    monkeypatch.setattr(time, "monotonic", lambda: later)
    system.act()
    assert list(system.pending.waiting) == [1]


def test_the_automatic_wait_grows_with_the_delays_and_with_the_users():
    system = System()
    tickets = [system.act()[1] for _ in range(3001)]
    assert not system.reward(tickets[0], 1)
    assert system.pending.longest_wait() == 6000

    crowded = System()
    for user in [*range(3000)] * 2:
        crowded.reward(crowded.act(user)[1], 1)
    assert (crowded.counters.steps, crowded.pending.counts.dropped) == (3000, 0)


def test_users_who_come_and_go_leave_nothing_behind():
    system = System(steps=20)
    for user in range(12_000):
        system.reward(system.act(user)[1], 1)
        system.act(user)  # whose reward never comes, and who leaves without a word
        system.pending.rows.clear()
    pending = system.pending
    assert max(len(pending.present), len(pending.waiting), pending.counts.streams) <= 22
    assert len(pending.unrewarded) == len(pending.silent) == 10_000
    assert not system.reward(Ticket(0, 1), 1)  # long forgotten, which is no fault of the caller's


@pytest.mark.parametrize(
    ("ticket", "words"),
    [(("a", 0), "already"), (("a", 1), "already"), (("b", 2), "unknown"), (("a", 3), "unknown"), (("a", -1), "unk")],
)  # fmt: skip
def test_a_duplicate_or_unknown_ticket_changes_nothing(ticket, words):
    system = System()
    tickets = [system.act("a")[1] for _ in range(2)]
    system.reward(tickets[0], 1)  # which has left
    system.reward(tickets[1], 2)
    tickets.append(system.act("a")[1])
    with pytest.raises(ReliveError, match=words):
        system.reward(Ticket(*ticket), 99)
    system.reward(tickets[2], 4)
    system.end("a")
    assert system.sampled()[0] == (0, 3, 0, 3)
    assert system.pending.counts.late == 0


def test_a_slow_user_among_quick_ones_is_given_up_on_only_once():
    system = System()
    for turn in range(6001):
        system.reward(system.act("quick" if turn % 1500 else "slow")[1], 1)
    assert system.counters.episodes == 1


def test_a_crowd_too_large_for_the_first_wait_is_waited_for_once_it_returns():
    system, users = System(), 20_000  # more than are waited for and remembered together
    for _ in range(2):
        for user in range(users):
            system.reward(system.act(user)[1], 1)
        system.pending.rows.clear()
        assert system.counters.episodes == users - 5001
