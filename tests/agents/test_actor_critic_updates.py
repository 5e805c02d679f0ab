"""The actor-critics' traced and eager updates against the same written the plain way, with torch.optim."""

import copy
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import distributions, nn

import relive
from relive.agents.default_rules import sized
from relive.core.schedules import Counters
from relive.core.types import Steps
from relive.envs.spaces import Spaces
from relive.nets.branches import Branches
from relive.ops.sampling import gumbel, smoothed, squashed_gaussian
from relive.replay.buffer import ReplayBuffer
from relive.training.compiled_agent import CompiledAgent
from relive.training.learner import Learner

FEATURES, SIZE, ROWS, UPDATES, GAMMA = 5, 3, 16, 24, 0.9
COMMON = dict(
    hidden=(12, 10), actor_hidden=(9,), batch_size=ROWS, learning_rate=3e-3, learning_rate_schedule="constant",
    normalize_observations=False, normalize_rewards=False, gamma=GAMMA, warmup_steps=0, updates_per_step=1,
    adam_epsilon=1e-4, layer_norm=True,  # so large an epsilon that a gradient of mere rounding makes no step
)  # fmt: skip
DISCRETE, MASKED = {"discrete": True}, {"discrete": True, "action_masks": True}
CASES = {
    "ddpg": (relive.DDPG, {}),
    "ddpg with a penalty": (relive.DDPG, dict(action_penalty=0.7, actor_learning_rate=5e-4, tau=0.3)),
    "ddpg with clamped targets": (relive.DDPG, dict(clamp_targets=True, layer_norm=False)),
    "ddpg, discrete": (relive.DDPG, DISCRETE | dict(action_penalty=0.1)),
    "td3": (relive.TD3, dict(target_noise_sigma=0.6, target_noise_clip=0.4)),
    "td3 with priorities": (relive.TD3, dict(prioritized=True, critics=3, actor_every_updates=3)),
    "sac": (relive.SAC, dict(actor_every_updates=1, temperature_start=0.5)),
    "sac, delayed": (relive.SAC, dict(actor_every_updates=2, critics=1, target_entropy_per_element=0.68)),
    "sac, fixed temperature": (relive.SAC, dict(learn_temperature=False, entropy_in_targets=False, critics=3)),
    "sac with batch norm": (relive.SAC, dict(batch_norm=True)),
    "sac, discrete": (relive.SAC, DISCRETE | dict(temperature_start=0.5)),
    "sac, masked": (relive.SAC, MASKED | dict(temperature_start=0.5, target_entropy_share=0.999)),
}


def plain(*parts):
    layers = [one for part in parts for one in part.modules() if not list(one.children())]
    return copy.deepcopy(nn.Sequential(*(one for one in layers if not isinstance(one, Branches))))


def squashed(center, spread):
    return distributions.TransformedDistribution(distributions.Normal(center, spread), distributions.TanhTransform(1))


