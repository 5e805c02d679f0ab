"""A run's record of where its environment worked and what it was made from."""

import contextlib
import dataclasses
import inspect
import json
from pathlib import Path
from typing import Any

from relive.builder.config import Given
from relive.builder.project_folder import RECORD, place_in_project, project_folder, read_record
from relive.core import import_paths
from relive.core.files import FORMAT, MALFORMED, write_atomically
from relive.core.run_dir import RunFolder
from relive.envs.provenance.fingerprints import Fingerprint, Fingerprinter
from relive.envs.provenance.working_dir import anchored, is_other_folder
from relive.settings.convert import parse_literal
from relive.training.settings import RunSettings


@dataclasses.dataclass(frozen=True)
class Provenance:
    """Where a saved run's environment works, and what it was made from."""

    home: Path  # the working folder, or where it has been moved or copied with the run
    fingerprint: Fingerprint


def read_provenance(folder: RunFolder | None) -> Provenance | None:
    """Returns the run's record, or None if it has none. A damaged one is written again at the next start."""
    with contextlib.suppress(OSError, *MALFORMED):
        if folder:
            record = read_record(folder)
            parts = {name: type(empty)(record[name]) for name, empty in vars(Fingerprint()).items()}
            return Provenance(project_folder(folder, record), Fingerprint(**parts))
    return None


def write_provenance(folder: RunFolder, taken: Fingerprinter, stored: Given) -> None:
    """Saves the environment's fingerprint and working folder. `stored` is the run's config, which may name files."""
    record = {"format": FORMAT, "working_folder": str(taken.home)} | vars(taken.fingerprint)
    record |= place_in_project(folder, taken.home, stored)
    write_atomically(folder.path / RECORD, json.dumps(record, indent=1, sort_keys=True).encode())


def is_own_env(given: Any, stored: Any) -> bool:
    """Returns whether an environment that is given again is the run's, and not new code with paths of its own."""
    old, new = (import_paths.split(import_paths.name_of(code))[1] for code in (stored, given))
    return given is None or (old == new and (new != import_paths.UNNAMED or inspect.isclass(given)))


def from_here(given: Given, home: Path | None) -> Given:
    """Returns `given` with its paths starting from the working folder, though the environment works in `home`."""
    names = ("env_kwargs", "validation_env_kwargs", "wrappers") if is_other_folder(home) else ()
    tables = {name: parse_literal(one) if isinstance(one, str) else one for name in names if (one := given.get(name))}
    absolute: Given = anchored(tables, Path.cwd())
    return given | absolute


def arguments_of(settings: RunSettings) -> dict[str, Any]:
    """Returns each of the environment's arguments, by the name that a user would set it under."""
    tables = {"env_kwargs": settings.env_kwargs, "validation_env_kwargs": settings.validation_env_kwargs}
    for number, wrapper in enumerate(settings.wrappers):
        if isinstance(wrapper, dict):
            tables[f"wrappers[{number}]"] = {key: value for key, value in wrapper.items() if key != "name"}
    return {f"{name}.{key}": value for name, table in tables.items() for key, value in table.items()}
