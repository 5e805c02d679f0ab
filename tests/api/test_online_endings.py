"""What relive.Online keeps when its program is stopped or crashes, and when its users leave without a word."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import read_rows
from online_tools import SEEN, online
from run_tools import checkpoint

import relive
from relive.actors.external.pending_steps import PendingSteps
from relive.training.executor import Executor
from relive.training.loop import Loop


def take_steps(agent, count, user=0):
    tickets = []
    for _ in range(count):
        tickets.append(agent.act(SEEN, user)[1])
        agent.reward(tickets[-1], 1)
    return tickets


def saved_steps(run="run"):
    return checkpoint(run)["clock"]["steps"]


@pytest.fixture
def handle():
    """Sets the program's own handler of SIGTERM."""
    previous = signal.getsignal(signal.SIGTERM)
    yield lambda handler: signal.signal(signal.SIGTERM, handler)
    signal.signal(signal.SIGTERM, previous)


def test_tickets_from_before_a_crash_are_late_however_often_it_crashes():
    agent, lost = online(), []
    kept = agent.act(SEEN, "slow")[1]
    agent.save()
    for crash in range(3):
        lost += [agent.act(SEEN)[1] for _ in range(3)]
        folder = shutil.copytree(agent.run, f"crashed_{crash}")
        agent.close()
        agent = online(out=folder, resume=True)
    fresh = [agent.act(SEEN)[1] for _ in range(12)]
    assert not set(fresh) & set(lost)
    assert [agent.reward(ticket, 99) for ticket in lost] == [False] * 9
    assert all(agent.reward(ticket, 1) for ticket in [kept, *fresh])
    agent.end(SEEN)
    agent.close()
    assert agent.counts["late_rewards"] == 9
    assert read_rows(f"{folder}/episodes.csv")[-1]["return"] == 12


@pytest.mark.parametrize("goes_on", [False, True])
def test_no_transition_spans_the_steps_that_a_crash_lost(goes_on):
    with online() as agent:
        take_steps(agent, 3)
        agent.save()
        take_steps(agent, 2 * goes_on)
        take_steps(agent, goes_on, "newcomer")
        shutil.copytree("run", "crashed")
    with online(out="crashed", resume=True) as agent:
        agent.act(SEEN)
        assert agent.counts["steps"] == (2 if goes_on else 3)
        if goes_on:
            agent.end(SEEN, "newcomer")  # of whom the checkpoint knows nothing


def test_tickets_count_on_after_a_close():
    for first in (0, 2, 4):
        with online(resume=True) as agent:
            assert [ticket.sequence for ticket in take_steps(agent, 2)] == [first, first + 1]


@pytest.mark.parametrize("owner, name", [(PendingSteps, "_open_stream"), (Executor, "run"), (Loop, "save")])
def test_ctrl_c_in_a_call_waits_for_its_end_and_saves(owner, name, monkeypatch):
    original = getattr(owner, name)

    def interrupted(*arguments):
        monkeypatch.setattr(owner, name, original)
        signal.raise_signal(signal.SIGINT)
        return original(*arguments)

    with online(checkpoint_every_steps=50) as agent:
        monkeypatch.setattr(owner, name, interrupted)
        with pytest.raises(KeyboardInterrupt):
            take_steps(agent, 60)
        steps = {"_open_stream": 1, "run": 42, "save": 50}[name]
        assert saved_steps() == agent._run.loop.learner.buffer.transitions == agent.counts["steps"] == steps


