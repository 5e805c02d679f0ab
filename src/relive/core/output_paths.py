"""Output files that the user names: checked before the work starts, and written atomically."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from relive.core import locked_files
from relive.core.errors import ReliveError
from relive.core.files import PARTIAL
from relive.core.run_dir import RunFolder


def output_path(given: object, name: str, *suffixes: str) -> Path:
    """Returns `given` as an absolute path, after making its folder and checking that it can be written.

    `name` is the argument's name in messages. `suffixes`, if any, are the allowed extensions.
    """
    if not isinstance(given, str | os.PathLike):
        raise ReliveError(f"{name} must be a file's path, not {given!r}.")
    path = Path(given).expanduser().absolute()
    if path.is_dir():
        raise ReliveError(f"{name} is the folder {given}. Name a file.")
    if suffixes and path.suffix.lower() not in suffixes:
        raise ReliveError(f"{name} must end in {' or '.join(suffixes)}, and {given} does not. Rename it.")
    run = RunFolder(path.parent)
    if run.is_run and path in vars(run).values():
        raise ReliveError(f"{given} is one of the run's own files. Choose another name for {name}.")
    with reporting_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
        if os.name == "nt" and path.is_file():  # where a file that is open elsewhere cannot be replaced
            path.open("ab").close()
    return path


@contextlib.contextmanager
def reporting_write_errors(path: Path) -> Iterator[None]:
    """A context that turns an OSError from writing `path` into a ReliveError with a remedy."""
    try:
        yield
    except OSError as error:
        if isinstance(error, PermissionError) and path.is_file():
            raise ReliveError(
                f"Could not write {path}: {error.strerror}. If it is open in another program, close it there. "
                "Or choose another place."
            ) from error
        raise write_error(path, error.strerror or str(error)) from error


def write_error(path: Path, cause: str) -> ReliveError:
    """Returns the error for an output file that could not be written."""
    return ReliveError(f"Could not write {path}: {cause}. Free some disk space, or choose another place.")


@contextlib.contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write, which replaces `path` only if the block succeeds."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        yield partial
        with reporting_write_errors(path):
            with partial.open("ab") as file:
                os.fsync(file.fileno())
            locked_files.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
