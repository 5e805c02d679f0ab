"""Nested tuples, lists, dicts and dataclasses, as functions take them."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Returns the tree with `function` applied to each leaf that is not None."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, child) for key, child in tree.items()}
    if isinstance(tree, list | tuple):
        return [map_leaves(function, child) for child in tree]
    if dataclasses.is_dataclass(tree):
        return type(tree)(**map_leaves(function, vars(tree)))  # type: ignore[misc]
    return None if tree is None else function(tree)


def named_leaves(tree: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """Yields each leaf that is not None, with its path after `prefix`."""
    tree = vars(tree) if dataclasses.is_dataclass(tree) else tree
    if isinstance(tree, dict | list | tuple):
        for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from named_leaves(child, f"{prefix}/{key}")
    elif tree is not None:
        yield prefix, tree
