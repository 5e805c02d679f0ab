"""Loads an offline dataset from any supported format."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from relive.core import import_paths
from relive.core.errors import ReliveError
from relive.data.arrays import read_arrays, read_hdf5, read_npz
from relive.data.csv_file import read_csv
from relive.data.dataset import Dataset
from relive.data.episodes import dataset_from_table
from relive.data.minari_datasets import find_minari_dataset, read_minari_dataset

_KINDS = "a Minari data set, or a table in an HDF5, NPZ or CSV file"
# By the magic bytes at the start of a file.
_READERS = {b"\x89HDF": read_hdf5, b"PK\x03\x04": read_npz, b"PK\x05\x06": read_npz}
_UNSUPPORTED = {
    b"\x93NUMPY": "it is one array. Save all the columns in one file, with numpy.savez.",
    b"\xd0\xcf\x11\xe0": "it is a spreadsheet. Save its sheet as CSV.",
    b"\x80": "it is a pickle, which relive never opens. Save its arrays with numpy.savez.",
    b"PAR1": "it is a Parquet file. Save it as CSV, or give its data frame as data in Python.",
    b"\x1f\x8b": "it is compressed. Unpack it first.",
}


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


def read_data(data: Any, columns: Mapping[str, Any]) -> Dataset:
    """Returns the Dataset in `data`: a path, a Minari id, a dict of arrays or a data frame.

    `columns` is the setting `data_columns`.
    """
    if isinstance(data, str) and data == import_paths.UNNAMED:
        raise import_paths.passed_in_python("data")
    with reporting_dataset_errors(data):
        if not isinstance(data, str):
            if not hasattr(data, "keys"):
                raise ReliveError(f"it is a {type(data).__name__}. Give the path of {_KINDS}; or a dict of arrays.")
            return dataset_from_table(read_arrays(data, columns))
        path = Path(os.path.expanduser(data))
        if folder := find_minari_dataset(path):
            if columns:
                raise ReliveError("data_columns cannot apply to a Minari data set. Remove it.")
            return read_minari_dataset(folder)
        if not path.is_file():
            raise ReliveError(f"{'that folder is no data set' if path.exists() else 'it is not there'}. Give {_KINDS}.")
        with path.open("rb") as file:
            start = file.read(8)
        if cause := next((cause for magic, cause in _UNSUPPORTED.items() if start.startswith(magic)), None):
            raise ReliveError(cause)
        reader = next((reader for magic, reader in _READERS.items() if start.startswith(magic)), read_csv)
        return dataset_from_table(reader(path, columns))
