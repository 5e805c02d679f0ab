"""Builds an actor-critic's networks from its settings."""

from torch import nn

from relive.agents.actor_critic.settings import DDPG, SAC, ActorCriticSettings
from relive.agents.distributions import (
    ActionDistribution,
    Deterministic,
    SquashedGaussian,
    distribution_for,
)
from relive.agents.offline.settings import IQL
from relive.agents.torso import branches_for, dense_for, encoder_for
from relive.envs.spaces import Spaces
from relive.nets.actor_critic import Critics, PolicyNetwork
from relive.nets.branches import Branches
from relive.nets.heads import ValueHead
from relive.nets.inputs import Inputs

IMAGE_FEATURES = 64  # beside thousands of them, a critic would hardly notice a continuous action


def action_distribution(settings: ActorCriticSettings, spaces: Spaces, branches: Branches) -> ActionDistribution:
    """Returns the distribution that the actor's outputs parametrise."""
    size = spaces.actions.size
    continuous = SquashedGaussian(size) if isinstance(settings, SAC) else Deterministic(size)
    if isinstance(settings, DDPG):
        continuous = Deterministic(size, settings.target_noise_sigma, settings.target_noise_clip)
    return distribution_for(spaces.actions, branches, continuous)


def actor_and_critics(
    settings: ActorCriticSettings, spaces: Spaces, inputs: Inputs, actor_outputs: int
) -> tuple[PolicyNetwork, Critics]:
    """Returns the actor and the critics. The critics own the encoder."""
    actions = spaces.actions
    hidden = settings.hidden
    encoder, features = encoder_for(settings, spaces, inputs, IMAGE_FEATURES if actions.continuous else None)

    def critic(inputs: int, outputs: Branches) -> nn.Module:
        is_batch_normed = isinstance(settings, SAC) and settings.batch_norm
        dense, width = dense_for(settings, spaces, inputs, hidden, is_batch_normed=is_batch_normed)
        return nn.Sequential(dense, ValueHead(width, outputs, dueling=outputs.is_factored or not outputs.is_single))

    actor_hidden = hidden if settings.actor_hidden is None else settings.actor_hidden
    actor = PolicyNetwork(*dense_for(settings, spaces, features, actor_hidden), actor_outputs)
    critics = Critics(
        encoder, lambda: critic(features + actions.size, branches_for(settings, spaces)), settings.critics
    )
    if isinstance(settings, IQL):
        critics.state_value = critic(features, Branches((1,)))
    return actor, critics
