"""An environment that writes its episodes down, and a look at every update: for comparing a learner with the truth."""

import copy
from dataclasses import dataclass, field

import gymnasium as gym
import numpy as np
import torch

from relive.agents.auxiliary.memory import Memory
from relive.core.observation_spec import MEMORY, NEXT_MEMORY
from relive.training.executor import Executor


@dataclass(eq=False)
class Episode:
    observations: list
    actions: list = field(default_factory=list)
    rewards: list = field(default_factory=list)
    end: str = ""


class Diary:
    """All that its environments did. No two observations are alike, so one tells its episode and time."""

    def __init__(self, limit=9, ending_chance=0.1):
        self.limit, self.ending_chance = limit, ending_chance
        self.steps = []  # each transition's episode and time, in order
        self._places = {}

    def env(self):
        return _Noted(self)

    def see(self, episode, rng):
        observation = rng.uniform(-1, 1, 2).astype(np.float32)
        self._places[observation.tobytes()] = (episode, len(episode.observations))
        episode.observations.append(observation)
        return observation.copy()

    def find(self, observation):
        """Returns an observation's episode and time."""
        return self._places[observation.tobytes()]


class _Noted(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Discrete(3)

    def __init__(self, diary):
        self.diary = diary

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode = Episode([])
        return self.diary.see(self.episode, self.np_random), {}

    def step(self, action):
        diary, episode, rng = self.diary, self.episode, self.np_random
        diary.steps.append((episode, len(episode.actions)))
        episode.actions.append(int(action))
        episode.rewards.append(float(rng.normal()))
        terminated, truncated = rng.random() < diary.ending_chance, len(episode.actions) == diary.limit
        episode.end = "terminated" if terminated else "truncated" if truncated else ""
        return diary.see(episode, rng), episode.rewards[-1], terminated, truncated, {}


def watch_updates(monkeypatch, before=None, after=None):
    """Calls `before(agent, updates so far)` and `after(agent, a copy of the batch)` around every update."""
    run = Executor.run

    def watched(executor, count, counters):
        agent = executor.plan.updaters[0].update.loss.__self__
        for _ in range(count):
            if before:
                before(agent, counters.updates)
            run(executor, 1, counters)
            if after:
                after(agent, copy.deepcopy(executor.plan.samplers[0].batch))

    monkeypatch.setattr(Executor, "run", watched)


@torch.no_grad()
def step_through(agent, episode, function):
    """Returns `function(inputs)` at each of an episode's observations, with the memory carried from its start."""
    fields = agent.spaces.obs_spec.memory_fields
    memory = Memory(agent) if fields else None
    carried = {MEMORY: torch.zeros(1, fields[0].size)} if fields else {}
    results = []
    for observation, action in zip(episode.observations, [*episode.actions, 0], strict=True):
        results.append(function({"observation": torch.from_numpy(observation[None])} | carried))
        if memory:
            carried = {MEMORY: memory.outputs(torch.tensor([action]))[NEXT_MEMORY]}
    return results


def naive_traces(episode, time):
    """Returns the traces' state after an episode's observation at `time`, from the whole episode so far."""
    actions = [np.zeros(3), *np.eye(3)[episode.actions]]
    signals = np.concatenate([episode.observations, actions], 1)[: time + 1]
    means = []
    for share in (0.5, 0.8, 0.95):
        mean = signals[0]
        for signal in signals[1:]:
            mean = share * mean + (1 - share) * signal
        means.append(mean)
    gaps = [signals[-1] - mean for mean in (*means, signals.mean(0))]
    return np.concatenate([signals[-1], signals[0], *gaps, [(time + 1) / (time + 2)]])
