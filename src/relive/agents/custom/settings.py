"""The base of an algorithm that is written outside relive. docs/guides/extending.md has the rules."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from relive.agents.settings.exploration import EpsilonSettings
from relive.agents.settings.network import NetworkSettings
from relive.core.errors import ReliveError
from relive.settings.base import Description, setting

if TYPE_CHECKING:
    from torch import Tensor, nn

    from relive.envs.spaces import Spaces

_WRITTEN_BY_THE_USER = ("networks", "losses", "act")


class Algorithm(NetworkSettings, EpsilonSettings):
    """The base of a custom algorithm: declare settings with `relive.setting`; write `networks`, `losses`, `act`."""

    continuous: ClassVar[bool] = False  # the kind of action that it takes
    idle: ClassVar[Mapping[str, str]] = {
        "clamp_targets": "the targets are the algorithm's own",
        "conditioning": "the layers are the algorithm's own",
    }

    action_noise_sigma: float = setting(
        0.2,
        "Standard deviation of the exploration noise, for continuous actions from -1 to 1.",
        actions="continuous",
        at_least=0,
    )
    action_noise_share: float = setting(1.0, "Fraction of steps that get exploration noise.", at_least=0, at_most=1)

    def __init_subclass__(cls) -> None:
        """One of relive's settings that is declared again keeps its type and its limits, and may gain more."""
        parent = next(base for base in cls.__mro__[1:] if issubclass(base, Algorithm))
        for name in [name for name in vars(cls) if name in parent.describe()]:
            default, details = vars(cls)[name], {}
            if isinstance(default, dataclasses.Field):
                details = _additions(name, default.metadata["description"], parent.describe()[name])
                default = default.metadata["description"].default
            setattr(cls, name, parent.override(name, parent.converted(name, default), **details))
            cls.__annotations__ = inspect.get_annotations(cls) | {name: parent.kinds()[name]}

    def networks(self, features: int, actions: int) -> dict[str, "nn.Module"]:
        """Returns the networks by name. Each gets an optimiser and a target network.

        `actions` is the number of discrete actions, or a continuous action's size.
        """
        raise NotImplementedError

    def losses(self, online: Any, target: Any, batch: Any) -> dict[str, "Tensor"]:
        """Returns each network's loss under its name, [batch]. Any other entry is logged."""
        raise NotImplementedError

    def act(self, online: Any, observation: "Tensor") -> "Tensor":
        """Returns the Q-values, [batch, actions]; or, if `continuous`, the action from -1 to 1, [batch, size]."""
        raise NotImplementedError

    def dense(self, inputs: int, outputs: int) -> "nn.Module":
        """Returns the MLP that hidden, activation and layer_norm describe, with a linear output layer."""
        from torch import nn

        from relive.nets.mlp import dense_layers

        layers = dense_layers(inputs, self.hidden, self.activation, self.layer_norm, nn.Linear)
        return layers.append(nn.Linear((inputs, *self.hidden)[-1], outputs))

    def check_actions(self, spaces: "Spaces") -> None:
        name = type(self).__name__
        if missing := [one for one in _WRITTEN_BY_THE_USER if getattr(type(self), one) is getattr(Algorithm, one)]:
            raise ReliveError(
                f"{name} has no method {' or '.join(missing)}. docs/guides/extending.md says what to write."
            )
        if spaces.actions.is_mixed:
            raise ReliveError(f"{name} takes discrete or continuous actions, not both. Use sac, td3 or ppo.")
        if self.continuous != spaces.actions.is_continuous:
            raise ReliveError(
                f"{name} takes {'continuous' if self.continuous else 'discrete'} actions, but the space is "
                f"{spaces.action_space}. Use another agent, or give the class continuous = {not self.continuous}."
            )
        super().check_actions(spaces)


def _additions(name: str, own: Description, inherited: Description) -> dict[str, Any]:
    blank = vars(Description(own.default, ""))
    details = {key: value for key, value in vars(own).items() if key != "default" and value != blank[key]}
    for bound, tighter in (("at_least", max), ("above", max), ("at_most", min), ("below", min)):
        limit = getattr(inherited, bound)
        if bound in details and limit is not None and tighter(limit, details[bound]) != details[bound]:
            raise ReliveError(f"{name} is one of relive's settings, whose {bound}={limit} can only be tightened.")
    return details
