"""Judges a saved policy from a log, on episodes that it did not train on."""

import dataclasses
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from relive.builder.config import Given, read_config
from relive.builder.layers import layered
from relive.builder.load_policy import find_policy, load
from relive.core.errors import ReliveError
from relive.core.log_estimate import LogEstimate
from relive.core.run_dir import RunFolder
from relive.core.types import Array
from relive.data.dataset import Dataset
from relive.data.describe import describe_dataset
from relive.data.holdout import Pieces, TrainedOn, piece_length
from relive.data.load import load_dataset, resolve_minari_id
from relive.envs.spaces import Spaces
from relive.estimation.estimator import FEWEST_PIECES, LogEstimator
from relive.estimation.features import actions_in
from relive.policy.policy import Policy
from relive.training.settings import RunSettings

_NETWORK_SETTINGS = ("encoder", "network", "model_network")


@dataclass(frozen=True)
class JudgedLog:
    """A policy, with the part of a log that can judge it."""

    policy: Policy
    spaces: Spaces
    folder: RunFolder | None
    estimator: LogEstimator
    reading: str  # how the log was understood
    notes: list[str]
    doubt: str

    def estimate(self, actions: Array | None = None) -> LogEstimate:
        """Returns the policy's estimate, or that of other `actions` in the same states."""
        estimate = self.estimator.estimate(
            actions_in(self.policy, self.estimator.dataset) if actions is None else actions
        )
        doubt = self.doubt or estimate.doubt
        return dataclasses.replace(estimate, notes=self.notes, doubt=doubt, verdict=None if doubt else estimate.verdict)


def open_log(run: str | os.PathLike[str] | Policy, data: Any, which: str | int, given: Given) -> JudgedLog:
    """Reads `data`, or else the run's own log. `given` may have `data_columns`, in place of the run's."""
    if unusable := given.keys() - {"data_columns", *_NETWORK_SETTINGS}:
        raise ReliveError(f"{min(unusable)} cannot apply to judging a policy from a log. Remove it, or the data.")
    code = {name: given[name] for name in _NETWORK_SETTINGS if name in given}
    policy, folder = (run, None) if isinstance(run, Policy) else (load(run, which, **code), find_policy(run, which)[1])
    stored = read_config(folder.config) if folder else {}
    own: Given = {name: stored[name] for name in ("data", "data_columns") if name in stored}
    asked = {
        name: one for name, one in (("data", data), ("data_columns", given.get("data_columns"))) if one is not None
    }
    settings = layered(RunSettings, own, asked)
    spaces = policy._spaces()
    dataset = _read(settings, spaces, may_guess="data_columns" not in asked)

    record = TrainedOn.read(folder.trained_on) if folder else None
    is_own = _is_same_file(settings.data, own.get("data"))
    pieces = Pieces.of(dataset, record.piece_length if record else 0)
    is_trained = record.found_in(pieces) if record else np.full(pieces.episodes, is_own)
    is_trained |= bool(folder and _is_same_file(settings.data, folder.decisions))
    notes, doubt = [], ""
    if is_trained.any() and (~is_trained).sum() >= FEWEST_PIECES:
        pieces = pieces.only(~is_trained)
        notes.append(f"The {is_trained.mean():.0%} of the log that the policy trained on is left out of the gain.")
        if is_own and stored.get("holdout"):
            notes.append(
                "The rest was used to choose the policy, so the gain is a little flattering. A later log is fairer."
            )
    else:
        pieces = Pieces.of(dataset, piece_length(dataset))
        doubt = "the policy trained on this log, which flatters it. Give another" * bool(is_trained.any())
    if folder is None:
        notes.append("Without its run's folder, it is not known whether the policy trained on this log.")
    reading = describe_dataset(settings.data, dataset)
    return JudgedLog(policy, spaces, folder, LogEstimator(pieces, spaces), reading, notes, doubt)


def _is_same_file(data: Any, other: Any) -> bool:
    if not (isinstance(data, str) and isinstance(other, str | os.PathLike)):
        return False
    return bool(os.path.realpath(os.path.expanduser(resolve_minari_id(data))) == os.path.realpath(other))


def _read(settings: RunSettings, spaces: Spaces, may_guess: bool) -> Dataset:
    """A later log, such as the one that `Online` writes, may have the usual names where the run's had others."""
    try:
        return load_dataset(settings.data, settings.data_columns, spaces)
    except ReliveError as error:
        if not (may_guess and "which data_columns names" in str(error)):
            raise
        try:
            return load_dataset(settings.data, {}, spaces)
        except ReliveError:
            raise error from None