class Plain:
    def __init__(self, agent, settings, is_discrete, reward_range):
        self.settings, self.is_discrete, self.is_sac = settings, is_discrete, isinstance(settings, relive.SAC)
        self.actor, self.critics = plain(agent.actor), nn.ModuleList(map(plain, agent.critics.members))
        self.target_actor, self.target_critics = copy.deepcopy(self.actor), copy.deepcopy(self.critics)
        self.log_alpha = torch.tensor(math.log(settings.temperature_start) if self.is_sac else 0.0, requires_grad=True)
        self.value_range = [min(reward_range[0], 0) / (1 - GAMMA), max(reward_range[1], 0) / (1 - GAMMA)]
        actor_rate = settings.actor_learning_rate or settings.learning_rate
        self.optimizers = [
            torch.optim.Adam(self.critics.parameters(), settings.learning_rate, eps=1e-4),
            torch.optim.Adam(self.actor.parameters(), actor_rate, eps=1e-4),
            torch.optim.Adam([self.log_alpha], getattr(settings, "temperature_learning_rate", 1)),
        ]
        self.count = 0

    def policy(self, actor, observation):
        """The action or the chances, the entropy, and what is penalised."""
        outputs = actor(observation["observation"])
        if self.is_discrete:
            logits = outputs.masked_fill(~observation["@mask"], -math.inf) if "@mask" in observation else outputs
            choice = distributions.Categorical(logits=logits)
            return choice.probs, choice.entropy(), outputs
        if not self.is_sac:
            return outputs.tanh(), 0, outputs.tanh()
        center, free = outputs.chunk(2, 1)
        choice = squashed(center, torch.exp(-8 + 9 * torch.sigmoid(free + math.log(7.8 / 1.2))))
        action = choice.rsample()
        return action, -choice.log_prob(action).sum(1), action

    def values(self, critics, observation, action):
        inputs = observation if self.is_discrete else torch.cat([observation, action], 1)
        return torch.stack([critic(inputs) for critic in critics])

    def worth(self, values, action):
        lowest = values.min(0).values
        return (lowest * action).sum(1) if self.is_discrete else lowest[:, 0]

    def step(self, optimizer, loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    @torch.no_grad()
    def follow(self, target, online):
        for old, new in zip(target.parameters(), online.parameters(), strict=True):
            old.lerp_(new, self.settings.tau)

    def update(self, observation, action, reward, discount, next_observation, weight):
        settings, alpha = self.settings, self.log_alpha.detach().exp() * self.is_sac
        now, then = observation["observation"], next_observation["observation"]
        with torch.no_grad():
            next_action, entropy, _ = self.policy(self.actor if self.is_sac else self.target_actor, next_observation)
            if getattr(settings, "target_noise_sigma", 0):
                noise = torch.randn_like(next_action) * settings.target_noise_sigma
                next_action = next_action + noise.clamp(-settings.target_noise_clip, settings.target_noise_clip)
                next_action = next_action.clamp(-1, 1)
        if getattr(settings, "batch_norm", False):
            both = self.values(self.critics.train(), torch.cat([now, then]), torch.cat([action, next_action]))
            values, next_values = both[:, :ROWS], both[:, ROWS:].detach()
        else:
            values = self.values(self.critics, now, action)
            next_values = self.values(self.target_critics, then, next_action).detach()
        following = self.worth(next_values, next_action) + alpha * entropy * getattr(settings, "entropy_in_targets", 0)
        following = following.clamp(*self.value_range) if settings.clamp_targets else following
        taken = values[:, range(ROWS), action] if self.is_discrete else values[..., 0]
        errors = taken - reward - discount * following
        self.step(self.optimizers[0], (weight * errors**2 / 2).mean(1).sum())
        self.follow(self.target_critics, self.critics)

        self.count += 1
        if self.count % settings.actor_every_updates == 0:
            chosen, entropy, size = self.policy(self.actor, observation)
            judges = self.critics.eval() if self.is_sac else self.critics[:1]
            gain = self.worth(self.values(judges, now, chosen), chosen) + alpha * entropy
            self.step(self.optimizers[1], settings.action_penalty * (size**2).mean() - gain.mean())
            self.follow(self.target_actor, self.actor)
            if self.is_sac and settings.learn_temperature:
                legal = observation["@mask"].sum(1) if "@mask" in observation else torch.tensor(SIZE)
                wanted = settings.target_entropy_share * legal.log()
                wanted = wanted if self.is_discrete else settings.target_entropy_per_element * SIZE
                self.step(self.optimizers[2], (self.log_alpha * (entropy.detach() - wanted)).mean())
        return errors.detach().abs().mean(0)


def tensors(value):
    return {name: torch.tensor(one) for name, one in value.items()} if isinstance(value, dict) else torch.tensor(value)


@pytest.mark.parametrize("executor", ["native", "eager"])
@pytest.mark.parametrize("name", CASES)
def test_updates_agree_with_plain_pytorch(name, executor):
    kind, changes = CASES[name]
    is_discrete = "discrete" in changes
    settings = kind(**COMMON | {name: value for name, value in changes.items() if name != "discrete"})
    settings = sized(settings, steps=1000, replay_rows=100)
    task = Spaces(spaces.Box(-9, 9, (FEATURES,)), spaces.Discrete(SIZE) if is_discrete else spaces.Box(-1, 1, (SIZE,)))
    task = task.seen_through(settings.obs_spec(task))
    compiled = CompiledAgent(settings, task, 0, executor, 1)
    learner = Learner(
        compiled, compiled.samplers(ReplayBuffer(task.obs_spec.stored, task.actions.stored_field, 100), 0)
    )

    rng, steps = np.random.default_rng(0), Steps.empty(60, task.obs_spec.stored, task.actions.stored_field)
    steps.observation["observation"][:] = rng.normal(size=(60, FEATURES))
    steps.action[:] = [task.actions.sample(None, rng) for _ in range(60)]
    steps.flags[::6], steps.flags[5::12] = 1, 2
    steps.reward[:] = rng.uniform(-0.004, 0.001, 60) if settings.clamp_targets else rng.normal(size=60)
    if settings.action_masks:
        steps.observation["@mask"][:] = np.arange(SIZE) != rng.integers(SIZE + 1, size=(60, 1))
    learner.store(steps)
    rewards = steps.reward[steps.flags != 1]
    twin = Plain(compiled.agent, settings, is_discrete, (rewards.min(), rewards.max()))
    first = copy.deepcopy(twin)

    counters, batch = Counters(), learner.sampler.batch
    with torch.random.fork_rng():
        torch.set_rng_state(compiled.engine.generator.clone())
        for _ in range(UPDATES):
            counters.steps += 1
            learner.learn(counters, False)
            parts = (batch.observation, batch.action, batch.reward, batch.discount, batch.next_observation)
            errors = twin.update(*map(tensors, parts), 1 if batch.weight is None else torch.tensor(batch.weight))
            if settings.prioritized:
                np.testing.assert_allclose(compiled.updaters[0].latest["priority"], errors, atol=1e-4)

    agent = compiled.agent
    pairs = [(agent.actor, twin.actor), (agent.critics, twin.critics)]
    pairs += [(agent.target_actor, twin.target_actor), (agent.target_critics, twin.target_critics)]
    for ours, theirs in (pair for pair in pairs if pair[0]):
        for one, other in zip(ours.state_dict().values(), theirs.state_dict().values(), strict=True):
            np.testing.assert_allclose(one, other, atol=5e-5, rtol=1e-4)
    assert (twin.actor[0].weight - first.actor[0].weight).abs().max() > 2e-3
    if agent.temperature:
        assert agent.temperature.log_value.item() == pytest.approx(twin.log_alpha.item(), abs=1e-4)
        assert (twin.log_alpha != first.log_alpha) == settings.learn_temperature
    assert compiled.engine.executor == executor


@pytest.mark.parametrize("center", [0.0, 1.5, -4.0, 9.0, -30.0, 200.0])
@pytest.mark.parametrize("log_std", [-8.0, -1.0, 1.0])
def test_the_squashed_density_is_torchs_even_where_tanh_has_rounded_to_its_bound(center, log_std):
    draws = torch.linspace(-3, 3, 12).reshape(6, 2)
    ours = [torch.full((6, 2), value, requires_grad=True) for value in (center, log_std)]
    action, log_density = squashed_gaussian(*ours, draws)

    theirs = [one.detach().double().requires_grad_() for one in ours]
    choice = squashed(theirs[0], theirs[1].exp())
    drawn = choice.transforms[0](theirs[0] + theirs[1].exp() * draws)  # which remembers what it was given
    expected = choice.log_prob(drawn).sum(1)
    np.testing.assert_allclose(action.detach(), drawn.detach(), atol=1e-6)
    np.testing.assert_allclose(log_density.detach(), expected.detach(), rtol=1e-5, atol=1e-5)
    slopes = torch.autograd.grad(log_density.sum(), ours), torch.autograd.grad(expected.sum(), theirs)
    for one, other in zip(*slopes, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-4)


def test_the_squashed_density_integrates_to_one():
    draws = torch.linspace(-7, 7, 20_001, dtype=torch.float64)[:, None]
    action, log_density = squashed_gaussian(torch.full_like(draws, 0.7), torch.full_like(draws, -0.3), draws)
    assert torch.trapezoid(log_density.exp(), action[:, 0]).item() == pytest.approx(1, abs=1e-5)


def test_smoothing_clips_the_noise_and_then_the_action():
    found = smoothed(torch.tensor([0.0, 0.0, 0.9]), torch.tensor([1.0, -9.0, 1.0]), sigma=0.2, clip=0.5)
    assert found.tolist() == pytest.approx([0.2, -0.5, 1.0])


def test_gumbel_noise_draws_from_the_softmax():
    torch.manual_seed(0)
    logits = torch.tensor([0.1, 0.3, 0.6]).log().expand(20_000, 3)
    shares = (logits + gumbel(logits)).argmax(1).bincount() / 20_000
    assert shares.tolist() == pytest.approx([0.1, 0.3, 0.6], abs=0.015)
