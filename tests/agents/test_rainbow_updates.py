"""Updates with each head, Munchausen targets, masks and weights, against the papers' loops with torch.optim."""

import copy
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from torch.nn import functional
from toy_envs import box

import relive
from relive.agents.default_rules import sized
from relive.core.observation_spec import MASK, ObservationSpec
from relive.core.schedules import Counters
from relive.core.types import Batch, Steps
from relive.envs.spaces import Spaces, fields_of
from relive.training.compiled_agent import CompiledAgent

FEATURES, ACTIONS, ROWS, WIDTH, UPDATES = 4, 3, 6, 8, 6
C51 = dict(head="categorical", atoms=7, value_min=-6, value_max=9)
QR, IQN = dict(head="quantile", quantiles=5), dict(head="implicit", quantiles=4)
SOFT = dict(munchausen=True, munchausen_temperature=0.3, munchausen_clip=0.3)
SINGLE, STREAMS = dict(double=False), dict(dueling_streams=True)
MASKED, WEIGHTED, TRACED = dict(masked=True), dict(weighted=True), dict(executor="native")
CASES = {
    "masks": MASKED,
    "masks, single": MASKED | SINGLE,
    "weights": WEIGHTED,
    "streams": STREAMS,
    "epsilon in root": dict(optimizer="rmsprop", rmsprop_epsilon=0.01, rmsprop_epsilon_in_root=True),
    "munchausen": SOFT | SINGLE,
    "munchausen, everything": SOFT | MASKED | WEIGHTED | STREAMS | TRACED,
    "qr without smoothing": QR | dict(quantile_kappa=0),
}
for name, head in dict(c51=C51, qr=QR, iqn=IQN).items():
    CASES[name] = head
    CASES[f"{name}, plain"] = head | SINGLE | dict(dueling=False)
    CASES[f"{name}, masks"] = head | MASKED | WEIGHTED
    CASES[f"{name}, munchausen"] = head | SOFT | SINGLE
    CASES[f"{name}, everything"] = head | SOFT | MASKED | WEIGHTED | STREAMS | TRACED


class PlainNetwork(nn.Module):
    """For one observation: [actions, atoms or quantiles or 1]. Its layers come in the order of relive's weights."""

    def __init__(self, s):
        super().__init__()
        self.s, self.width = s, {"categorical": s.atoms, "quantile": s.quantiles}.get(s.head, 1)
        self.body = nn.Sequential(nn.Linear(FEATURES, WIDTH), nn.Tanh())
        if s.dueling_streams:
            self.for_value, self.for_advantage = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
            self.advantage, self.value = nn.Linear(WIDTH, ACTIONS * self.width), nn.Linear(WIDTH, self.width)
        else:
            self.body.extend([nn.Linear(WIDTH, WIDTH), nn.Tanh()])
            self.both = nn.Linear(WIDTH, (s.dueling + ACTIONS) * self.width)
        self.cosines = nn.Linear(64, WIDTH) if s.head == "implicit" else None

    def forward(self, seen, legal, taus):
        x = self.body(seen)[None]
        if self.cosines:
            x = x * self.cosines(torch.cos(math.pi * torch.outer(taus, torch.arange(64.0)))).relu()
        if self.s.dueling_streams:
            x = torch.cat([self.value(self.for_value(x).tanh()), self.advantage(self.for_advantage(x).tanh())], 1)
        else:
            x = self.both(x)
        x = x.T.reshape(self.s.dueling + ACTIONS, -1)
        return x[0] + x[1:] - x[1:][legal].mean(0) if self.s.dueling else x


