"""A run's sources.json: where each value in its config.toml came from, and which offered values were dropped."""

import contextlib
import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from relive.core import locked_files
from relive.core.files import FORMAT, MALFORMED, write_atomically
from relive.settings.resolve import CONFIG_FILE, GIVEN, Dropped, Sources

_FILE = "sources.json"


def write_sources(config: Path, stored: Mapping[str, Any], sources: Sources) -> None:
    """Writes the record beside `config`. Inherited values go with their sources, so that a later edit shows."""
    entries: dict[str, Any] = {}
    for name, value in stored.items():
        source = sources.of(name)
        entries[name] = {"source": source} if source in (GIVEN, CONFIG_FILE) else {"source": source, "value": value}
    record = {"format": FORMAT, "settings": entries, "dropped": [dataclasses.asdict(one) for one in sources.dropped]}
    write_atomically(config.with_name(_FILE), json.dumps(record, indent=1, default=str).encode())


def read_sources(config: Path, values: Mapping[str, Any]) -> Sources | None:
    """Returns the sources of `values`, which were read from `config`; None if no whole record lies beside it."""
    with contextlib.suppress(OSError, *MALFORMED):
        record = json.loads(locked_files.latest_content(config.with_name(_FILE)).read_bytes())
        entries = record["settings"]
        by_name = {name: _source(entries.get(name), value) for name, value in values.items()}
        return Sources(by_name, tuple(Dropped(**one) for one in record["dropped"]))
    return None


def _source(entry: Mapping[str, Any] | None, value: Any) -> str:
    if entry is None:
        return CONFIG_FILE
    saved = entry.get("value", value)
    is_unedited = saved == value or (saved is None and value == "none")
    return str(entry["source"]) if is_unedited else CONFIG_FILE
