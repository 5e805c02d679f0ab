"""Nested tuples, lists and dicts, as functions take them."""

from collections.abc import Callable, Iterator
from typing import Any


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: map_leaves(function, child) for key, child in tree.items()}
    if isinstance(tree, list | tuple):
        children = [map_leaves(function, child) for child in tree]
        return type(tree)(*children) if hasattr(tree, "_fields") else children
    return function(tree)


def named_leaves(tree: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if isinstance(tree, dict | list | tuple):
        for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from named_leaves(child, f"{prefix}/{key}")
    else:
        yield prefix, tree
