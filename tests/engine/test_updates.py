"""Traced and eager updates against a DQN written the plain way, with torch.optim."""

import copy
import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from torch.nn import functional

import relive
from relive.agents.default_rules import sized
from relive.core.schedules import Counters
from relive.core.types import Batch, Steps
from relive.envs.spaces import Spaces
from relive.ops.losses import huber_loss, td_error
from relive.ops.td_targets import gather_action, masked_argmax
from relive.training.compiled_agent import CompiledAgent

FEATURES, ACTIONS, ROWS, UPDATES = 5, 3, 16, 60
SPACES = Spaces(spaces.Box(-np.inf, np.inf, (FEATURES,)), spaces.Discrete(ACTIONS))
LAYERS = dict(relu=nn.ReLU, leaky_relu=nn.LeakyReLU, elu=nn.ELU, gelu=nn.GELU, silu=nn.SiLU, tanh=nn.Tanh)
LAYERS["none"] = nn.Identity


def action_gap(network, batch, values):
    return {"gap": 0.3 * (values.logsumexp(1) - values.gather(1, batch.action[:, None])[:, 0]).mean()}


def smoothness(network, batch, values):
    return 0.1 * (network(batch.next_observation) - values).square().mean()


def batch_norm_network():
    return nn.Sequential(nn.Linear(FEATURES, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, ACTIONS))


def half_frozen_encoder():
    return nn.Sequential(nn.Linear(FEATURES, 8).requires_grad_(False), nn.Tanh(), nn.Linear(8, 6))


SWITCHES = {
    "defaults": {},
    "plain": dict(double=False, dueling=False, layer_norm=False, normalize_observations=False, normalize_rewards=False),
    "single": dict(double=False),
    "no dueling": dict(dueling=False),
    "no layer norm": dict(layer_norm=False),
    "huber": dict(loss="huber", huber_delta=0.5),
    "hard sync in steps": dict(target_sync_steps=14),
    "hard sync in updates": dict(target_sync_updates=7),
    "hard sync in episodes": dict(target_sync_episodes=2),
    "fast tau": dict(tau=0.3),
    "adam constants": dict(adam_betas=(0.5, 0.9), adam_epsilon=1e-3),
    "rmsprop": dict(optimizer="rmsprop"),
    "rmsprop constants": dict(
        optimizer="rmsprop", rmsprop_decay=0.95, rmsprop_epsilon=0.01, rmsprop_momentum=0.5, rmsprop_centered=True
    ),
    "weight decay": dict(weight_decay=2.0),
    # A large epsilon makes Adam's step follow the gradient's size, so that clipping shows.
    "clip by norm": dict(gradient_clip_norm=0.1, adam_epsilon=0.01),
    "clip by value": dict(gradient_clip_value=0.01, adam_epsilon=0.01),
    "constant rate": dict(learning_rate_schedule="constant"),
    "cosine rate": dict(learning_rate_schedule="cosine"),
    "exponential rate": dict(learning_rate_schedule="exponential"),
    "no layers": dict(hidden=()),
    "three layers": dict(hidden=(7, 9, 8)),
    "extra loss": dict(extra_loss=action_gap),
    "extra pass": dict(extra_loss=smoothness),
    "batch norm": dict(network=batch_norm_network),
    "frozen weights": dict(encoder=half_frozen_encoder, weight_decay=2.0),
    "all at once": dict(
        loss="huber", optimizer="rmsprop", weight_decay=1.0, gradient_clip_norm=0.5, target_sync_updates=5,
        activation="silu", extra_loss=action_gap, encoder=half_frozen_encoder,
    ),
} | {name: dict(activation=name) for name in LAYERS if name != "relu"}  # fmt: skip


