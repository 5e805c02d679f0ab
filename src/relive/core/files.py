"""Atomic writes, and state files that have a format version and a checksum and are never unpickled."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from relive.core import locked_files
from relive.core.errors import ReliveError, as_command
from relive.core.migrations import upgraded
from relive.core.types import Arrays, State

FORMAT = 4  # core/migrations.py brings the earlier ones up to it
PARTIAL = ".partial"
# What parsing malformed data can raise.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


class DamagedFile(ReliveError):
    """A file is missing, truncated or altered. An older copy may still be usable."""


class NewerFile(ReliveError):
    """A file has a format that only a later version reads. It may be intact, so it must not be overwritten."""


@contextlib.contextmanager
def reporting_save_errors(path: Path) -> Iterator[None]:
    """A context that turns an OSError from writing a run's `path` into a ReliveError with a remedy."""
    try:
        yield
    except OSError as error:
        raise ReliveError(
            f"Could not write {path}: {error.strerror or error}. What was saved before is intact. "
            "Free some disk space or fix the folder's permissions, then retry; "
            f"a run continues with `{as_command('resume')}`."
        ) from error


def write_atomically(path: Path, content: bytes) -> None:
    """Writes `content` to `path` through a temporary file, so that a crash never leaves half a file."""
    partial = path.with_name(path.name + PARTIAL)
    with reporting_save_errors(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            locked_files.replace(partial, path)
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()


def sync_folder(folder: Path) -> None:
    """Flushes a folder's entries to disk, where the system allows it, so that renames survive a power cut."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def save_state(path: Path, kind: str, state: State) -> str:
    """Writes a safetensors file: the arrays under their paths, the rest as JSON. Returns its checksum."""
    arrays: Arrays = {}
    content = _extract_arrays(state, "", arrays)
    checksum = _checksum(content, arrays)
    # One entry, as safetensors writes several in any order, and equal runs should give equal bytes.
    header = json.dumps({"format": FORMAT, "kind": kind, "sha256": checksum, "content": content})
    write_atomically(path, safetensors.numpy.save(arrays, {"relive": header}))
    return checksum


def load_state(path: Path, kind: str, checksum: str | None = None) -> State:
    """Returns the state that `save_state` wrote, verified and migrated to the current format.

    `checksum`, if given, must match the file's. safetensors checks every declared size against the file's own before it
    reads an array, so a damaged header cannot exhaust memory.
    """
    if not path.is_file():
        raise DamagedFile(f"{path} is missing.")
    try:
        with safetensors.safe_open(path, "np") as file:
            header = json.loads((file.metadata() or {}).get("relive", "{}"))
            _check_header(path, header, kind)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        is_intact = _checksum(header["content"], arrays) == header["sha256"] == (checksum or header["sha256"])
    except NewerFile as error:
        if checksum:  # a file of our own format named it, so it cannot really be newer
            raise DamagedFile(f"{path} has been altered or damaged: its format has changed.") from error
        raise
    except ReliveError:
        raise
    except PermissionError as error:
        raise ReliveError(f"Could not read {path}: {error}. Check its permissions.") from error
    except (safetensors.SafetensorError, OSError, *MALFORMED) as error:
        raise DamagedFile(f"{path} is cut short or damaged ({error}).") from error
    if not is_intact:
        raise DamagedFile(f"{path} has been altered or damaged: its checksum does not match.")
    try:
        return upgraded(kind, header["format"], _insert_arrays(header["content"], arrays))
    except MALFORMED as error:
        raise DamagedFile(f"{path} is not a valid {kind} of format {header['format']} ({error!r}).") from error


# Neither is nested in its caller: a closure that calls itself is a cycle, which would keep the arrays in memory.
def _extract_arrays(tree: Any, name: str, arrays: Arrays) -> Any:
    if isinstance(tree, np.ndarray):
        arrays[name] = np.asarray(tree, order="C")
        return {"$array": name}
    if isinstance(tree, dict):
        return {key: _extract_arrays(child, f"{name}/{key}" if name else key, arrays) for key, child in tree.items()}
    return tree


def _insert_arrays(tree: Any, arrays: Arrays) -> Any:
    if not isinstance(tree, dict):
        return tree
    if "$array" in tree:
        return arrays[tree["$array"]]
    return {key: _insert_arrays(child, arrays) for key, child in tree.items()}


def _check_header(path: Path, header: State, kind: str) -> None:
    if header.get("format", 0) > FORMAT:
        raise NewerFile(
            f"{path} has format {header['format']}, from a newer relive; this one reads up to {FORMAT}. Upgrade relive."
        )
    if header.get("kind") != kind or header.get("format") not in range(1, FORMAT + 1):
        raise DamagedFile(f"{path} is not a relive {kind} file.")


def _checksum(content: Any, arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(content).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
