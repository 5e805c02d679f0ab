"""How each ATen operation is written in ONNX. Importing a file of rules registers them."""

from relive.engine.lowering import arithmetic, layers, shapes  # noqa: F401
from relive.engine.lowering.rules import RULES

__all__ = ["RULES"]
