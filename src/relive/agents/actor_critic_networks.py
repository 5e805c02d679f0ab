"""Builds an actor-critic's networks from its settings."""

from torch import nn

from relive.agents.actor_critic_settings import DDPG, SAC, ActorCriticSettings
from relive.agents.encoding import encoder_for
from relive.agents.offline_settings import IQL
from relive.agents.policy_forms import Deterministic, PolicyForm, Softmax, SquashedGaussian
from relive.envs.spaces import Spaces
from relive.nets.critics import Actor, Critics
from relive.nets.dense import batch_normed_layers, dense_layers
from relive.nets.heads import ValueHead
from relive.nets.inputs import Inputs

IMAGE_FEATURES = 64  # beside thousands of them, a critic would hardly notice a continuous action


def policy_form(settings: ActorCriticSettings, spaces: Spaces) -> PolicyForm:
    if spaces.actions.count:
        return Softmax(spaces.actions.count)
    if isinstance(settings, DDPG):
        return Deterministic(spaces.actions.size, settings.target_noise_sigma, settings.target_noise_clip)
    return SquashedGaussian(spaces.actions.size) if isinstance(settings, SAC) else Deterministic(spaces.actions.size)


def actor_and_critics(
    settings: ActorCriticSettings, spaces: Spaces, inputs: Inputs, actor_outputs: int
) -> tuple[Actor, Critics]:
    actions, hidden = spaces.actions, settings.hidden
    encoder, features = encoder_for(settings, spaces, inputs, IMAGE_FEATURES if actions.size else None)

    def layers(width: int, hidden: tuple[int, ...]) -> nn.Module:
        return dense_layers(width, hidden, settings.activation, settings.layer_norm, nn.Linear)

    def critic() -> nn.Module:
        width = features + actions.size
        is_batch_normed = isinstance(settings, SAC) and settings.batch_norm
        dense = batch_normed_layers(width, hidden, settings.activation) if is_batch_normed else layers(width, hidden)
        return nn.Sequential(dense, ValueHead((width, *hidden)[-1], actions.count or 1, dueling=False))

    actor_hidden = hidden if settings.actor_hidden is None else settings.actor_hidden
    actor = Actor(layers(features, actor_hidden), (features, *actor_hidden)[-1], actor_outputs)
    critics = Critics(encoder, critic, settings.critics)
    if isinstance(settings, IQL):
        head = ValueHead((features, *hidden)[-1], 1, dueling=False)
        critics.state_value = nn.Sequential(layers(features, hidden), head)
    return actor, critics
