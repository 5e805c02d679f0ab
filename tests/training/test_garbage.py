"""The loop makes so few objects that Python hardly ever looks for cycles, so one that it leaves is a leak."""

import gc

import pytest
from run_tools import SETTINGS, Drift
from switches import Scene

import relive

OFTEN = dict(checkpoint_every_steps=50, validation_every_steps=50, log_every_steps=50, histogram_every_steps=50)


@pytest.mark.parametrize(
    "settings",
    [
        dict(env=Drift, prioritized=True),
        dict(env=Drift, env_kwargs=dict(continuous=True), envs=2),
        dict(env=Scene, env_kwargs=dict(observation="dict+image", masked=True), history=2, updates_per_step=0.1),
        dict(env=Drift, dyna=True, model_hidden=(8,), model_batch_size=4),
        dict(env="relive/BitFlipping-v0", env_kwargs=dict(bits=4)),
    ],
    ids=["dqn", "sac", "images", "dyna", "goals"],
)
def test_steps_validations_logs_and_checkpoints_leave_no_cycles(settings):
    events = iter(relive.Training(**SETTINGS | OFTEN | settings, validation_episodes=1))
    while next(events).step < 160:
        pass
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        while next(events).step < 260:
            pass
        gc.collect()
        left = {getattr(one, "__qualname__", type(one).__qualname__) for one in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        events.close()
    assert left == set()
