"""Loss terms of the user's own."""

import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from relive.core import import_paths
from relive.core.errors import ReliveError
from relive.core.observation_spec import MASK, ObservationSpec
from relive.core.types import Batch, Field, nest
from relive.nets.user_module import channels_first

Values = Callable[[nn.Module, dict[str, Tensor]], Tensor]

_USAGE = "extra_loss must be a function f(network, batch, values) that returns a scalar tensor, or a dict of them"


class ExtraLoss:
    """Calls the user's `extra_loss`, and checks what it returns."""

    def __init__(self, function: Any, online: nn.Module, values: Values, obs_spec: ObservationSpec) -> None:
        called = function.forward if isinstance(function, nn.Module) else function
        if inspect.isbuiltin(called) or not import_paths.takes(called, 3):
            raise ReliveError(f"{_USAGE}.")
        if isinstance(function, nn.Module) and any(weight.requires_grad for weight in function.parameters()):
            raise ReliveError("extra_loss has weights, which nothing would train. Put them in encoder or network.")
        self._function = function
        self._fields = obs_spec.features
        self._network = _AsTheUserSeesIt(online, values, obs_spec.features)

    def __call__(self, batch: Batch, values: Tensor) -> dict[str, Tensor]:
        """Returns the loss terms, under the names by which they are logged."""
        nested = dataclasses.replace(
            batch,
            observation=nest(self._fields, channels_first(self._fields, batch.observation)),
            next_observation=nest(self._fields, channels_first(self._fields, batch.next_observation)),
        )
        sides = ((nested.observation, batch.observation), (nested.next_observation, batch.next_observation))
        self._network.masks = [(shown, whole[MASK]) for shown, whole in sides if MASK in whole]
        try:
            result = self._function(self._network, nested, values)
        finally:
            self._network.masks = []
        terms = {f"loss_{name}": term for name, term in result.items()} if isinstance(result, dict) else None
        terms = terms or {"extra_loss": result}
        for name, term in terms.items():
            if not isinstance(term, Tensor) or term.numel() != 1:
                found = f"has shape {list(term.shape)}" if isinstance(term, Tensor) else f"is a {type(term).__name__}"
                raise ReliveError(f"{_USAGE}, but {name} {found}. Take its .mean() with torch.")
        if not any(term.requires_grad for term in terms.values()):
            raise ReliveError("extra_loss does not depend on the network's weights. Compute it from values or network.")
        return {name: term.reshape(()) for name, term in terms.items()}


class _AsTheUserSeesIt(nn.Module):
    """The online network, taking observations in the shape of their space."""

    def __init__(self, online: nn.Module, values: Values, fields: tuple[Field, ...]) -> None:
        super().__init__()
        self.online = online
        self._values = values
        self._fields = fields
        # The batch's own observations get their masks back, so that the dueling mean is the one that is trained.
        self.masks: list[tuple[Any, Tensor]] = []

    def forward(self, observation: Any) -> Any:
        def leaf(field: Field) -> Any:
            part = functools.reduce(operator.getitem, field.path, observation)
            return part.permute(0, 2, 3, 1) if field.is_image else part

        mask = next(({MASK: legal} for shown, legal in self.masks if shown is observation), {})
        return self._values(self.online, {field.name: leaf(field) for field in self._fields} | mask)
