"""Users' networks on the traced path, and what happens to those that cannot go there."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import quick_train
from torch import nn
from torch.nn import functional

import relive
from relive.agents.default_rules import sized
from relive.core.schedules import Counters
from relive.engine import executors
from relive.envs.spaces import Spaces
from relive.exploration.base import GREEDY
from relive.policy.policy import policy_from_graph
from relive.replay.buffer import ReplayBuffer
from relive.training.compiled_agent import CompiledAgent
from relive.training.learner import Learner

SPACES = Spaces(spaces.Box(-1, 1, (12,)), spaces.Discrete(3))


class Around(nn.Module):
    """A linear layer, and then `function` of its output and of `parts`, so that gradients pass through that."""

    def __init__(self, function, *parts):
        super().__init__()
        self.first, self.function, self.parts = nn.LazyLinear(12), function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(self.first(x), *self.parts).reshape(len(x), -1)


def layer(module, *shape):
    return Around(lambda x, part: part(x.reshape(len(x), *shape or [12])), module)


class RunningMean(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(12))

    def forward(self, x):
        if self.training:
            self.mean = 0.5 * self.mean + 0.5 * x.detach().mean(0)
        return x - self.mean


class MaxNorm(nn.Linear):
    def forward(self, x):
        if self.training:
            self.weight.data = self.weight.data.clamp(-0.1, 0.1)
        return super().forward(x)


class Keeper(nn.Module):
    def forward(self, x):
        self.last = x.tanh()
        return self.last


CONSTANT = torch.linspace(-1, 1, 12)
TRACEABLE = {
    "in-place relu": lambda: layer(nn.ReLU(inplace=True)),
    "in-place silu": lambda: layer(nn.SiLU(inplace=True)),
    "in-place sum": lambda: Around(lambda x, part: part(x).add_(x).mul_(2), nn.Linear(12, 12)),
    "hardtanh": lambda: Around(lambda x: functional.hardtanh(x, -1, 1) + functional.hardtanh(x, 0, 1) + x.round()),
    "replaced buffer": lambda: layer(RunningMean()),
    "replaced weight": lambda: layer(MaxNorm(12, 12)),
    "kept activation": lambda: layer(Keeper()),
    "fused attention": lambda: layer(nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True), 3, 4),
    "mish": lambda: layer(nn.Mish()),
    "softplus": lambda: layer(nn.Softplus()),
    "selu": lambda: layer(nn.SELU()),
    "prelu": lambda: layer(nn.PReLU()),
    "relu6": lambda: layer(nn.ReLU6()),
    "hardswish": lambda: layer(nn.Hardswish()),
    "glu": lambda: layer(nn.GLU()),
    "sigmoid": lambda: layer(nn.Sigmoid()),
    "softmax": lambda: Around(lambda x: x.softmax(1) + x.log_softmax(1)),
    "dropout": lambda: layer(nn.Dropout(0.3)),
    "noise": lambda: Around(lambda x, part: x + torch.randn_like(x) if part.training else x, nn.Identity()),
    "batch norm": lambda: layer(nn.BatchNorm1d(12)),
    "group norm": lambda: layer(nn.GroupNorm(3, 12)),
    "rms norm": lambda: layer(nn.RMSNorm(12)),
    "plain layer norm": lambda: layer(nn.LayerNorm(4, elementwise_affine=False), 3, 4),
    "2-d layer norm": lambda: layer(nn.LayerNorm((3, 4)), 3, 4),
    "unit length": lambda: Around(lambda x: functional.normalize(x, dim=1)),
    "tokens": lambda: layer(nn.Linear(4, 5), 3, 4),
    "pooling": lambda: Around(lambda x: torch.cat([(t := x.view(-1, 3, 4)).mean(1), t.max(1).values, t.amax(1)], 1)),
    "attention": lambda: Around(lambda x: (t := x.view(-1, 3, 4)).matmul(t.transpose(1, 2)).softmax(-1) @ t),
    "slices": lambda: Around(lambda x: torch.stack([x[:, 0], x[:, -1], x[:, 2:5].sum(1)], 1)),
    "chunks": lambda: Around(lambda x: x.chunk(2, 1)[0] * x.chunk(2, 1)[1].sin()),
    "constants": lambda: Around(lambda x: x * CONSTANT + torch.tensor(2.0) + torch.arange(12) + torch.ones(len(x), 1)),
    "comparisons": lambda: Around(lambda x: torch.where(x > 0, x.abs().sqrt(), x.clamp(-0.3, 0.3)).maximum(x)),
    "statistics": lambda: Around(lambda x: (x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True)),
    "embedding": lambda: Around(lambda x, table: table((x > 0).long()).sum(2) + x, nn.Embedding(2, 3)),
}


def learner_for(encoder, executor):
    settings = sized(relive.DQN(encoder=encoder, hidden=(), batch_size=8), steps=100, replay_rows=100)
    compiled = CompiledAgent(settings, SPACES, seed=0, executor=executor, threads=1)
    return Learner(compiled, compiled.samplers(ReplayBuffer(SPACES.fields, SPACES.actions.stored_field, 10), 0))


def gradients_over_some_batches(learner):
    updater, gradients = learner.compiled.updaters[0], []
    for seed in range(1, 4):
        learner.sampler.reader.fill_with_examples(np.random.default_rng(seed))
        updater.step(Counters())
        gradients.append(updater.gradient.copy())
    return np.array(gradients)


def assert_the_saved_graph_acts_like_torch(compiled):
    saved = policy_from_graph(compiled.policy_file(compiled.weights(), GREEDY, 0))
    observations = compiled.examples(5)["observation"]
    expected = compiled.agent.act({"observation": torch.from_numpy(observations)})["values"]
    np.testing.assert_allclose([saved.values(one) for one in observations], expected, atol=1e-4)


@pytest.mark.parametrize("name", TRACEABLE)
@pytest.mark.parametrize("executor", ["native", "onnx"])
def test_common_layers_are_traced_with_the_same_gradients_and_buffers(name, executor):
    traced, eager = learner_for(TRACEABLE[name], executor), learner_for(TRACEABLE[name], "eager")
    expected = gradients_over_some_batches(eager)
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(gradients_over_some_batches(traced), expected, atol=2e-3 * np.abs(expected).max())
    for found, wanted in zip(*(one.compiled.agent.networks.buffers() for one in (traced, eager)), strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-3)
    assert_the_saved_graph_acts_like_torch(traced.compiled)


ACTING_ONLY = {
    "convolution": lambda: layer(nn.Sequential(nn.Conv2d(1, 2, 2, padding=1), nn.ReLU(), nn.MaxPool2d(2)), 1, 3, 4),
    "1-d convolution": lambda: layer(nn.Conv1d(2, 3, 3, stride=2), 2, 6),
    "pooled convolution": lambda: layer(
        nn.Sequential(nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1)), 1, 3, 4
    ),
    "gru": lambda: Around(lambda x, part: part(x.view(-1, 3, 4))[0], nn.GRU(4, 5, batch_first=True)),
    "lstm": lambda: Around(lambda x, part: part(x.view(-1, 3, 4))[0], nn.LSTM(4, 5, batch_first=True)),
    "transformer": lambda: layer(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 3, 4),
    "weight norm": lambda: layer(nn.utils.parametrizations.weight_norm(nn.Linear(12, 12))),
    "sorting": lambda: Around(lambda x: x.sort(1).values.cumsum(1).flip(1)),
    "picking": lambda: Around(lambda x: x[:, [0, 3, 5]]),
    "padding and uneven pooling": lambda: layer(nn.Sequential(nn.ZeroPad2d(1), nn.AdaptiveAvgPool2d((2, 4))), 1, 3, 4),
}


@pytest.mark.parametrize("name", ACTING_ONLY)
def test_other_layers_learn_as_in_torch_and_save_an_acting_graph(name):
    chosen, eager = learner_for(ACTING_ONLY[name], "auto"), learner_for(ACTING_ONLY[name], "eager")
    expected = gradients_over_some_batches(eager)
    np.testing.assert_allclose(gradients_over_some_batches(chosen), expected, atol=2e-3 * np.abs(expected).max())
    assert chosen.compiled.graph, chosen.compiled.notice
    assert_the_saved_graph_acts_like_torch(chosen.compiled)


def sets_a_column(x):
    x = x.clone()
    x[:, 0] = 0
    return x


UNTRACEABLE = {
    "branch": (lambda x: x if x.sum() > 0 else -x, "reads a tensor's value"),
    "numpy": (lambda x: x * float(x.detach().numpy().max()), "reads a tensor's value"),
    "part in place": (sets_a_column, "in place"),
    "fourier": (lambda x: torch.fft.rfft(x).abs(), "no lowering|complex"),
}


@pytest.mark.parametrize("name", UNTRACEABLE)
def test_what_cannot_be_traced_runs_eagerly_after_one_line(name):
    function, reason = UNTRACEABLE[name]
    chosen, eager = (learner_for(lambda: Around(function), executor) for executor in ("auto", "eager"))
    engine = chosen.compiled.engine
    assert engine.executor == "eager"
    assert "\n" not in engine.notice
    np.testing.assert_array_equal(gradients_over_some_batches(chosen), gradients_over_some_batches(eager))
    with pytest.raises(relive.ReliveError, match=reason):
        learner_for(lambda: Around(function), "native")


def test_a_run_with_an_untraceable_network_still_gives_a_policy(capsys):
    def encoder():
        return Around(UNTRACEABLE["branch"][0])

    result, observation = quick_train("CartPole-v1", "run", encoder=encoder), np.float32([0.1, 0.2, 0, 0])
    assert result.executor == "eager"
    assert capsys.readouterr().err.count("Running eagerly") == 1
    with pytest.raises(relive.ReliveError, match="encoder="):
        relive.load("run")
    loaded = relive.load("run", encoder=encoder)
    np.testing.assert_array_equal(loaded.values(observation), result.policy.values(observation))


def test_a_tracer_that_breaks_or_errs_is_not_trusted(monkeypatch):
    from relive.engine.lowering import RULES

    monkeypatch.setitem(RULES, "tanh", RULES["sigmoid"])
    assert "disagree" in learner_for(lambda: layer(nn.Tanh()), "auto").compiled.engine.notice
    monkeypatch.setattr(executors, "trace", lambda *_: {}["moved"])
    assert "KeyError" in learner_for(lambda: layer(nn.Tanh()), "auto").compiled.engine.notice


def test_an_error_in_the_users_network_keeps_its_own_type():
    def fails_in_training(x, part):
        return 1 / 0 if part.training else x

    with pytest.raises(ZeroDivisionError):
        learner_for(lambda: Around(fails_in_training, nn.Identity()), "auto")


@pytest.mark.parametrize("executor", ["native", "onnx", "eager"])
def test_dropout_is_fresh_in_each_update_absent_in_acting_and_apart_from_the_callers_generator(executor):
    torch.manual_seed(5)
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    learner = learner_for(TRACEABLE["dropout"], executor)
    updater, gradients, targets = learner.compiled.updaters[0], [], []
    weights = updater.weights.copy()
    for _ in range(2):
        updater.weights[:] = updater.target_weights[:] = weights
        updater.step(Counters())
        gradients.append(updater.gradient.copy())
        targets.append(dict(zip(updater.metric_names, updater.take_metric_totals(), strict=True))["target"])
    assert not np.allclose(*gradients)
    assert targets[0] == targets[1]
    policy, observation = learner.compiled.live_policy(), np.full(12, 0.5, np.float32)
    np.testing.assert_array_equal(policy.values(observation), policy.values(observation))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads


def test_tracing_and_acting_leave_running_statistics_alone():
    compiled = learner_for(TRACEABLE["batch norm"], "native").compiled
    compiled.live_policy().act(np.full(12, 0.5, np.float32))
    assert compiled.graph
    norm = next(module for module in compiled.agent.online.modules() if isinstance(module, nn.BatchNorm1d))
    assert norm.num_batches_tracked == 0
    assert not norm.running_mean.any()


@pytest.mark.parametrize("executor", ["native", "onnx", "eager"])
def test_what_a_network_replaces_is_saved(executor):
    learner = learner_for(lambda: layer(nn.Sequential(RunningMean(), MaxNorm(12, 12))), executor)
    gradients_over_some_batches(learner)
    saved = {name.partition("parts.0.")[2]: array for name, array in learner.compiled.weights().items()}
    assert np.abs(saved["0.mean"]).max() > 0.01
    assert np.abs(saved["1.weight"]).max() < 0.11  # it began at up to 0.29, and one step follows each clamp


@pytest.mark.parametrize("executor", ["native", "onnx", "eager"])
def test_a_network_may_change_its_input_in_place(executor):
    class Quarter(nn.Module):
        def __init__(self, in_place):
            super().__init__()
            self.in_place = in_place

        def forward(self, x):
            return x.div_(4).add_(1) if self.in_place else x / 4 + 1

    found, wanted = (gradients_over_some_batches(learner_for(Quarter(how), executor)) for how in (True, False))
    np.testing.assert_allclose(found, wanted, atol=1e-6)


def test_the_programs_default_dtype_does_not_matter():
    wanted = gradients_over_some_batches(learner_for(None, "native"))
    torch.set_default_dtype(torch.float64)
    try:
        np.testing.assert_array_equal(gradients_over_some_batches(learner_for(None, "native")), wanted)
    finally:
        torch.set_default_dtype(torch.float32)


def test_the_users_own_module_is_not_changed():
    network = nn.Linear(4, 2)
    before = network.weight.detach().clone()
    quick_train("CartPole-v1", "run", network=network)
    assert torch.equal(network.weight, before)
