"""Fits a module of the user's into our networks."""

import copy
import inspect
from typing import Any

import torch
from torch import Tensor, nn

from relive import references
from relive.errors import ReliveError
from relive.experience import Field, nest


class Custom(nn.Module):
    """Hands the user's module an observation in the shape of its space: a tensor, or dicts and tuples of them."""

    def __init__(self, code: Any, setting: str, fields: tuple[Field, ...], **arguments: Any) -> None:
        super().__init__()
        self.setting, self.fields = setting, fields
        self.module = _build(references.resolve(code, setting), setting, arguments)

    def forward(self, fields: dict[str, Tensor]) -> Any:
        return self.module(nest(self.fields, fields))

    def output_width(self, example: dict[str, Tensor]) -> int:
        """Also gives lazy layers their sizes."""
        with torch.no_grad():
            output = self.eval()(example)
        rows = len(next(iter(example.values())))
        if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != rows:
            found = f"shape {list(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise ReliveError(
                f"{self.setting} must return a tensor of shape [batch, width], but gave {found} for a batch of {rows}."
            )
        return output.shape[1]


def _build(code: Any, setting: str, arguments: dict[str, Any]) -> nn.Module:
    usage = f"{setting} must be an nn.Module, or a class or function that makes one from ({', '.join(arguments)})"
    if isinstance(code, nn.Module):
        module = copy.deepcopy(code)  # the user's own stays as it was, so a second run starts alike
    elif callable(code):
        parameters = inspect.signature(code).parameters.values()
        named = {one.name: arguments[one.name] for one in parameters if one.name in arguments}
        is_needed = [one.default is one.empty and one.kind <= one.POSITIONAL_OR_KEYWORD for one in parameters]
        others = [one.name for one, needed in zip(parameters, is_needed, strict=True) if needed]
        if unknown := [name for name in others if name not in named]:
            raise ReliveError(f"{usage}. It may leave any of those out, but it also asks for {', '.join(unknown)}.")
        module = code(**named)
    else:
        module = code
    if not isinstance(module, nn.Module):
        raise ReliveError(f"{usage}, not {type(module).__name__}.")
    if any(weight.dtype != torch.float32 or weight.device.type != "cpu" for weight in module.parameters()):
        raise ReliveError(f"{setting} must have float32 weights on the CPU. Call .float().cpu() on it.")
    return module
