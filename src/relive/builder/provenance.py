"""A run's record of where its environment worked and what it was made from."""

import contextlib
import dataclasses
import inspect
import json
import os
from pathlib import Path
from typing import Any

from relive.builder.config import Given
from relive.core import import_paths, locked_files
from relive.core.files import FORMAT, MALFORMED, write_atomically
from relive.core.run_dir import RunFolder
from relive.envs.provenance.fingerprints import Fingerprint, Fingerprinter, file_digest
from relive.envs.provenance.working_dir import anchored, is_away
from relive.settings.convert import parse_literal
from relive.training.settings import RunSettings

_FILE = "environment.json"


@dataclasses.dataclass(frozen=True)
class Provenance:
    home: Path  # the working folder, or where it has moved
    fingerprint: Fingerprint


def read_provenance(folder: RunFolder | None) -> Provenance | None:
    """None for a run that has none, as those of earlier formats. A damaged one is written again at the next start."""
    with contextlib.suppress(OSError, *MALFORMED):
        if folder:
            record = json.loads(locked_files.newest(folder.path / _FILE).read_bytes())
            parts = {name: type(empty)(record[name]) for name, empty in vars(Fingerprint()).items()}
            return Provenance(_home(Path(record["working_folder"]), parts["files"], folder), Fingerprint(**parts))
    return None


def write_provenance(folder: RunFolder, taken: Fingerprinter) -> None:
    record = {"format": FORMAT, "working_folder": str(taken.home)} | vars(taken.fingerprint)
    write_atomically(folder.path / _FILE, json.dumps(record, indent=1, sort_keys=True).encode())


def _home(saved: Path, files: dict[str, str], folder: RunFolder) -> Path:
    """If the project has moved, its files are looked for above the run and in the working folder."""
    near = {name: digest for name, digest in files.items() if not os.path.isabs(name)}
    places = [saved] if os.path.isdir(saved) else []
    places += [*folder.path.parents, Path.cwd()] if near else []
    complete = [place for place in places if all(os.path.isfile(place / name) for name in near)]
    if saved in complete:
        return saved
    same = [place for place in complete if all(file_digest(place / name) == near[name] for name in near)]
    return next(iter(same + [saved] * os.path.isdir(saved) + complete), Path.cwd())


def is_own_env(given: Any, stored: Any) -> bool:
    """Whether an environment that is given again is the run's, and not new code with paths of its own."""
    old, new = (import_paths.split(import_paths.name_of(code))[1] for code in (stored, given))
    return given is None or (old == new and (new != import_paths.UNNAMED or inspect.isclass(given)))


def from_here(given: Given, home: Path | None) -> Given:
    """Paths that are given now start from the working folder, though the environment works in `home`."""
    names = ("env_kwargs", "validation_env_kwargs", "wrappers") if is_away(home) else ()
    tables = {name: parse_literal(one) if isinstance(one, str) else one for name in names if (one := given.get(name))}
    absolute: Given = anchored(tables, Path.cwd())
    return given | absolute


def arguments_of(settings: RunSettings) -> dict[str, Any]:
    """Each of the environment's arguments, by the name that a user would set it under."""
    tables = {"env_kwargs": settings.env_kwargs, "validation_env_kwargs": settings.validation_env_kwargs}
    for number, wrapper in enumerate(settings.wrappers):
        if isinstance(wrapper, dict):
            tables[f"wrappers[{number}]"] = {key: value for key, value in wrapper.items() if key != "name"}
    return {f"{name}.{key}": value for name, table in tables.items() for key, value in table.items()}
