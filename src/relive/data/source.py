"""A table as a file or a program gives it, before its cells are read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from relive.data.columns import Roles


@dataclass
class Source:
    """Each column is an array, a pandas Series, or Arrow text that has been trimmed."""

    columns: Mapping[str, Any]
    roles: Roles
    place: Callable[[int], str] = lambda row: f"the row at index {row:,}"  # as the user would look a row up
    delimiter: str = ""  # of a CSV file, which hints at its decimal mark
    notes: list[str] = field(default_factory=list)
