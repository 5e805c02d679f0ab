"""Numbers, settings and names as a report shows them."""

import json
import math
import re
from typing import Any

UNKNOWN = "-"


def number(value: float) -> str:
    """About four significant digits, whatever the units."""
    if not math.isfinite(value):
        return UNKNOWN
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value + 0.0:.4g}"


def rounded_error(value: float) -> str:
    """Two significant digits, as an error is known no better."""
    return number(float(f"{value:.2g}"))


def duration(seconds: float) -> str:
    unit, size = time_unit(seconds)
    return f"{seconds / size:,.1f} {'min' if unit == 'minutes' else unit[0]}" if math.isfinite(seconds) else UNKNOWN


def time_unit(seconds: float) -> tuple[str, int]:
    return ("hours", 3600) if seconds >= 10_800 else ("minutes", 60) if seconds >= 180 else ("seconds", 1)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def setting_text(value: Any) -> str:
    """None stands for a setting that a run does not have."""
    if value is None:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def without_folders(text: str) -> str:
    """file.py:Name for /long/path/file.py:Name."""
    return re.sub(r"^.*[/\\](?=[^/\\]+\.py:)", "", text)


def score_name(column: str) -> str:
    return column.removeprefix("info_") if column != "info_return" else "info return"


def safe_name(text: str, length: int) -> str:
    """Fit to be part of a file's name on any system. Different texts may give the same."""
    return re.sub(r"[^A-Za-z0-9.+_-]+", "-", text)[:length].rstrip("-.").lstrip(".")


def natural_order(text: str) -> list[str | int]:
    """A sort key that puts run_2 before run_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", text))]
