"""Noisy layers: their formulas, when their noise is drawn, and what is logged."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from small_runs import Run
from toy_envs import Constant, Counter, box

import relive
from relive.agents.default_rules import sized
from relive.core.schedules import Counters
from relive.core.types import Batch
from relive.envs.spaces import Spaces
from relive.nets.noisy import NoisyLinear, noise
from relive.training.compiled_agent import CompiledAgent


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@pytest.mark.parametrize("is_factorized", [True, False])
def test_a_layer_and_its_gradients_follow_the_papers_formula(is_factorized):
    layer, features = NoisyLinear(5, 3, is_factorized, 0.5), torch.randn(4, 5)
    for sigma in (layer.weight_sigma, layer.bias_sigma):
        sigma.data.uniform_()
    with torch.random.fork_rng(), noise([layer]):
        found = layer(features)
    if is_factorized:
        on_bias, by_input = (draws.sign() * draws.abs() ** 0.5 for draws in torch.randn(8).split([3, 5]))
        on_weight = torch.outer(on_bias, by_input)
    else:
        on_weight, on_bias = torch.randn(3, 5), torch.randn(3)
    wanted = features @ (layer.weight + layer.weight_sigma * on_weight).T + layer.bias + layer.bias_sigma * on_bias
    torch.testing.assert_close(found, wanted)
    slopes = (torch.autograd.grad(outputs.square().sum(), list(layer.parameters())) for outputs in (found, wanted))
    torch.testing.assert_close(*slopes)
    torch.testing.assert_close(layer(features), features @ layer.weight.T + layer.bias)


def new_model(executor="eager", **settings):
    settings = sized(relive.DQN(**dict(noisy=True, hidden=()) | settings), steps=10, replay_rows=10)
    return CompiledAgent(settings, Spaces(box(100), spaces.Discrete(50)), 0, executor, threads=1)


@pytest.mark.parametrize(("kind", "bound", "sigma"), [("factorized", 0.1, 0.05), ("independent", 0.03**0.5, 0.017)])
def test_the_first_weights_are_the_papers(kind, bound, sigma):
    layer = new_model(noise=kind).agent.online.head.linear
    assert layer.weight.abs().max().item() == pytest.approx(bound, rel=0.01)
    assert torch.cat([layer.weight_sigma.flatten(), layer.bias_sigma]).unique().tolist() == pytest.approx([sigma])


@pytest.mark.parametrize(
    ("executor", "kind"),
    [("eager", "factorized"), ("native", "factorized"), ("onnx", "factorized"), ("native", "independent")],
)
def test_noise_is_fresh_for_each_action_update_and_network_and_absent_in_evaluation(executor, kind):
    compiled = new_model(executor, noise=kind, double=False, dueling=False, learning_rate=1e-20)
    seen = compiled.examples(1)
    explore, act = compiled.acting(compiled.agent.explore, seen), compiled.acting(compiled.agent.act, seen)
    assert len({explore()["values"].tobytes() for _ in range(5)}) == 5

    layer = compiled.agent.online.head.linear
    means = (torch.tensor(seen["observation"]).clamp(-10, 10) @ layer.weight.T + layer.bias).detach()
    np.testing.assert_allclose(act()["values"], means, atol=1e-5)

    # The two networks are equal and see the same. With the same noise, the best action's error would be 0.
    both = {"observation": seen["observation"].repeat(50, 0)}
    updater, targets, least_errors = compiled.updaters[0], set(), set()
    updater.compile(compiled.engine, Batch(both, np.arange(50), np.zeros(50, "f"), np.ones(50, "f"), both))
    for _ in range(5):
        updater.step(Counters())
        targets.add(updater.latest["target"][0].item())
        least_errors.add(updater.latest["td_error"].min().item())
    assert len(targets) == len(least_errors) == 5
    assert min(map(abs, least_errors)) > 1e-4


def test_a_run_explores_by_noise_alone_and_its_policy_has_none():
    env = Constant(actions=4)
    run = Run(env, noisy=True, warmup_steps=0, updates_per_step=0.001)
    assert set(run.metric("progress", "epsilon").values()) == {0}
    assert len(set(env.actions)) > 1
    for policy in (run.result.policy, relive.load(run.result.run)):
        assert len({policy.values(np.ones(3)).tobytes() for _ in range(5)}) == 1


def test_each_layers_signal_to_noise_ratio_is_logged():
    run = Run(Counter, noisy=True, hidden=(8, 6), learning_rate=0.05)
    weights = run.training._loop.compiled.weights()
    sigmas = [name for name in weights if name.endswith("weight_sigma")]
    assert len(sigmas) == 3
    for number, name in enumerate(sigmas, 1):
        assert weights[name].std() > 0  # it was learned
        wanted = np.sqrt(np.mean(weights[name.removesuffix("_sigma")] ** 2) / np.mean(weights[name] ** 2))
        assert run.metric("progress", f"snr_layer_{number}")[60] == pytest.approx(wanted, rel=1e-5)
