"""Which side holds the true copy of each tensor on a GPU. This needs no GPU."""

import pytest
from small_runs import Run
from toy_envs import Constant

from relive.engine.cuda import learned_tensors


@pytest.mark.parametrize("agent", ["dqn", "sac"])
def test_the_value_offset_is_read_from_the_device_and_the_reward_scale_is_sent_to_it(agent):
    built = Run(Constant, agent, center_rewards=True, steps=1).training._loop.compiled.agent
    learned = learned_tensors(built.networks, built.updates)
    assert {id(built.offset.value), id(built.offset.fading)} <= learned
    assert not learned & {id(buffer) for buffer in built.scale.buffers()}
