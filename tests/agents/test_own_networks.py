"""How the user's encoder, network and loss terms are taken in, and what is said when they do not fit."""

import functools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from small_runs import Run, refusal
from torch import nn
from toy_envs import AnySpaces, Counter, box

import relive


class Sized(nn.Linear):
    def __init__(self, observation_space, actions):
        super().__init__(observation_space.shape[0], actions)


class Changed(nn.Linear):
    """A linear layer from Counter's observations to its actions, with its output changed."""

    def __init__(self, change):
        super().__init__(3, 2)
        self.change = change

    def forward(self, seen):
        return self.change(super().forward(seen))


FORMS = {
    "class": Sized,
    "no_arguments": lambda: nn.Linear(3, 2),
    "action_space": lambda action_space, width=3: nn.Linear(width, action_space.n),
    "keyword_only": lambda *, actions: nn.Linear(3, actions),
    "positional_only": lambda actions, /: nn.Linear(3, actions),
    "partial": functools.partial(nn.Linear, 3, 2),
    "instance": nn.Linear(3, 2),
    "lazy": nn.LazyLinear(2),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_network_in_any_form_is_the_whole_q_function(form):
    run = Run(Counter, network=FORMS[form], hidden=..., normalize_observations=False)
    origin, once, twice = (run.result.policy.values(np.full(3, size)) for size in (0, 1, 2))
    assert run.result.updates == 20
    assert twice - once == pytest.approx(once - origin, abs=1e-4)  # linear, so no layer of ours was added


def test_an_instance_is_left_as_it_was():
    encoder = nn.Linear(3, 5)
    before = encoder.weight.clone()
    first, second = (Run(Counter, encoder=encoder).result.policy.values(np.ones(3)).tolist() for _ in range(2))
    assert torch.equal(encoder.weight, before)
    assert first == second


def test_an_encoder_and_a_loss_see_observations_in_the_shape_of_their_space():
    shapes = set()

    class Encoder(nn.Module):
        def forward(self, seen):
            kind, grid = seen["parts"]
            shapes.add((kind.shape[1:], grid.shape[1:], seen["speed"].shape[1:], kind.dtype))
            return torch.cat([kind, grid.flatten(1), seen["speed"][:, None]], 1)

    def smooth(network, batch, values):
        assert batch.observation["parts"][1].shape == (4, 2, 2)
        return (network(batch.next_observation) - values).square().mean()

    space = spaces.Dict(parts=spaces.Tuple([spaces.Discrete(3), box(2, 2)]), speed=box(dtype=np.float64))
    run = Run(AnySpaces(space, spaces.Discrete(2)), encoder=Encoder, extra_loss=smooth)
    assert shapes == {((3,), (2, 2), (), torch.float32)}
    assert run.metric("progress", "extra_loss")[60] > 0


def test_extra_terms_are_logged_by_name_and_minimised():
    def prefer_second(network, batch, values):
        return {"gap": 100 * (values[:, 1] - values[:, 0] - 1).square().mean(), "fixed": torch.tensor([7.0])}

    settings = dict(steps=300, learning_rate=0.03, normalize_rewards=False, executor="native", env_kwargs={"pay": 0})
    run = Run(Counter, extra_loss=prefer_second, **settings)
    logged = run.of_kind("progress")[-1].metrics
    assert logged["loss_fixed"] == pytest.approx(7)
    assert logged["loss"] >= logged["loss_gap"] + 7 - 1e-3
    assert np.diff(relive.load(run.result.run).values([0, 30, 2])) == pytest.approx([1], abs=0.15)


class TwoArguments(nn.Module):
    def forward(self, batch, values):
        return values.mean()


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("encoder", 5, "must be an nn.Module"),
        ("encoder", lambda: [nn.Linear(3, 2)], "not list"),
        ("encoder", nn.Linear, "also asks for in_features, out_features"),
        ("encoder", lambda *, width: nn.Linear(3, width), "also asks for width"),
        ("encoder", torch.relu, "must be an nn.Module"),
        ("encoder", nn.Linear(3, 2).double(), "float32 weights"),
        ("encoder", nn.LSTM(3, 2), "gave a tuple"),
        ("encoder", Changed(lambda out: out.flatten()), "gave shape [6] for a batch of 3"),
        ("encoder", Changed(lambda out: out.double()), "float64"),
        ("network", Changed(lambda out: out.T), "[batch, width]"),
        ("network", Changed(lambda out: out.long()), "int64"),
        ("network", Changed(lambda out: out.detach()), "gradient"),
        ("network", nn.Linear(3, 5), "gives 5 values, but there are 2 actions"),
        ("network", nn.Linear(3, 2).requires_grad_(False), "no trainable weights"),
        ("extra_loss", 5, "must be a function f(network, batch, values)"),
        ("extra_loss", torch.sum, "must be a function f(network, batch, values)"),
        ("extra_loss", lambda batch: 0, "must be a function f(network, batch, values)"),
        ("extra_loss", TwoArguments(), "must be a function f(network, batch, values)"),
        ("extra_loss", lambda network, batch, values: values, "has shape [4, 2]"),
        ("extra_loss", lambda network, batch, values: {"mine": 0.5}, "loss_mine is a float"),
        ("extra_loss", lambda network, batch, values: None, "is a NoneType"),
        ("extra_loss", lambda network, batch, values: batch.reward.mean(), "does not depend on the network"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_code_that_does_not_fit_is_explained(name, code, words):
    assert words in refusal(Counter, hidden=..., executor="auto", **{name: code})


def test_a_layer_of_the_wrong_width_is_told_the_shape_of_its_input():
    with pytest.raises(RuntimeError, match=r"encoder was given a batch of 3, of shape \[3, 3\]"):
        Run(Counter, encoder=nn.Linear(7, 2))


@pytest.mark.parametrize("executor", ["auto", "eager"])
def test_an_exception_in_the_users_loss_or_network_is_their_own(executor):
    with pytest.raises(ZeroDivisionError):
        Run(Counter, extra_loss=lambda network, batch, values: 1 / 0, executor=executor)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        Run(Counter, encoder=nn.Linear(7, 2), executor=executor)
