"""Environments that misbehave in an actor's process. They speak to the test through files in the working folder."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np


class Counter(gym.Env):
    """Observes [a number drawn for the episode, its step, the last action], and never ends before 10 steps.

    The first `times` processes to take their 25th step meet the `fault`.
    """

    observation_space = gym.spaces.Box(0, 1e6, (3,), np.float32)
    action_space = gym.spaces.Discrete(4)

    def __init__(self, fault="", times=1, has_helper=False):
        self.fault = fault
        self.times = times
        self.has_helper = has_helper
        self.total_steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.name = self.np_random.integers(10**6)
        self.time = 0
        return np.float32([self.name, 0, 0]), {}

    def step(self, action):
        self.total_steps += 1
        self.time += 1
        if self.total_steps == 1:
            Path(f"{os.getpid()}.pid").write_text(str("torch" in sys.modules))
            if self.has_helper:  # as a simulator that runs apart
                Path(f"{subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(300)']).pid}.pid").touch()
        if self.fault and self.total_steps == 25 and self._is_chosen():
            self._misbehave()
        return np.float32([self.name, self.time, action]), float(action), False, self.time == 10, {}

    def _is_chosen(self):
        for number in range(self.times):
            try:
                Path(f"fault_{number}").touch(exist_ok=False)
            except FileExistsError:
                continue
            return True
        return False

    def _misbehave(self):
        if self.fault == "raise":
            raise ZeroDivisionError("the simulator broke")
        if self.fault == "hang":
            time.sleep(300)
        if self.fault == "spin":  # in C, where no other thread of Python's can run
            sum(range(10**12))
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

    def close(self):
        Path(f"{os.getpid()}.closed").touch()
