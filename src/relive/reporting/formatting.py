"""Numbers, settings and names as a report shows them."""

import json
import math
import re
from typing import Any

UNKNOWN = "-"

Rows = list[list[str]]  # a table, whose first row holds the headings


def number(value: float) -> str:
    """Returns about four significant digits, whatever the units, or UNKNOWN for NaN."""
    if not math.isfinite(value):
        return UNKNOWN
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value + 0.0:.4g}"


def with_interval(mean: float, interval: tuple[float, float] | None) -> str:
    """Returns "1.5 [1.2, 1.8]", or the mean alone if it has no interval."""
    return number(mean) + (f" [{number(interval[0])}, {number(interval[1])}]" if interval else "")


def rounded_error(value: float) -> str:
    """Returns two significant digits, as a standard error is known no better."""
    return number(float(f"{value:.2g}"))


def duration(seconds: float) -> str:
    """Returns a time such as "12.5 s", "4.0 min" or "3.2 h"."""
    unit, size = time_unit(seconds)
    return f"{seconds / size:,.1f} {'min' if unit == 'minutes' else unit[0]}" if math.isfinite(seconds) else UNKNOWN


def time_unit(seconds: float) -> tuple[str, int]:
    """Returns the name of a unit that suits this time, and its size in seconds."""
    return ("hours", 3600) if seconds >= 10_800 else ("minutes", 60) if seconds >= 180 else ("seconds", 1)


def counted(count: int, noun: str) -> str:
    """Returns "1 run" or "2 runs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def setting_text(value: Any) -> str:
    """Returns a setting's value as text. None stands for a setting that a run does not have."""
    if value is None:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def without_folders(text: str) -> str:
    """Returns file.py:Name for /long/path/file.py:Name."""
    return re.sub(r"^.*[/\\](?=[^/\\]+\.py:)", "", text)


def score_name(column: str) -> str:
    """Returns the name to show for a score's column: "cost" for info_cost."""
    return column.removeprefix("info_") if column != "info_return" else "info return"


def safe_name(text: str, length: int) -> str:
    """Returns text that can be part of a file's name on any system. Different texts may give the same."""
    return re.sub(r"[^A-Za-z0-9.+_-]+", "-", text)[:length].rstrip("-.").lstrip(".")


def natural_order(text: str) -> list[str | int]:
    """Returns a sort key that puts run_2 before run_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", text))]