class PlainAgent:
    """Shares nothing with relive but the first weights and the fractions that are drawn."""

    def __init__(self, s, first_weights, unit):
        self.s, self.unit, self.online = s, unit, PlainNetwork(s)
        for ours, theirs in zip(self.online.parameters(), first_weights, strict=True):
            ours.data = theirs.detach().clone()
        self.target = copy.deepcopy(self.online)
        self.optimizer = torch.optim.Adam(self.online.parameters(), s.learning_rate, eps=s.adam_epsilon)
        self.squares = [torch.zeros_like(weight) for weight in self.online.parameters()]
        self.atoms = torch.linspace(s.value_min, s.value_max, s.atoms) / unit if s.head == "categorical" else None

    def values(self, network, seen, legal):
        outputs = network(seen, legal, (torch.arange(32) + 0.5) / 32)
        values = outputs.mean(1) if self.atoms is None else outputs.softmax(1) @ self.atoms
        return values.masked_fill(~legal, -math.inf)

    @torch.no_grad()
    def wanted(self, now, action, reward, discount, after, taus):
        """The returns, or the chances of the atoms; and their mean, before any projection."""
        s, legal = self.s, after[1].nonzero()[:, 0].tolist()
        values, outputs = self.values(self.online if s.double else self.target, *after), self.target(*after, taus)
        policy, bonuses = functional.one_hot(values.argmax(), ACTIONS), torch.zeros(ACTIONS)
        if s.munchausen:
            tau = s.munchausen_temperature
            policy, bonuses = (values / tau).softmax(0), -tau * (values / tau).log_softmax(0)
            log_prob = (self.values(self.target, *now) / tau).log_softmax(0)[action]
            reward = reward + s.munchausen_alpha * max(tau * log_prob, -s.munchausen_clip)
        if self.atoms is None:
            returns = reward + discount * sum(policy[a] * (outputs[a] + bonuses[a]) for a in legal)
            return returns, returns.mean()

        probs, spacing = torch.zeros(s.atoms), self.atoms[1] - self.atoms[0]
        following = sum(policy[a] * outputs[a].softmax(0) for a in legal)
        atoms = self.atoms + sum(policy[a] * bonuses[a] for a in legal)
        for atom, probability in zip(atoms, following, strict=True):
            place = ((reward + discount * atom - self.atoms[0]) / spacing).clamp(0, s.atoms - 1).item()
            below = min(int(place), s.atoms - 2)
            probs[below] += probability * (below + 1 - place)
            probs[below + 1] += probability * (place - below)
        return probs, reward + discount * atoms @ following

    def loss(self, outputs, wanted, taus):
        s = self.s
        if s.head == "scalar":
            return (wanted - outputs).square()[0] / 2
        if s.head == "categorical":
            return functional.cross_entropy(outputs, wanted)
        loss = 0
        for i, quantile in enumerate(outputs):
            fraction = taus[i] if s.head == "implicit" else (2 * i + 1) / (2 * s.quantiles)
            sizes = functional.smooth_l1_loss(
                quantile.expand_as(wanted), wanted, reduction="none", beta=s.quantile_kappa
            )
            loss = loss + torch.where(wanted < quantile, (1 - fraction) * sizes, fraction * sizes).mean()
        return loss

    def update(self, batch, generator):
        s, total, priorities = self.s, 0, []
        for_target, for_online = (torch.rand(ROWS, s.quantiles or 1, generator=generator) for _ in range(2))
        for i, action in enumerate(batch.action):
            now, after = (
                (
                    torch.tensor(side["observation"][i]),
                    torch.tensor(side[MASK][i] if MASK in side else [True] * ACTIONS),
                )
                for side in (batch.observation, batch.next_observation)
            )
            reward, discount = float(batch.reward[i] / self.unit), float(batch.discount[i])
            wanted, target = self.wanted(now, action, reward, discount, after, for_target[i])
            outputs = self.online(*now, for_online[i])[action]
            loss = self.loss(outputs, wanted, for_online[i])
            value = outputs.mean() if self.atoms is None else outputs.softmax(0) @ self.atoms
            priority = loss if s.priority_by == "loss" else (target - value).abs()
            total = total + loss * (1 if batch.weight is None else float(batch.weight[i])) / ROWS
            priorities.append(priority.item())
        self.optimizer.zero_grad()
        total.backward()
        with torch.no_grad():
            if s.optimizer == "adam":
                self.optimizer.step()
            else:  # torch.optim has no form with the epsilon under the root
                for weight, square in zip(self.online.parameters(), self.squares, strict=True):
                    square.lerp_(weight.grad**2, 1 - s.rmsprop_decay)
                    weight -= s.learning_rate * weight.grad / (square + s.rmsprop_epsilon).sqrt()
            for twin, weight in zip(self.target.parameters(), self.online.parameters(), strict=True):
                twin.lerp_(weight, s.tau)
        return total.item(), priorities


