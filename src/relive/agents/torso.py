"""The first part of every agent's network: from the fields of an observation to one vector of features."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from relive.agents.auxiliary.knowledge.settings import state_count
from relive.agents.settings.base import AgentSettings
from relive.agents.settings.network import NetworkSettings
from relive.core.errors import ReliveError
from relive.core.types import Field
from relive.envs.spaces import Spaces, space_of
from relive.nets.branches import Branches
from relive.nets.conditioning import HeadChoice, ScaleShift, StateFirst
from relive.nets.encoders import Encoders, ImageEncoder, kind_for
from relive.nets.inputs import Inputs
from relive.nets.memory.recurrent import RecurrentEncoder
from relive.nets.memory.traces import Traces, WithTraces
from relive.nets.mlp import ACTIVATIONS, MakeLinear, batch_normed_layers, dense_layers
from relive.nets.scaling.frozen_normalizer import SteadyInputs
from relive.nets.sets import WithSets
from relive.nets.user_module import Custom, as_users_see


def inputs_for(settings: NetworkSettings, spaces: Spaces) -> Inputs:
    """Returns the module that one-hot encodes and normalises stored observations."""
    kind = SteadyInputs if settings.keep_observation_scale else Inputs
    limits = (settings.observation_clip, settings.standard_score_clip)
    inputs = kind(spaces.obs_spec, settings.normalize_observations, settings.random_shift_pixels > 0, *limits)
    if spaces.obs_spec.memory == "traces":
        inputs.traces = Traces(spaces.obs_spec)
    return inputs


def example_inputs(spaces: Spaces, inputs: Inputs) -> dict[str, Tensor]:
    """Returns a made-up batch of three network inputs, for sizing layers."""
    rng = np.random.default_rng(0)
    example: dict[str, Tensor] = inputs(
        {one.name: torch.from_numpy(one.examples(3, rng)) for one in spaces.obs_spec.seen}
    )
    return example


def known_to_users(spaces: Spaces, fields: tuple[Field, ...] | None = None) -> dict[str, Any]:
    """Returns the arguments that a user's module may ask for, if it is given `fields`, by default all."""
    fields = fields or spaces.obs_spec.features
    observation_space = spaces.observation_space if fields == spaces.obs_spec.given else space_of(as_users_see(fields))
    actions = spaces.actions.width
    return {"observation_space": observation_space, "action_space": spaces.action_space, "actions": actions}


def encoder_for(
    settings: NetworkSettings, spaces: Spaces, inputs: Inputs, image_features: int | None = None
) -> tuple[nn.Module, int]:
    """Returns the encoder and its width. With `image_features`, each image is narrowed to that many."""
    logic = settings.logic_fields(spaces.obs_spec)
    example = example_inputs(spaces, inputs)
    apart = {field.name for field in logic if settings.conditioning != "append"}
    fields = tuple(field for field in spaces.obs_spec.features if field.name not in apart)
    if not fields:
        raise ReliveError(f"conditioning={settings.conditioning} leaves no features: all of them are logic states.")
    encoder: nn.Module
    if settings.encoder is not None:
        encoder = own = Custom(settings.encoder, "encoder", fields, **known_to_users(spaces, fields))
        width = own.output_width(example)
    else:
        encoder = plain_encoder(fields, settings.image_encoder, image_features, example)
        width = encoder(example).shape[1]
    if settings.conditioning in ("scale_shift", "heads"):
        encoder = StateFirst(encoder, logic)
        width += state_count(logic)
    if spaces.obs_spec.memory == "traces":
        return WithTraces(encoder), width + spaces.obs_spec.memory_size
    if spaces.obs_spec.memory == "recurrent":
        recurrent = RecurrentEncoder(encoder, width, spaces.obs_spec)
        return recurrent, recurrent.width
    return encoder, width


def plain_encoder(
    fields: tuple[Field, ...],
    kind: str | None = None,
    image_features: int | None = None,
    example: dict[str, Tensor] | None = None,
) -> nn.Module:
    """Returns an encoder that convolves each image, pools each set, and flattens the other fields.

    With an `example` of the inputs, the items of a set are encoded beside the flat fields.
    """
    if sets := [field for field in fields if field.items]:
        others = tuple(field for field in fields if not field.items)
        context = [field for field in others if example and not field.is_image]
        width = sum(example[field.name][0].numel() for field in context) if example else 0
        return WithSets(sets, plain_encoder(others, kind, image_features) if others else None, context, width)
    images: dict[str, nn.Module] = {}
    for field in (field for field in fields if field.is_image):
        images[field.name] = layers = ImageEncoder(kind_for(kind, field.shape), field.shape)
        if image_features:
            narrowing = nn.Linear(layers(torch.zeros(1, *field.shape)).shape[1], image_features)
            images[field.name] = nn.Sequential(layers, narrowing, nn.LayerNorm(image_features), nn.Tanh())
    return Encoders([field.name for field in fields], images)


def dense_for(
    settings: NetworkSettings,
    spaces: Spaces,
    features: int,
    hidden: tuple[int, ...],
    linear: MakeLinear = nn.Linear,
    is_batch_normed: bool = False,
) -> tuple[nn.Module, int]:
    """Returns the MLP that follows the encoder, and its width. `features` counts any inputs added to the encoder's."""
    is_conditioned = settings.conditioning in ("scale_shift", "heads")
    states = state_count(settings.logic_fields(spaces.obs_spec)) if is_conditioned else 0
    features -= states
    if is_batch_normed:
        layers = batch_normed_layers(features, hidden, settings.activation)
    else:
        layers = dense_layers(features, hidden, settings.activation, settings.layer_norm, linear)
    width = (features, *hidden)[-1]
    if settings.conditioning == "heads":
        return HeadChoice(layers, states), states * (width + 1)
    if is_conditioned and not hidden:
        raise ReliveError("conditioning=scale_shift needs a hidden layer to scale and shift. Give hidden one more.")
    return ScaleShift(layers, type(ACTIVATIONS[settings.activation]()), hidden, states) if states else layers, width


def branches_for(settings: AgentSettings, spaces: Spaces) -> Branches:
    """Returns the branches of the action's discrete part; with none, one branch of one choice."""
    discrete = spaces.actions.discrete
    if discrete is None:
        return Branches((1,))
    return Branches(discrete.branches, discrete.counts if discrete.is_joint and settings.action_branches else ())
