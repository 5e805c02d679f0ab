"""Fits a module of the user's into our networks."""

import copy
import inspect
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from relive.core import import_paths
from relive.core.errors import ReliveError
from relive.core.types import Field, nest

Module = TypeVar("Module", bound=nn.Module)


class Custom(nn.Module):
    """Hands the user's module an observation in the shape of its space: a tensor, or dicts and tuples of them."""

    def __init__(self, code: Any, setting: str, fields: tuple[Field, ...], **arguments: Any) -> None:
        super().__init__()
        self.setting = setting
        self.fields = fields
        self.module = _build(import_paths.resolve(code, setting), setting, arguments)

    def forward(self, fields: dict[str, Tensor], *others: Tensor) -> Any:
        # Copies, since the module may change its input in place. They cost nothing in a traced graph.
        copies = {name: values.clone() for name, values in channels_first(self.fields, fields).items()}
        return self.module(nest(self.fields, copies), *(other.clone() for other in others))

    def output_width(self, example: dict[str, Tensor], *others: Tensor) -> int:
        """Returns the width of the module's output, after checking it. This also gives lazy layers their sizes."""
        rows = len(next(iter(example.values())))
        try:
            with torch.enable_grad():
                output = self.eval()(example, *others)
        except Exception as error:
            shapes = ", ".join(
                str(list(one.shape)) for one in [*channels_first(self.fields, example).values(), *others]
            )
            error.add_note(
                f"Your {self.setting} was given a batch of {rows}, of shape {shapes}. Its layers must fit that."
            )
            raise
        if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != rows:
            found = f"shape {list(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise ReliveError(
                f"{self.setting} must return a tensor of shape [batch, width], but gave {found} for a batch of {rows}."
            )
        if output.dtype != torch.float32:
            raise ReliveError(f"{self.setting} must return float32, but gave {output.dtype}. Call .float() on it.")
        is_trainable = any(weight.requires_grad for weight in self.parameters())
        if self.setting == "network" and is_trainable and not output.requires_grad:
            raise ReliveError("No gradient reaches network's weights. Remove .detach() or no_grad from its forward.")
        return output.shape[1]


def channels_first(fields: tuple[Field, ...], values: dict[str, Tensor]) -> dict[str, Tensor]:
    """Returns these fields, with each image as [batch, channels, height, width]."""
    return {
        field.name: values[field.name].permute(0, 3, 1, 2).contiguous() if field.is_image else values[field.name]
        for field in fields
    }


def as_users_see(fields: tuple[Field, ...]) -> tuple[Field, ...]:
    """Returns the fields with each image's channels first, as a user's module gets them."""
    fields = tuple(replace(one, items=()) for one in fields)  # a set comes padded
    return tuple(replace(one, shape=(one.shape[2], *one.shape[:2])) if one.is_image else one for one in fields)


def copied(module: Module) -> Module:
    """Returns a deep copy, also of a module that keeps a computed tensor, as weight norm does."""
    kept = [value for part in module.modules() for value in vars(part).values() if isinstance(value, Tensor)]
    return copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in kept if not tensor.is_leaf})


def _build(code: Any, setting: str, arguments: dict[str, Any]) -> nn.Module:
    usage = f"{setting} must be an nn.Module, or a class or function that makes one from ({', '.join(arguments)})"
    if isinstance(code, nn.Module):
        module = copied(code)  # the user's own stays as it was, so a second run starts alike
    elif callable(code):
        module = _call(code, arguments, usage)
    else:
        module = code
    if not isinstance(module, nn.Module):
        raise ReliveError(f"{usage}, not {type(module).__name__}.")
    if any(weight.dtype != torch.float32 or weight.device.type != "cpu" for weight in module.parameters()):
        raise ReliveError(f"{setting} must have float32 weights on the CPU. Call .float().cpu() on it.")
    return module


def _call(maker: Any, arguments: dict[str, Any], usage: str) -> Any:
    """Passes those of `arguments` that `maker` names."""
    try:
        parameters = inspect.signature(maker).parameters.values()
    except ValueError:
        raise ReliveError(f"{usage}, not a built-in function.") from None
    fixed = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    if unknown := [one.name for one in fixed if one.default is one.empty and one.name not in arguments]:
        raise ReliveError(f"{usage}. It may leave any of those out, but it also asks for {', '.join(unknown)}.")
    by_position = [arguments.get(one.name, one.default) for one in fixed if one.kind == one.POSITIONAL_ONLY]
    by_name = {one.name: arguments[one.name] for one in fixed[len(by_position) :] if one.name in arguments}
    return maker(*by_position, **by_name)
