"""Reads tables of arrays: NPZ and HDF5 files, and dicts in Python."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from relive.core.errors import ReliveError, import_extra
from relive.core.types import Array
from relive.data.columns import check_roles, find_roles
from relive.data.episodes import StepColumns


def read_npz(path: Path, stated: Mapping[str, Any]) -> StepColumns:
    try:
        with np.load(path, allow_pickle=False) as file:
            if "xl/workbook.xml" in file.files or "mimetype" in file.files:
                raise ReliveError("it is a spreadsheet. Save its sheet as CSV.")
            return _table(file, stated)
    except (zipfile.BadZipFile, EOFError) as error:
        raise ReliveError(f"it is cut short or damaged ({error}).") from None


def read_hdf5(path: Path, stated: Mapping[str, Any]) -> StepColumns:
    h5py, arrays = import_extra("h5py", "HDF5", "data"), dict[str, Any]()

    def note(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset):
            if node.external or node.is_virtual:
                raise ReliveError(
                    f"{name!r} is kept in other files, which relive does not open. Copy it into this one."
                )
            arrays[name] = node

    with h5py.File(path, "r") as file:
        file.visititems(note)
        return _table(arrays, stated)


def read_arrays(given: Mapping[Any, Any], stated: Mapping[str, Any]) -> StepColumns:
    def flat(tree: Any, prefix: str) -> dict[str, Any]:
        if not hasattr(tree, "keys") or getattr(tree, "ndim", 2) == 1:  # a pandas Series has keys too
            return {prefix[1:]: tree}
        return {name: leaf for key in tree for name, leaf in flat(tree[key], f"{prefix}/{key}").items()}

    return _table(flat(given, ""), stated)


def _table(source: Mapping[str, Any], stated: Mapping[str, Any]) -> StepColumns:
    names = list(source)
    roles = find_roles(names, stated)
    check_roles(roles, names)
    columns = {column.name: _array(source, column.name) for columns in roles.values() for column in columns}
    return StepColumns(columns, roles, names, lambda row: f"the row at index {row:,}")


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