def test_ctrl_c_at_any_line_of_a_call_leaves_no_lock_held_and_loses_no_step():
    agent, lines, target = online(warmup_steps=0, updates_per_step=1), 0, 0

    def trace(frame, event, argument):
        nonlocal lines
        if Path(frame.f_code.co_filename).parts[-2:] not in (("online", "agent.py"), ("online", "signals.py")):
            return None
        if (lines := lines + 1) == target:
            signal.raise_signal(signal.SIGINT)
        return trace

    take_steps(agent, 2)
    agent._run.loop.save, save = lambda: None, agent._run.loop.save  # hundreds of checkpoints would take long
    while lines >= target:
        lines, target, previous = 0, target + 1, sys.gettrace()
        try:
            sys.settrace(trace)
            take_steps(agent, 1)
            assert lines < target
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(previous)
        other = threading.Thread(target=lambda: agent.counts, daemon=True)
        other.start()
        other.join(20)
        assert not other.is_alive()
    agent._run.loop.save = save
    agent.close()
    counts = agent.counts
    assert target > 50
    assert counts["actions"] == saved_steps() + counts["waiting_steps"] + counts["dropped_steps"]


@pytest.mark.parametrize("is_set_later", [False, True])
def test_sigterm_saves_every_agent_and_then_runs_the_programs_handler(handle, is_set_later):
    seen = []

    def handler(number, frame):
        seen.append((saved_steps(), saved_steps("other"), agent.counts["steps"]))
        if callable(earlier):
            earlier(number, frame)

    earlier = None if is_set_later else handle(handler)
    with online() as agent, online(out="other") as other:
        earlier = handle(handler) if is_set_later else None
        take_steps(agent, 8)
        take_steps(other, 4)
        signal.raise_signal(signal.SIGTERM)
        assert seen == [(7, 3, 7)]
        take_steps(agent, 1)
    assert saved_steps() == 8


@pytest.mark.skipif(os.name == "nt", reason="Windows ends a process without a signal")
def test_sigterm_saves_and_still_ends_a_program_with_no_handler():
    program = """
import gymnasium as gym, os, relive, signal, threading
threading.Thread(target=threading.Event().wait).start()
handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
spaces, settings = (gym.spaces.Discrete(2), gym.spaces.Discrete(2)), dict(executor="eager", report=False)
relive.Online(*spaces, **settings).close()
if handlers != (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)):
    os._exit(1)
with relive.Online(*spaces, out="run", **settings) as agent:
    for _ in range(30):
        agent.reward(agent.act(0)[1], 1)
    os.kill(os.getpid(), signal.SIGTERM)
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=300).returncode == -signal.SIGTERM
    assert saved_steps() == 29


def test_visitors_who_go_silent_expire_and_all_their_steps_are_learned_from():
    with online(warmup_steps=10**6, replay_capacity=20_000) as agent:
        for user in range(1400):
            take_steps(agent, 5, user)
        counts = agent.counts
    assert (counts["users"], counts["episodes"], counts["dropped_steps"]) == (1001, 399, 0)
    assert counts["steps"] == 7000 - 1001
    assert {(row["return"], row["length"]) for row in read_rows("run/episodes.csv")} == {(5, 5)}


@pytest.mark.parametrize("says_so", [False, True])
def test_one_step_visitors_teach_it_what_each_action_pays(says_so):
    pays, settings = [0.2, 1.0, -0.5], dict(steps=600, updates_per_step=1, learning_rate=1e-2, epsilon=1.0)
    with online(max_wait_steps=20, **settings) as agent:
        for user in range(600):
            action, ticket = agent.act(SEEN, user)
            agent.reward(ticket, pays[action])
            if says_so:
                agent.end(user=user)
    np.testing.assert_allclose(agent.policy.values(SEEN), pays, atol=0.05)


def test_visitors_who_never_bring_a_reward_leave_nothing_waiting_to_be_logged():
    events = []
    space = gym.spaces.Discrete(2)
    with relive.Online(space, space, out="run", max_wait_steps=1, on_event=events.append, report=False) as agent:
        for first in range(0, 12_000, 100):
            agent.act_many(dict.fromkeys(range(first, first + 100), 0))
        assert len(events) > 11_000
        assert len(read_rows("run/episodes.csv")) > 10_000


def test_a_batch_larger_than_the_usual_wait_is_waited_for():
    with online(warmup_steps=10**6) as agent:
        answers = agent.act_many(dict.fromkeys(range(6000), SEEN))
        assert agent.reward(answers[0][1], 1)
