"""Stops a relive.Online program by Ctrl-C or SIGTERM at random moments, and counts hangs and lost steps. POSIX only.

python benchmarks/signals.py [--tries N]
"""

import argparse
import collections
import itertools
import mmap
import os
import random
import shutil
import signal
import tempfile
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

import relive
from relive.core.files import load_state
from relive.replay.buffer import ReplayBuffer
from relive.training.storage.checkpoints import Checkpoints

SPACES = gym.spaces.Box(-1, 1, (2,)), gym.spaces.Discrete(2)
SETTINGS = dict(warmup_steps=10, hidden=[16], replay_capacity=10_000, executor="eager", threads=1, report=False)
SETTINGS |= dict(tensorboard=False, checkpoint_every_steps=100)
STYLES = ("with", "never closed", "own handler", "two threads")
HANG_SECONDS = 30
STARTED, HANDLED, COMPLETED = 0, 1, 2  # places in the memory that the two processes share


def serve(agent, user, shared):
    for step in itertools.count():
        ticket = agent.act(np.zeros(2, np.float32), user)[1]
        shared[COMPLETED + user] = step  # this observation completed the step before
        agent.reward(ticket, 1.0)


def serve_until_closed(*arguments):
    try:
        serve(*arguments)
    except relive.ReliveError as error:
        if "is closed" not in str(error):
            raise


def program(out, style, shared):
    def leave_at_once(number, frame):
        shared[HANDLED] = 1
        os._exit(0)

    if style == "own handler":
        signal.signal(signal.SIGINT, leave_at_once)
        signal.signal(signal.SIGTERM, leave_at_once)
    agent = relive.Online(*SPACES, out=out, **SETTINGS)
    if style == "never closed":
        shared[STARTED] = 1
        serve(agent, 0, shared)
    with agent:
        if style == "two threads":
            threading.Thread(target=serve_until_closed, args=(agent, 1, shared)).start()
        shared[STARTED] = 1
        serve(agent, 0, shared)


def outcome(out, style, number, delay, buffer):
    shared = np.frombuffer(mmap.mmap(-1, 32), np.int64)
    if not (child := os.fork()):
        try:
            program(out, style, shared)
        except KeyboardInterrupt:
            os._exit(0)  # with no help from atexit
        finally:
            os._exit(1)
    while not shared[STARTED]:
        if os.waitpid(child, os.WNOHANG)[0]:
            return "failed to start"
        time.sleep(0.002)
    time.sleep(delay)
    os.kill(child, number)
    deadline = time.monotonic() + HANG_SECONDS
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if time.monotonic() > deadline:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            return "hung"
        time.sleep(0.002)
    if os.waitstatus_to_exitcode(ended[1]) not in (0, -signal.SIGTERM):
        return "failed"
    if style == "own handler" and not shared[HANDLED]:
        return "skipped the program's handler"
    state, faults = Checkpoints(out / "checkpoint").load(buffer)
    steps = state["clock"]["steps"]
    if faults or not steps == buffer.transitions == load_state(out / "last.safetensors", "policy")["step"]:
        return "saved a state that disagrees with itself"
    return "lost steps" if steps < shared[COMPLETED:].sum() else "saved every step and ended"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tries", type=int, default=500)
    rng, outcomes = random.Random(0), collections.Counter()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
    with tempfile.TemporaryDirectory() as folder:
        with relive.Online(*SPACES, out=Path(folder, "first"), **SETTINGS) as agent:  # loads all that the children use
            for _ in range(20):
                agent.reward(agent.act(np.zeros(2, np.float32))[1], 1.0)
        model = agent._run.loop.learner.buffer
        for _ in range(parser.parse_args().tries):
            out, number = Path(folder, "run"), rng.choice([signal.SIGINT, signal.SIGTERM])
            buffer = ReplayBuffer(model.fields, model.action_field, model.capacity)
            outcomes[number.name, outcome(out, rng.choice(STYLES), number, rng.uniform(0, 0.25), buffer)] += 1
            shutil.rmtree(out)
    for (name, what), count in sorted(outcomes.items()):
        print(f"{name}: {count} {what}")


if __name__ == "__main__":
    main()
