"""The first part of every agent's network: from the fields of an observation to one vector of features."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from relive.agents.network_settings import NetworkSettings
from relive.envs.images import is_picture
from relive.envs.spaces import Spaces, space_of
from relive.nets.custom import Custom, as_users_see
from relive.nets.encoders import Encoders, ImageEncoder
from relive.nets.inputs import Inputs


def example_inputs(spaces: Spaces, inputs: Inputs) -> dict[str, Tensor]:
    rng = np.random.default_rng(0)
    example: dict[str, Tensor] = inputs({one.name: torch.from_numpy(one.examples(3, rng)) for one in spaces.view.seen})
    return example


def known_to_users(spaces: Spaces) -> dict[str, Any]:
    """What the maker of a user's module may ask for."""
    view = spaces.view
    observation_space = (
        spaces.observation_space if view.features == view.given else space_of(as_users_see(view.features))
    )
    actions = spaces.actions.count or spaces.actions.size
    return {"observation_space": observation_space, "action_space": spaces.action_space, "actions": actions}


def encoder_for(
    settings: NetworkSettings, spaces: Spaces, inputs: Inputs, image_features: int | None = None
) -> tuple[nn.Module, int]:
    """The encoder and its width. With `image_features`, each image is narrowed to that many, between -1 and 1."""
    fields, example = spaces.view.features, example_inputs(spaces, inputs)
    if settings.encoder is not None:
        own = Custom(settings.encoder, "encoder", fields, **known_to_users(spaces))
        return own, own.output_width(example)

    images: dict[str, nn.Module] = {}
    for field in (field for field in fields if field.is_image):
        usual = "small" if is_picture(field.shape) else "grid"
        images[field.name] = layers = ImageEncoder(settings.image_encoder or usual, field.shape)
        if image_features:
            narrowing = nn.Linear(layers(example[field.name]).shape[1], image_features)
            images[field.name] = nn.Sequential(layers, narrowing, nn.LayerNorm(image_features), nn.Tanh())
    encoder = Encoders([field.name for field in fields], images)
    return encoder, encoder(example).shape[1]