def refill(batch, rng):
    batch.action[:], batch.reward[:] = rng.integers(ACTIONS, size=ROWS), rng.normal(0, 4, ROWS)
    batch.discount[:] = rng.choice([0, 0.9, 0.99], ROWS)
    if batch.weight is not None:
        batch.weight[:] = rng.random(ROWS)
    for side in (batch.observation, batch.next_observation):
        side["observation"][:] = rng.normal(size=(ROWS, FEATURES))
        if MASK in side:
            side[MASK][:] = (rng.random((ROWS, ACTIONS)) < 0.4) | np.eye(ACTIONS, dtype=bool)[batch.action]


def assert_agree(masked=False, weighted=False, executor="eager", **switches):
    # A large epsilon makes Adam's step follow the gradient's size, so that a wrong scale shows.
    replay_ratio = dict(learning_rate=0.05, learning_rate_schedule="constant", tau=0.1)
    replay_ratio |= {} if "optimizer" in switches else dict(adam_epsilon=0.01)
    layers = dict(hidden=(WIDTH, WIDTH), activation="tanh", layer_norm=False, normalize_observations=False)
    settings = sized(relive.DQN(**replay_ratio, **layers, **switches), steps=100, replay_rows=100)
    obs_spec = ObservationSpec(fields_of(box(FEATURES)), (ACTIONS,), masked=masked)
    compiled = CompiledAgent(
        settings, Spaces(box(FEATURES), spaces.Discrete(ACTIONS), obs_spec), 0, executor, threads=1
    )

    now, after = ({field.name: field.zeros(ROWS) for field in obs_spec.seen} for _ in range(2))
    reward, discount, weight = np.zeros((3, ROWS), np.float32)
    batch = Batch(now, np.zeros(ROWS, np.int64), reward, discount, after, weight if weighted else None)
    updater, rng, flags = compiled.updaters[0], np.random.default_rng(0), np.zeros(ROWS, np.uint8)
    refill(batch, rng)
    updater.compile(compiled.engine, batch, ["priority"] * weighted)
    compiled.agent.observe(Steps(flags.astype(int), flags, batch.action, reward, now))
    compiled.agent.prepare()
    plain = PlainAgent(settings, compiled.agent.online.parameters(), float(np.sqrt(np.mean(reward**2))))

    for _ in range(UPDATES):
        refill(batch, rng)
        loss, priorities = plain.update(batch, torch.Generator().set_state(compiled.engine.generator))
        updater.step(Counters())
        assert updater.take_metric_totals()[0] == pytest.approx(loss, rel=1e-3)
        if weighted:
            np.testing.assert_allclose(updater.latest["priority"], priorities, rtol=1e-3, atol=1e-4)

    assert compiled.engine.executor == executor
    for ours, theirs in ((compiled.agent.online, plain.online), (compiled.agent.target, plain.target)):
        for found, expected in zip(ours.state_dict().values(), theirs.state_dict().values(), strict=True):
            np.testing.assert_allclose(found, expected, atol=2e-4)
    legal = torch.tensor(now[MASK][0] if masked else [True] * ACTIONS)
    acted = compiled.agent.act({name: torch.tensor(column[:1]) for name, column in now.items()})
    values = plain.values(plain.online, torch.tensor(now["observation"][0]), legal).detach() * plain.unit
    np.testing.assert_allclose(acted["values"][0][legal], values[legal], atol=2e-3)
    assert acted["action"] == values.argmax()


def test_rainbows_priority_is_the_loss():
    assert_agree(weighted=True, prioritized=True, priority_by="loss", head="quantile", quantiles=3)


@pytest.mark.parametrize("name", CASES)
def test_updates_agree_with_a_plain_agent(name):
    assert_agree(**CASES[name])
