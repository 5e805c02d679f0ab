"""Reads and writes Minari datasets, through Minari's own storage classes."""

import contextlib
import functools
import json
import operator
import os
import re
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from relive.core.errors import ReliveError, import_extra
from relive.core.observation_spec import MASK_KEY
from relive.core.types import FIRST, TERMINATED, TRUNCATED, Array, Arrays, Field, nest
from relive.data.dataset import Dataset, count_noun
from relive.envs.spaces import Spaces

FORMAT = 1  # the version of the metadata that relive adds to Minari's
_METADATA = "metadata.json"


class Trajectory(NamedTuple):
    """One episode of one player. It has one more observation and mask than it has steps."""

    observation: Arrays
    action: Arrays
    reward: Array
    terminated: bool
    mask: Array | None


def _minari() -> ModuleType:
    return import_extra("minari.dataset.minari_storage", "A Minari data set", "data")


def find_minari_dataset(path: Path) -> Path | None:
    """Returns the folder with a Minari dataset's metadata, or None if `path` names no such dataset.

    `path` may be the dataset's folder, a file in it, or the id of a local dataset.
    """
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")
    candidates = [path / "data", path]
    if path.name in (_METADATA, "main_data.hdf5"):
        candidates.append(path.parent)
    if not path.exists():
        candidates.append(root / path / "data")
    return next((folder for folder in candidates if (folder / _METADATA).is_file()), None)


def read_minari_dataset(folder: Path) -> Dataset:
    """Returns the Minari dataset in `folder`, which `find_minari_dataset` gave. Its environment is never imported."""
    import_extra("h5py", "A Minari data set", "data")
    storage_class = _minari().MinariStorage
    try:
        _check_metadata(json.loads((folder / _METADATA).read_text(encoding="utf-8")))
        storage = storage_class.read(folder)
        spaces = Spaces(storage.observation_space, storage.action_space)
        episodes = [one for one in storage.get_episodes(range(storage.total_episodes)) if len(one["rewards"])]
        if not episodes:
            raise ReliveError("it has no steps.")
        return _dataset(episodes, spaces)
    except ReliveError:
        raise
    except ImportError as error:
        raise ReliveError(str(error)) from None
    except (OSError, ValueError, LookupError, TypeError, AssertionError, AttributeError, RuntimeError) as error:
        raise ReliveError(f"Minari finds it damaged ({type(error).__name__}: {error}).") from error


def _check_metadata(metadata: dict[str, Any]) -> None:
    if metadata.get("relive_format", 0) > FORMAT:
        raise ReliveError(f"it has format {metadata['relive_format']}, from a newer relive. Upgrade relive.")
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise ReliveError(
            f"its {_METADATA} does not state its spaces, so Minari would import and run the environment that it "
            "names. If you trust it, open it in Minari and save it again with both spaces."
        )


def dataset_from_trajectories(trajectories: Iterable[Trajectory], spaces: Spaces) -> Dataset:
    """Returns the Dataset that writing these trajectories and reading them back would give."""
    episodes = [
        {
            "id": number,
            "observations": nest(spaces.fields, one.observation),
            "actions": nest(spaces.actions.fields, one.action),
            "rewards": one.reward,
            "terminations": [one.terminated],
            "infos": None if one.mask is None else {MASK_KEY: one.mask},
        }
        for number, one in enumerate(trajectories)
    ]
    return _dataset(episodes, spaces)


def _dataset(episodes: list[dict[str, Any]], spaces: Spaces) -> Dataset:
    lengths = np.array([len(one["rewards"]) for one in episodes])
    firsts = np.cumsum(lengths + 1) - lengths - 1
    is_step = np.ones(lengths.sum() + len(lengths), bool)
    is_step[firsts] = False

    def column(key: str, field: Field | None = None, extra_rows: int = 0) -> Array:
        parts = [np.asarray(functools.reduce(operator.getitem, field.path if field else (), e[key])) for e in episodes]
        for episode, part, length in zip(episodes, parts, lengths, strict=True):
            if len(part) != length + extra_rows:
                raise ReliveError(f"episode {episode['id']} has {count_noun(length, 'reward')}, but {len(part)} {key}.")
        values = np.concatenate(parts)
        return values if extra_rows else values[np.minimum(np.cumsum(is_step) - is_step, len(values) - 1)]

    def place(row: int) -> str:
        number = int(np.searchsorted(firsts, row, "right")) - 1
        return f"episode {episodes[number]['id']}, step {row - firsts[number]:,}"

    flags = np.where(is_step, 0, FIRST).astype(np.uint8)
    flags[firsts + lengths] = [TERMINATED if one["terminations"][-1] else TRUNCATED for one in episodes]
    masks = [(one["infos"] or {}).get(MASK_KEY, ()) for one in episodes]
    has_masks = [len(one) for one in masks] == (lengths + 1).tolist()
    return Dataset(
        observation={field.name if field.path else "": column("observations", field, 1) for field in spaces.fields},
        action={field.name if field.path else "": column("actions", field) for field in spaces.actions.fields},
        reward=np.where(is_step, column("rewards").reshape(-1), 0.0),
        flags=flags,
        mask=np.concatenate(masks).reshape(len(flags), -1) != 0 if has_masks else None,
        place=place,
        spaces=spaces,
    )


def write_minari_dataset(
    folder: Path, name: str, spaces: Spaces, trajectories: Iterable[Trajectory], spec: Any, description: str
) -> None:
    """Writes trajectories as a Minari dataset. `spec` is the environment's EnvSpec, or None if it has none."""
    import_extra("h5py", "A Minari data set", "data")
    storage_class = _minari().MinariStorage
    import minari
    from minari.data_collector.episode_buffer import EpisodeBuffer

    def buffer(one: Trajectory) -> Any:
        is_last = np.arange(len(one.reward)) == len(one.reward) - 1
        return EpisodeBuffer(
            observations=nest(spaces.fields, one.observation),
            actions=nest(spaces.actions.fields, one.action),
            rewards=list(one.reward),
            terminations=list(is_last & one.terminated),
            truncations=list(is_last & (not one.terminated)),
            infos={} if one.mask is None else {MASK_KEY: one.mask},
        )

    has_spec = False
    with contextlib.suppress(TypeError, ValueError):
        has_spec = bool(spec and spec.to_json())
    both = (spaces.observation_space, spaces.action_space)
    storage = storage_class.new(folder / "data", *both, spec if has_spec else None, jpeg_encoding=False)
    storage.update_episodes(map(buffer, trajectories))
    stem = re.sub(r"[^-\w]", "_", name)
    identity = {
        "dataset_id": stem if re.search(r".-v\d+$", stem) else f"{stem}-v0",
        "minari_version": minari.__version__,
    }
    storage.update_metadata(identity | {"description": description, "relive_format": FORMAT})
