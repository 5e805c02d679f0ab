"""Collects the source of an environment's classes and functions, and of what they use from the user's modules.

Comments, layout and the rest of a file are left out, so a script may change its call of `train` freely.
"""

import ast
import contextlib
import importlib.util
import inspect
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from relive.envs.provenance.file_access import is_installed

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_VERSIONED = ("relive", "gymnasium", "pettingzoo", "ale_py")  # whose ids change when their tasks do
_MUTATING_METHODS = ("append", "extend", "insert", "add", "update", "setdefault")


class Definitions:
    """The normalised source of some classes and functions, and of the definitions that they refer to."""

    def __init__(self) -> None:
        self.sources: dict[str, set[str]] = defaultdict(set)  # by the name that is defined, wherever its file lies
        self.strings: set[tuple[str, Path]] = set()  # each literal, which may name a file, and its source's folder
        self._trees: dict[ModuleType, list[ast.stmt]] = {}
        self._followed: set[tuple[ModuleType, str]] = set()

    def add(self, code: Any) -> None:
        """Adds a class or function and all that it uses, except lambdas and the code of Python and `_VERSIONED`."""
        if not (inspect.isclass(code) or inspect.isfunction(code)) or "<lambda>" in code.__qualname__:
            return
        module = sys.modules.get(code.__module__)
        if not module or code.__module__.partition(".")[0] in (*_VERSIONED, *sys.stdlib_module_names):
            return
        if not getattr(module, "__file__", None):
            self._add_from_notebook(code)
        elif code.__qualname__ == code.__name__:
            self._follow(module, code.__name__)
        else:  # it is defined within another, of which the rest does not count
            for outer in self._statements(module):
                if getattr(outer, "name", "") == code.__qualname__.partition(".")[0]:
                    for node in ast.walk(outer):
                        if isinstance(node, _DEFINITIONS) and node.name == code.__name__:
                            self._add_statement(module, code.__name__, node)

    def _add_from_notebook(self, code: Any) -> None:
        """Adds code that has no file. `inspect` finds the source of its functions, but not of a class."""
        for function in filter(inspect.isfunction, vars(code).values() if inspect.isclass(code) else [code]):
            with contextlib.suppress(OSError, SyntaxError):
                tree = _parsed(textwrap.dedent(inspect.getsource(function)))
                self.sources[code.__name__].add(ast.unparse(tree))

    def _follow(self, module: ModuleType, name: str) -> None:
        if (module, name) in self._followed:
            return
        self._followed.add((module, name))
        for statement in self._statements(module):
            if isinstance(statement, ast.ImportFrom):
                self._follow_import(module, name, statement)
            elif name in _names_set(statement):
                self._add_statement(module, name, statement)

    def _follow_import(self, module: ModuleType, name: str, statement: ast.ImportFrom) -> None:
        with contextlib.suppress(ImportError):
            module_name = importlib.util.resolve_name(
                "." * statement.level + (statement.module or ""), module.__package__
            )
            origin = sys.modules.get(module_name)
            if not (origin and _is_user_module(origin)):
                return
            for alias in statement.names:
                if (alias.asname or alias.name) in (name, "*"):
                    self._follow(origin, name if alias.name == "*" else alias.name)

    def _add_statement(self, module: ModuleType, name: str, statement: ast.stmt) -> None:
        self.sources[name].add(ast.unparse(statement))
        nodes = list(ast.walk(statement))
        own = {node.arg for node in nodes if isinstance(node, ast.arg)}
        own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and _is_user_module(module):
                self.strings.add((node.value, Path(str(module.__file__)).parent))
            elif isinstance(node, ast.Name) and node.id not in own:
                self._follow(module, node.id)
            elif (
                isinstance(node, ast.Attribute)
                and (other := _module_named(node.value, module))
                and _is_user_module(other)
            ):
                self._follow(other, node.attr)
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    self._follow_import(module, alias.asname or alias.name, node)

    def _statements(self, module: ModuleType) -> list[ast.stmt]:
        if module not in self._trees:
            self._trees[module] = []
            with contextlib.suppress(OSError, SyntaxError, ValueError):
                self._trees[module] = list(_unconditional(_parsed(Path(str(module.__file__)).read_bytes()).body))
        return self._trees[module]


def _parsed(source: str | bytes) -> ast.Module:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, _DEFINITIONS) and ast.get_docstring(node) is not None:
            del node.body[0]
    return tree


def _unconditional(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yields the statements with `if`, `try` and `with` blocks flattened. `with x as y` becomes `y = x`."""
    for statement in statements:
        if isinstance(statement, ast.If | ast.Try | ast.With):
            for item in getattr(statement, "items", ()):
                if item.optional_vars:
                    yield ast.Assign([item.optional_vars], item.context_expr, lineno=0)
            yield from _unconditional([*statement.body, *getattr(statement, "orelse", ())])
        else:
            yield statement


def _names_set(statement: ast.stmt) -> set[str]:
    """Returns the names that a statement binds or mutates, as in `PRICES[0] = 1` or `PRICES.append(1)`."""
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    names = set()
    for node in ast.walk(statement):
        if isinstance(getattr(node, "ctx", None), ast.Store) or getattr(node, "attr", "") in _MUTATING_METHODS:
            while isinstance(node, ast.Attribute | ast.Subscript):
                node = node.value
            names.add(getattr(node, "id", ""))
    return names


def _module_named(node: ast.expr, within: ModuleType) -> ModuleType | None:
    owner = _module_named(node.value, within) if isinstance(node, ast.Attribute) else within
    found = vars(owner).get(getattr(node, "attr", None) or getattr(node, "id", "")) if owner else None
    return found if isinstance(found, ModuleType) else None


def _is_user_module(module: ModuleType | None) -> bool:
    file = vars(module).get("__file__") if module else None
    return isinstance(file, str) and not is_installed(file)
