"""Loads an offline dataset from any supported format."""

import contextlib
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from relive.core import import_paths
from relive.core.errors import ReliveError
from relive.data.arrays import open_hdf5, open_npz, read_arrays, read_parquet
from relive.data.dataset import Dataset
from relive.data.episodes import dataset_from_table
from relive.data.infer_spaces import infer_spaces
from relive.data.match_spaces import convert_to_spaces
from relive.data.minari_datasets import find_minari_dataset, read_minari_dataset
from relive.data.source import Source
from relive.envs.spaces import Spaces

_KINDS = "a Minari data set, or a table in a CSV, Excel, Parquet, HDF5 or NPZ file"
# By the magic bytes at the start of a file.
_UNSUPPORTED = {
    b"\x93NUMPY": "it is one array. Save all the columns in one file, with numpy.savez.",
    b"\x80": "it is a pickle, which relive never opens. Save its arrays with numpy.savez.",
    b"\x1f\x8b": "it is compressed. Unpack it first.",
}
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "mimetype"}


def resolve_minari_id(data: Any) -> Any:
    """Returns the folder of the local Minari dataset whose id is `data`, or else `data` unchanged."""
    is_id = isinstance(data, str) and not os.path.exists(os.path.expanduser(data))
    return str(folder.parent) if is_id and (folder := find_minari_dataset(Path(data))) else data


def data_name(data: Any) -> str:
    """Returns what to call the dataset in messages."""
    return data if isinstance(data, str) else "the data"


@contextlib.contextmanager
def reporting_dataset_errors(data: Any) -> Iterator[None]:
    """A context that puts the dataset's name before errors from reading it."""
    try:
        yield
    except ReliveError as error:
        raise ReliveError(f"Cannot use {data_name(data)}: {error}") from None
    except OSError as error:
        raise ReliveError(f"Cannot read {data_name(data)}: {error.strerror or error}.") from error
    except MemoryError:
        raise ReliveError(f"Cannot use {data_name(data)}: it does not fit in memory. Use a part of it.") from None


def load_dataset(
    data: Any, columns: Mapping[str, Any], spaces: Spaces | None, wants_continuous: bool = False
) -> Dataset:
    """Returns the dataset converted to `spaces`, or else to those that it declares or that are inferred from it."""
    dataset = read_data(data, columns)
    with reporting_dataset_errors(data):
        return convert_to_spaces(dataset, spaces or dataset.spaces or infer_spaces(dataset, wants_continuous))


def read_data(data: Any, columns: Mapping[str, Any]) -> Dataset:
    """Returns the Dataset in `data`: a path, a Minari id, a dict of arrays or a data frame.

    `columns` is the setting `data_columns`.
    """
    if isinstance(data, str) and data == import_paths.UNNAMED:
        raise import_paths.passed_in_python("data")
    with reporting_dataset_errors(data):
        if not isinstance(data, str):
            if not (hasattr(data, "keys") or hasattr(data, "to_pandas")):
                raise ReliveError(f"it is a {type(data).__name__}. Give the path of {_KINDS}; or a dict of arrays.")
            return _dataset(read_arrays(data, columns), columns)
        path = Path(os.path.expanduser(data))
        if folder := find_minari_dataset(path):
            if columns:
                raise ReliveError("data_columns cannot apply to a Minari data set. Remove it.")
            return read_minari_dataset(folder)
        if not (path.is_file() or any(path.glob("*.parquet"))):
            raise ReliveError(f"{'that folder is no data set' if path.exists() else 'it is not there'}. Give {_KINDS}.")
        with _opened(path, columns) as source:
            return _dataset(source, columns)


def _opened(path: Path, columns: Mapping[str, Any]) -> contextlib.AbstractContextManager[Source]:
    from relive.data.sheets import read_csv, read_workbook  # loads PyArrow

    start = b"PAR1"
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(8)
    if cause := next((cause for magic, cause in _UNSUPPORTED.items() if start.startswith(magic)), None):
        raise ReliveError(cause)
    if start.startswith(b"\x89HDF"):
        return open_hdf5(path, columns)
    is_archive = start.startswith((b"PK\x03\x04", b"PK\x05\x06"))
    if is_archive and not _is_workbook(path):
        return open_npz(path, columns)
    is_workbook = is_archive or start.startswith(b"\xd0\xcf\x11\xe0")
    read = read_workbook if is_workbook else read_parquet if start.startswith(b"PAR1") else read_csv
    return contextlib.nullcontext(read(path, columns))


def _is_workbook(path: Path) -> bool:
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return bool(_WORKBOOK_PARTS & set(archive.namelist()))
    return False


def _dataset(source: Source, columns: Mapping[str, Any]) -> Dataset:
    from relive.data.interpret import Interpreter  # loads pandas

    return dataset_from_table(Interpreter(source, columns).step_columns())
