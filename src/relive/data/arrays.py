"""Reads tables from NPZ, HDF5 and Parquet files, dicts of arrays and data frames."""

import contextlib
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from relive.core.errors import ReliveError, import_extra
from relive.data.columns import check_roles, find_roles
from relive.data.source import Source


@contextlib.contextmanager
def open_npz(path: Path, data_columns: Mapping[str, Any]) -> Iterator[Source]:
    """Yields the table in an NPZ file, without unpickling. `data_columns` names columns by role."""
    try:
        with np.load(path, allow_pickle=False) as file:
            yield _table(file, data_columns)
    except (zipfile.BadZipFile, EOFError) as error:
        raise ReliveError(f"it is cut short or damaged ({error}).") from None


@contextlib.contextmanager
def open_hdf5(path: Path, data_columns: Mapping[str, Any]) -> Iterator[Source]:
    """Yields the table in an HDF5 file, with columns named by their paths."""
    h5py = import_extra("h5py", "HDF5", "data")
    arrays = dict[str, Any]()

    def collect(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset):
            if node.external or node.is_virtual:
                raise ReliveError(
                    f"{name!r} is kept in other files, which relive does not open. Copy it into this one."
                )
            arrays[name] = node

    with h5py.File(path, "r") as file:
        file.visititems(collect)
        yield _table(arrays, data_columns)


def read_parquet(path: Path, data_columns: Mapping[str, Any]) -> Source:
    """Returns the table in a Parquet file, or in a folder of them."""
    import pyarrow.parquet

    try:
        return read_arrays(pyarrow.parquet.read_table(path), data_columns)
    except pyarrow.ArrowException as error:
        raise ReliveError(f"it is cut short or damaged ({error}).") from None


def read_arrays(given: Any, data_columns: Mapping[str, Any]) -> Source:
    """Returns the table in a data frame or a nested dict of arrays."""
    given = given.to_pandas() if hasattr(given, "to_pandas") else given
    if hasattr(given, "reset_index"):
        if any(name is not None and name not in given for name in given.index.names) or given.index.dtype.kind == "M":
            given = given.rename_axis("time") if given.index.names == [None] else given
            given = given.reset_index(allow_duplicates=True)
        if given.columns.has_duplicates:
            raise ReliveError(f"two columns are named {given.columns[given.columns.duplicated()][0]!r}. Rename one.")

    def flat(tree: Any, prefix: str) -> dict[str, Any]:
        if not hasattr(tree, "keys") or getattr(tree, "ndim", 2) == 1:  # a pandas Series has keys too
            return {prefix[1:]: tree}
        return {name: leaf for key in tree for name, leaf in flat(tree[key], f"{prefix}/{key}").items()}

    return _table(flat(given, ""), data_columns)


def _table(columns: Mapping[str, Any], data_columns: Mapping[str, Any]) -> Source:
    roles = find_roles(columns, data_columns)
    check_roles(roles, columns)
    return Source(columns, roles)
