"""Finds the project that a saved run belongs to, which may have been moved or copied together with the run."""

import contextlib
import json
import os
from pathlib import Path, PurePath
from typing import Any

from relive.core import import_paths, locked_files
from relive.core.files import MALFORMED
from relive.core.run_dir import RunFolder
from relive.envs.provenance.fingerprints import file_digest

RECORD = "environment.json"


def read_record(folder: RunFolder) -> dict[str, Any]:
    """Returns a run's record of its environment. Raises OSError or one of MALFORMED if it has no whole one."""
    record: dict[str, Any] = json.loads(locked_files.latest_content(folder.path / RECORD).read_bytes())
    return record


def place_in_project(folder: RunFolder, home: Path, stored: dict[str, Any]) -> dict[str, Any]:
    """Returns what a copy is recognised by: where the run lies in `home`, and the files that it names there."""
    run, home = folder.path.resolve(), home.resolve()
    if not run.is_relative_to(home):
        return {"run_folder": None, "named_files": []}
    named = [path.relative_to(home).as_posix() for path in _paths(stored) if path.is_relative_to(home)]
    return {"run_folder": run.relative_to(home).as_posix(), "named_files": sorted(set(named))}


def project_folder(folder: RunFolder, record: dict[str, Any]) -> Path:
    """Returns the folder that the run's environment works in now."""
    saved = Path(record["working_folder"])
    near = {name: digest for name, digest in dict(record["files"]).items() if not os.path.isabs(name)}
    if copy := _enclosing_project(folder, record):
        return saved if os.path.isdir(saved) and copy.samefile(saved) else copy
    # The run lies outside its project, which is looked for where it was, above the run and in the working folder.
    still_there = [saved] if os.path.isdir(saved) else []
    places = [*still_there, *folder.path.parents, Path.cwd()] if near else still_there
    complete = [place for place in places if all(os.path.isfile(place / name) for name in near)]
    if saved in complete:
        return saved
    same = [place for place in complete if all(file_digest(place / name) == near[name] for name in near)]
    return next(iter(same + still_there + complete), Path.cwd())


def relocated(stored: dict[str, Any], folder: RunFolder) -> dict[str, Any]:
    """Returns a run's stored settings with each path into its first project pointing into the one that holds it now."""
    with contextlib.suppress(OSError, *MALFORMED):
        record = read_record(folder)
        if project := _enclosing_project(folder, record):
            return {name: _moved(value, Path(record["working_folder"]), project) for name, value in stored.items()}
    return stored


def _enclosing_project(folder: RunFolder, record: dict[str, Any]) -> Path | None:
    """Returns the project or copy that the run lies in, if it lay in its project when it was saved."""
    if record.get("run_folder") is None:
        return None
    names = [*record["files"], *record["named_files"]]
    inside = [name for name in names if not os.path.isabs(name) and ".." not in PurePath(name).parts]
    run, place = folder.path.resolve(), PurePath(record["run_folder"])
    # A run's own files travel with it, and so say nothing of what lies around it.
    inside = [name for name in inside if not (place.parts and PurePath(name).is_relative_to(place))]
    for depth, project in enumerate([run, *run.parents]):
        present = [os.path.exists(project / name) for name in inside]
        # At the run's old place, one file is enough: a copy that lacks another must not fall back on the original's.
        if any(present) and (all(present) or (depth == len(place.parts) and project / place == run)):
            return project
    return None


def _paths(value: Any) -> list[Path]:
    """Returns the absolute paths, and the files of `file.py:Name`, in a stored value."""
    if isinstance(value, dict | list):
        return [path for child in (value.values() if isinstance(value, dict) else value) for path in _paths(child)]
    if not isinstance(value, str):
        return []
    place = import_paths.split(value)[0] if import_paths.is_reference(value) else value
    return [Path(place)] if os.path.isabs(place) else []


def _moved(value: Any, old: Path, new: Path) -> Any:
    if isinstance(value, dict):
        return {key: _moved(child, old, new) for key, child in value.items()}
    if isinstance(value, list):
        return [_moved(child, old, new) for child in value]
    for path in _paths(value):
        # config.toml holds resolved paths, and the working folder may have been reached through a link.
        if home := next((one for one in (old, old.resolve()) if path.is_relative_to(one)), None):
            is_there = new.is_relative_to(home) and path.is_relative_to(new)  # the copy lies within the original
            if not is_there:
                return str(new / path.relative_to(home)) + value.removeprefix(str(path))
    return value
