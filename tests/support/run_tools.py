"""What the tests of runs share: small environments, and ways to stop a run and compare it with another."""

import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
from helpers import QUICK, read_rows

import relive
from relive.core.files import load_state

SETTINGS = QUICK | dict(report=False)
REPEATED_FILES = ("last.safetensors", "policy.safetensors", "episodes.csv", "validation.csv")
WALL_TIME_COLUMNS = ("seconds", "steps_per_second", "env_time_share")


class Drift(gym.Env):
    """A point pushed left or right and jostled by seeded noise. Episodes vary in length and end both ways."""

    def __init__(self, shape=(3,), continuous=False, actions=3, fails_at=None, signal_at=None, signals=("SIGINT",)):
        self.observation_space = gym.spaces.Box(-10, 10, shape, np.float32)
        self.action_space = gym.spaces.Box(0, 2, (1,)) if continuous else gym.spaces.Discrete(actions)
        self.fails_at, self.signal_at, self.signals, self.total_steps = fails_at, signal_at, signals, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.uniform(-0.5, 0.5), 0
        return self.observe(), {}

    def step(self, action):
        self.total_steps += 1
        self.place += 0.2 * (float(np.sum(action)) - 1) + 0.1 * self.np_random.normal()
        if self.total_steps == self.fails_at:
            raise ZeroDivisionError("the simulator broke")
        if self.total_steps == self.signal_at and not Path("signalled").exists():
            Path("signalled").touch()  # so that validation's copy does not signal again
            for name in self.signals:
                signal.raise_signal(getattr(signal, name))
        self.time += 1
        info = {"cost": 2.0, "clock": {"time": self.time}}
        return self.observe(), 1 - abs(self.place), abs(self.place) > 1, self.time == 23, info

    def observe(self):
        return (self.place + 0.1 * self.np_random.normal(size=self.observation_space.shape)).astype(np.float32)


class DictDrift(gym.ObservationWrapper):
    def __init__(self, continuous=False):
        super().__init__(Drift(continuous=continuous))
        self.observation_space = gym.spaces.Dict(place=self.env.observation_space, side=gym.spaces.Discrete(2))

    def observation(self, observation):
        return {"place": observation, "side": int(observation[0] > 0)}


def train(out, env=Drift, agent=None, **settings):
    """A setting given as None is left out."""
    settings = {name: value for name, value in (SETTINGS | settings).items() if value is not None}
    return relive.train(env, agent, out=out, progress=False, **settings)


def resume(run, **settings):
    """Returns the notices, but for the usual one of repeated actions."""
    events = []
    relive.resume(run, progress=False, on_event=events.append, **settings)
    return [event.message for event in events if event.kind == "notice" and "be repeated" not in event.message]


def train_until(step, out, env=Drift, agent=None, **settings):
    """Starts or goes on, and stops at the first event at or after `step`."""
    settings = {name: value for name, value in (SETTINGS | settings).items() if value is not None}
    training = relive.Training(env, agent, out=out, resume=True, **settings)
    for event in training:
        if event.step >= step:
            break
    return training.result


def differences(first, second, names=REPEATED_FILES):
    return [name for name in names if Path(first, name).read_bytes() != Path(second, name).read_bytes()]


def timeless_progress(run):
    rows = read_rows(Path(run, "progress.csv"))
    return [{name: value for name, value in row.items() if name not in WALL_TIME_COLUMNS} for row in rows]


def weights(run, name="last"):
    return load_state(Path(run, f"{name}.safetensors"), "policy")["weights"]


def checkpoint_files(run):
    return sorted(Path(run).glob("checkpoint/state_*.safetensors"))


def checkpoint(run):
    return load_state(checkpoint_files(run)[-1], "checkpoint")


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