class PlainDQN:
    """Shares nothing with relive but the first weights."""

    def __init__(self, settings, first_weights, observations, rewards):
        self.settings = s = settings
        if s.network:
            self.online = s.network()
        else:
            layers, width = ([s.encoder()], 6) if s.encoder else ([], FEATURES)
            for size in s.hidden:
                layers += [nn.Linear(width, size), *[nn.LayerNorm(size)] * s.layer_norm, LAYERS[s.activation]()]
                width = size
            self.online = nn.Sequential(*layers, nn.Linear(width, ACTIONS + s.dueling))
        for ours, theirs in zip(self.online.parameters(), first_weights, strict=True):
            ours.data = theirs.detach().clone()
        self.target = copy.deepcopy(self.online).eval()
        trained = [weight for weight in self.online.parameters() if weight.requires_grad]
        if s.optimizer == "adam":
            self.optimizer = torch.optim.AdamW(trained, 1.0, s.adam_betas, s.adam_epsilon, s.weight_decay)
        else:
            constants = (s.rmsprop_decay, s.rmsprop_epsilon, 0, s.rmsprop_momentum, s.rmsprop_centered)
            self.optimizer = torch.optim.RMSprop(trained, 1.0, *constants)
        self.mean, self.spread = (observations.mean(0), observations.std(0)) if s.normalize_observations else (0, 1)
        self.unit = np.sqrt(np.mean(rewards**2)) if s.normalize_rewards else 1
        self.synced = 0

    def q(self, network, observation):
        outputs = network(observation)
        if self.settings.network or not self.settings.dueling:
            return outputs
        return outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(1, keepdim=True)

    def rate(self, step):
        s, share = self.settings, step / (2 * UPDATES)
        end = s.learning_rate_end_share
        return s.learning_rate * {
            "constant": 1,
            "linear": 1 - share * (1 - end),
            "cosine": end + (1 - end) * (1 + np.cos(np.pi * share)) / 2,
            "exponential": end**share,
        }[s.learning_rate_schedule]  # fmt: skip

    def update(self, batch, counters):
        s = self.settings
        for count, period in zip(
            (counters.steps, counters.updates, counters.episodes),
            (s.target_sync_steps, s.target_sync_updates, s.target_sync_episodes),
            strict=True,
        ):
            if period and count // period > self.synced:
                self.synced = count // period
                self.target.load_state_dict(self.online.state_dict())

        now, after = (
            torch.tensor((side["observation"] - self.mean) / self.spread)
            for side in (batch.observation, batch.next_observation)
        )
        action, rows = torch.tensor(batch.action), torch.arange(ROWS)
        with torch.no_grad():
            best = self.q(self.online.eval() if s.double else self.target, after).argmax(1)
            wanted = torch.tensor(batch.reward / self.unit)
            wanted += torch.tensor(batch.discount) * self.q(self.target, after)[rows, best]
        values = self.q(self.online.train(), now)
        if s.loss == "huber":
            loss = functional.huber_loss(values[rows, action], wanted, delta=s.huber_delta)
        else:
            loss = functional.mse_loss(values[rows, action], wanted) / 2
        if s.extra_loss:
            term = s.extra_loss(lambda seen: self.q(self.online, seen), Batch(now, action, None, None, after), values)
            loss = loss + (sum(term.values()) if isinstance(term, dict) else term)

        self.optimizer.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(self.online.parameters(), s.gradient_clip_norm or np.inf)
        if s.gradient_clip_value:
            nn.utils.clip_grad_value_(self.online.parameters(), s.gradient_clip_value)
        group = self.optimizer.param_groups[0]
        group["lr"] = self.rate(counters.steps)
        with torch.no_grad():
            for weight in group["params"] if s.optimizer == "rmsprop" else ():
                weight *= 1 - group["lr"] * s.weight_decay
            self.optimizer.step()
            if not (s.target_sync_steps or s.target_sync_updates or s.target_sync_episodes):
                for twin, weight in zip(self.target.parameters(), self.online.parameters(), strict=True):
                    twin.lerp_(weight, s.tau)
                for twin, buffer in zip(self.target.buffers(), self.online.buffers(), strict=True):
                    twin.copy_(buffer)
        error = (wanted - values[rows, action]).mean().item()
        return {
            "loss": loss.item(),
            "target": wanted.mean().item() * self.unit,
            "td_error": error * self.unit,
            "gradient_norm": norm.item(),
        }


def random_batch(rng):
    def observations():
        return {"observation": rng.normal(3, 2, (ROWS, FEATURES)).astype(np.float32)}

    reward, discount = rng.normal(0, 5, ROWS).astype(np.float32), rng.choice(np.float32([0, 0.9, 0.99]), ROWS)
    return Batch(observations(), rng.integers(ACTIONS, size=ROWS), reward, discount, observations())


def overwrite(batch, new):
    for old_part, new_part in zip(vars(batch).values(), vars(new).values(), strict=True):
        if isinstance(old_part, dict):
            for name, array in old_part.items():
                array[:] = new_part[name]
        elif old_part is not None:
            old_part[:] = new_part


def ready_model(executor, **switches):
    layers = {} if "network" in switches else {"hidden": (12, 10)}
    settings = sized(relive.DQN(**layers | {"learning_rate": 3e-3} | switches), steps=2 * UPDATES, replay_rows=100)
    compiled, rng = CompiledAgent(settings, SPACES, seed=0, executor=executor, threads=1), np.random.default_rng(0)
    batch = random_batch(rng)
    compiled.updaters[0].compile(compiled.engine, batch)
    flags = np.zeros(ROWS, np.uint8)
    compiled.agent.observe(Steps(flags, flags, batch.action, batch.reward, batch.observation))
    compiled.agent.prepare()
    return settings, compiled, batch, rng


