"""Reads step tables from NPZ files, HDF5 files, dicts of arrays and data frames."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from relive.core.errors import ReliveError, import_extra
from relive.core.types import Array
from relive.data.columns import check_roles, find_roles
from relive.data.episodes import StepColumns


def read_npz(path: Path, data_columns: Mapping[str, Any]) -> StepColumns:
    """Returns the table in an NPZ file, without unpickling. `data_columns` names columns by role."""
    try:
        with np.load(path, allow_pickle=False) as file:
            if "xl/workbook.xml" in file.files or "mimetype" in file.files:
                raise ReliveError("it is a spreadsheet. Save its sheet as CSV.")
            return _table(file, data_columns)
    except (zipfile.BadZipFile, EOFError) as error:
        raise ReliveError(f"it is cut short or damaged ({error}).") from None


def read_hdf5(path: Path, data_columns: Mapping[str, Any]) -> StepColumns:
    """Returns the table in an HDF5 file, with columns named by their paths. `data_columns` names them by role."""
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
        return _table(arrays, data_columns)


def read_arrays(given: Mapping[Any, Any], data_columns: Mapping[str, Any]) -> StepColumns:
    """Returns the table in a data frame or a nested dict of arrays. `data_columns` names columns by role."""

    def flat(tree: Any, prefix: str) -> dict[str, Any]:
        if not hasattr(tree, "keys") or getattr(tree, "ndim", 2) == 1:  # a pandas Series has keys too
            return {prefix[1:]: tree}
        return {name: leaf for key in tree for name, leaf in flat(tree[key], f"{prefix}/{key}").items()}

    return _table(flat(given, ""), data_columns)


def _table(source: Mapping[str, Any], data_columns: Mapping[str, Any]) -> StepColumns:
    names = list(source)
    roles = find_roles(names, data_columns)
    check_roles(roles, names)
    columns = {column.name: _array(source, column.name) for columns in roles.values() for column in columns}
    return StepColumns(columns, roles, names, place=lambda row: f"the row at index {row:,}")


def _array(source: Mapping[str, Any], name: str) -> Array:
    try:
        values = np.asarray(source[name])
        values = np.array(values.tolist()) if values.dtype == object else values
    except ValueError:
        raise ReliveError(
            f"{name!r} holds Python objects or rows of different lengths, and relive never unpickles. "
            "Save it as one array of numbers, with a row for each step."
        ) from None
    if not values.ndim or (len(values) and not values.size):
        raise ReliveError(f"{name!r} has shape {values.shape}, not a row for each step.")
    return values
