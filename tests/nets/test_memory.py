"""The memories' networks, against a loop over complex numbers and summaries of whole episodes."""

import numpy as np
import pytest
import torch
from diaries import Episode, naive_traces
from gymnasium import spaces
from torch import nn

from relive.core.observation_spec import HEADS, MEMORY, ROWS, ObservationSpec
from relive.envs.spaces import fields_of
from relive.nets.memory.recurrent import RecurrentEncoder
from relive.nets.memory.traces import Traces

FIELDS, SIZE = fields_of(spaces.Box(-1, 1, (2,))), 8


class Plain(nn.Module):
    def forward(self, fields):
        return fields["observation"]


def recurrent(decay_logit=None):
    torch.manual_seed(0)
    encoder = RecurrentEncoder(Plain(), 2, ObservationSpec(FIELDS, (3,), memory="recurrent", memory_size=SIZE))
    if decay_logit is not None:
        encoder.decay_logit.data[:] = decay_logit
    return encoder


def pieces(lengths):
    """Returns a strip's observations, memories and heads. Every other piece starts within its episode."""
    heads = torch.tensor(np.repeat(np.cumsum([0, *lengths[:-1]]), lengths))
    steps = len(heads)
    memory = torch.cat([torch.zeros(steps, SIZE), torch.randint(3, (steps, 1)), torch.ones(steps, 1)], 1)
    starts = heads.unique()
    memory[starts[::2]] = 0
    memory[starts[1::2], :SIZE] = torch.randn(len(starts[1::2]), SIZE)
    return torch.randn(steps, 2), memory, heads


def stepped(encoder, observations, memory, heads):
    features = []
    for time, head in enumerate(heads):
        before = memory[time : time + 1].clone()
        if time != head:
            before[:, :SIZE] = encoder.state
        features.append(encoder({"observation": observations[time : time + 1], MEMORY: before}))
    return torch.cat(features)


@pytest.mark.parametrize("decay_logit", [None, -30, 6], ids=["as at first", "quickest", "slow"])
@pytest.mark.parametrize("strips", [[[4]], [[128]], [[1, 2, 100, 25], [64, 64]]], ids=str)
def test_a_pass_over_sequences_equals_acting_step_by_step(strips, decay_logit):
    encoder = recurrent(decay_logit)
    strips = [pieces(lengths) for lengths in strips]
    observations, memory, heads = zip(*strips, strict=True)
    fields = {"observation": torch.cat(observations), MEMORY: torch.cat(memory), HEADS: torch.stack(heads)}
    wanted = torch.cat([stepped(encoder, *strip) for strip in strips])
    torch.testing.assert_close(encoder(fields), wanted, atol=2e-4, rtol=1e-4)
    rows = torch.randint(len(wanted), (len(wanted),))
    torch.testing.assert_close(encoder(fields | {ROWS: rows}), wanted[rows], atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("decay_logit", [None, -30, 30], ids=["as at first", "quickest", "slowest"])
def test_gradients_are_finite_and_reach_back_only_within_a_piece(decay_logit):
    encoder = recurrent(decay_logit)
    observations, memory, heads = pieces([50, 10, 68])
    features = encoder({"observation": observations.requires_grad_(), MEMORY: memory, HEADS: heads[None]})
    (features[57] * torch.randn(encoder.width)).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in encoder.parameters())
    assert observations.grad.any(1).nonzero().ravel().tolist() == list(range(50, 58))


def test_with_no_input_the_state_decays_and_turns_as_a_complex_number():
    encoder = recurrent(decay_logit=0)  # halfway from 0.4 to 1
    encoder.to_state.weight.data[:], encoder.to_state.bias.data[:] = 0, 0
    encoder.turn.data[:] = torch.pi / 2 / encoder.turn_unit
    memory = torch.tensor([[1.0] * 4 + [2.0] * 4 + [0, 1]])
    encoder({"observation": torch.ones(1, 2), MEMORY: memory})
    assert encoder.state[0].tolist() == pytest.approx([-1.4] * 4 + [0.7] * 4, abs=1e-6)  # 0.7i × (1 + 2i)


def test_traces_equal_summaries_of_the_whole_episode():
    rng, size = np.random.default_rng(0), 6 * (2 + 3) + 1
    episode = Episode(list(rng.normal(3, 2, (300, 2)).astype(np.float32)), rng.integers(3, size=299).tolist())
    traces = Traces(ObservationSpec(FIELDS, (3,), memory="traces", memory_size=size))
    memory = torch.zeros(1, size + 2)
    for time, action in enumerate(episode.actions):
        traces({"observation": torch.from_numpy(episode.observations[time][None]), MEMORY: memory})
        if time < 10 or time % 49 == 0:
            np.testing.assert_allclose(traces.state[0], naive_traces(episode, time), atol=2e-4)
        memory = torch.cat([traces.state, torch.tensor([[action, 1]])], 1)
