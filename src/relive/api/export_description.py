"""What an exported model says of itself, in its metadata."""

import dataclasses
import math
from pathlib import PurePath
from typing import Any

import relive
from relive.builder.config import Given
from relive.core import import_paths
from relive.core.run_dir import RunFolder
from relive.core.types import Field
from relive.envs.actions.spec import ActionSpec
from relive.envs.names import element_names, label_of
from relive.policy.file import PolicyFile
from relive.reporting.load_runs import read_score

FORMAT = 1


def describe_policy(file: PolicyFile, folder: RunFolder | None, config: Given) -> dict[str, Any]:
    """Returns the names, labels, ranges and run as JSON values. It holds no path and none of the env's arguments."""
    images = {image.name for image in file.obs_spec.images}
    given = [field for field in file.obs_spec.given if field.name not in images and not field.items]
    ranges = file.ranges.describe() if file.ranges else {}
    return {
        "format": FORMAT,
        "version": relive.__version__,
        "observation_names": {field.name: element_names("observation", field) for field in given},
        "observation_labels": _labels("observation", given),
        "action_names": {field.name: element_names("action", field) for field in file.actions.fields},
        "action_labels": _labels("action", list(file.actions.fields)),
        "action_bounds": _bounds(file.actions),
        "ranges": {name: list(one) for name, one in ranges.items() if isinstance(one, tuple) and math.isfinite(one[0])},
        "categories": {name: seen for name, seen in ranges.items() if isinstance(seen, list)},
        "run": _run(file, folder, config),
    }


def _labels(side: str, fields: list[Field]) -> dict[str, dict[str, str | None]]:
    """Returns each labelled element's labels, by the value that stands for each."""
    return {
        name: {str(value): label_of(field, i, value) for value in range(start, start + len(labels))}
        for field in fields
        for i, (name, labels) in enumerate(zip(element_names(side, field), field.labels, strict=False))
        for start in [field.starts[i] if field.starts else 0]
        if labels
    }


def _bounds(actions: ActionSpec) -> dict[str, list[float]]:
    if not (box := actions.continuous):
        return {}
    names = [name for field in box.fields for name in element_names("action", field)]
    return {name: [low, high] for name, low, high in zip(names, box.low.tolist(), box.high.tolist(), strict=True)}


def _run(file: PolicyFile, folder: RunFolder | None, config: Given) -> dict[str, Any]:
    run: dict[str, Any] = {"step": file.step}
    if folder is None:
        return run
    run |= {"name": folder.path.resolve().name, "seed": config.get("seed")}
    for name in ("env", "agent", "data"):
        if isinstance(value := config.get(name), str) and value not in ("none", import_paths.UNNAMED):
            run[name] = PurePath(value).name if PurePath(value).is_absolute() else value
    if (score := read_score(folder.score)) and score.policy_step == file.step:
        error = None if math.isnan(score.standard_error) else score.standard_error
        run |= {"return": score.mean, "standard_error": error, "episodes": score.episodes}
        run["baselines"] = [dataclasses.asdict(one) for one in score.baselines]
        run["limits"] = [dataclasses.asdict(one) for one in score.limits]
    return run
