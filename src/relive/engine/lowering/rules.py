"""The table of rules, by ATen's name for each operation, and what they share.

A rule gets the graph, the operation's real result (for its shape and type), and the operation's arguments with
Values in place of tensors. It returns the result's name or Value, or a list of them. ATen leaves out the last
arguments if they are at their defaults, so a rule's defaults must be ATen's.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from relive.engine.graph import Graph, Value

Rule = Callable[..., Any]
F = TypeVar("F", bound=Rule)
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def filled(g: Graph, out: Value, value: Any) -> str:
    return g.emit("Expand", g.typed(value, out.dtype), g.constant(out.shape))


def column_sums(g: Graph, matrix: Value, shape: Sequence[int]) -> Value:
    """Returns the sums as a product with a row of ones, which ONNX Runtime does faster than ReduceSum."""
    rows, columns = matrix.shape
    ones = filled(g, Value("", (1, rows), matrix.dtype), 1)
    return g.reshape(Value(g.emit("Gemm", ones, matrix), (1, columns), matrix.dtype), shape)
