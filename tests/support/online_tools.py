"""A small `relive.Online`."""

import numpy as np
from run_tools import Drift

import relive

SMALL = dict(steps=300, warmup_steps=40, hidden=(8,), batch_size=8, log_every_steps=50, report=False)
SMALL |= dict(tensorboard=False, replay_capacity=2000)
SEEN = np.zeros(3, np.float32)


def online(env=None, out="run", **settings):
    env = env or Drift()
    return relive.Online(env.observation_space, env.action_space, out=out, **SMALL | settings)