@pytest.mark.parametrize(
    ("name", "executor"),
    [*((name, "native") for name in SWITCHES), *itertools.product(list(SWITCHES)[::4], ("onnx", "eager"))],
)
def test_updates_agree_with_a_plain_dqn(name, executor):
    settings, compiled, batch, rng = ready_model(executor, **SWITCHES[name])
    updater, first = compiled.updaters[0], [weight.detach().clone() for weight in compiled.agent.online.parameters()]
    plain = PlainDQN(settings, first, batch.observation["observation"].copy(), batch.reward.copy())

    for count in range(UPDATES):
        counters = Counters(steps=2 * count, episodes=count // 4, updates=count)
        overwrite(batch, random_batch(rng))
        expected = plain.update(batch, counters)
        updater.step(counters)
        found = dict(zip(updater.metric_names, updater.take_metric_totals(), strict=True))
        assert {key: found[key] for key in expected} == pytest.approx(expected, rel=2e-3, abs=2e-3)

    assert compiled.engine.executor == executor
    for ours, theirs in ((compiled.agent.online, plain.online), (compiled.agent.target, plain.target)):
        for found, expected in zip(ours.state_dict().values(), theirs.state_dict().values(), strict=True):
            np.testing.assert_allclose(found, expected, atol=2e-4)
    for before, after in zip(first, compiled.agent.online.parameters(), strict=True):
        assert (before - after).abs().max() > 2e-3 if after.requires_grad else torch.equal(before, after)


@pytest.mark.parametrize("executor", ["native", "onnx", "eager"])
def test_a_nan_loss_names_the_step_and_spares_the_weights(executor):
    _, compiled, batch, _ = ready_model(executor)
    before = compiled.updaters[0].weights.copy()
    batch.reward[3] = np.nan
    with pytest.raises(relive.ReliveError, match=r"loss.*NaN.*step 1,234"):
        compiled.updaters[0].step(Counters(steps=1234))
    np.testing.assert_array_equal(compiled.updaters[0].weights, before)


def test_a_nan_term_with_a_finite_gradient_is_caught_too():
    _, compiled, *_ = ready_model("native", extra_loss=lambda network, batch, values: values.mean() + float("nan"))
    with pytest.raises(relive.ReliveError, match="NaN"):
        compiled.updaters[0].step(Counters())


def test_moments_never_become_denormal():
    _, compiled, *_ = ready_model("native")
    updater = compiled.updaters[0]
    updater.moments[:] = 1e-25
    updater.gradient[:] = 0
    for _ in range(400):
        updater.descending()
        assert not ((updater.moments != 0) & (np.abs(updater.moments) < np.finfo(np.float32).tiny)).any()


def test_a_larger_reward_unit_leaves_the_values_as_they_were():
    _, compiled, batch, _ = ready_model("native")
    policy, observation = compiled.live_policy(), batch.observation["observation"][0]
    before, unit = policy.values(observation), compiled.agent.scale.unit.item()
    compiled.agent.scale.observe(np.float32([1e5]), np.zeros(1, np.uint8))
    compiled.agent.prepare()
    assert compiled.agent.scale.unit.item() > 1000 * unit
    np.testing.assert_allclose(policy.values(observation), before, rtol=1e-4)


def test_targets_worked_out_on_paper():
    reward, discount = torch.tensor([1.0, 2.0]), torch.tensor([0.5, 0.0])
    online, target = torch.tensor([[9.0, 0.0], [0.0, 9.0]]), torch.tensor([[2.0, 6.0], [3.0, 4.0]])
    assert (reward + discount * gather_action(target, masked_argmax(target, None))).tolist() == [4, 2]
    assert (reward + discount * gather_action(target, masked_argmax(online, None))).tolist() == [2, 2]


def test_huber_loss_and_its_slope_worked_out_on_paper():
    error = torch.tensor([-3.0, 0.5, 2.0], requires_grad=True)
    losses = huber_loss(error, 1.0)
    assert losses.tolist() == [2.5, 0.125, 1.5]
    assert torch.autograd.grad(losses.sum(), error)[0].tolist() == [-1, 0.5, 1]


def test_a_column_of_predictions_cannot_meet_a_row_of_targets():
    with pytest.raises(ValueError, match=r"\[4, 1\].*\[4\]"):
        td_error(torch.zeros(4, 1), torch.zeros(4))
