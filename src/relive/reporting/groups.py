"""Groups the runs that differ only in their seed."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from relive.agents.default_rules import for_goals
from relive.agents.dqn.presets import PRESETS
from relive.agents.registry import AGENTS
from relive.envs.names import NAME_SETTINGS
from relive.reporting.formatting import natural_order, setting_text, without_folders
from relive.reporting.load_runs import RunLogs
from relive.reporting.statistics import Estimate, estimate
from relive.settings.base import Settings
from relive.training.settings import RunSettings

# These change how a run is computed, logged or saved, and not what it learns or which policy it keeps.
BOOKKEEPING = frozenset(
    {
        "seed",
        "executor",
        "threads",
        "keep_validation_weights",
        "checkpoint_every_seconds",
        "checkpoint_every_steps",
        "replay_on_resume",
        "log_every_steps",
        "histogram_every_steps",
        "tensorboard",
        "report",
        "return_smoothing",
        "info_sum",
        "info_last",
        "info_max",
        "info_min",
        "baseline",
        *NAME_SETTINGS,
        "probe_states",
        "video_every_steps",
        "video_episodes",
        "device",
        "precision",
        "success_rate",
        "actor_restarts",
        "actor_timeout_seconds",
        "actor_devices",
        "ray_address",
    }
)
_SHORT_LABEL_SETTINGS = 3


@dataclass(frozen=True)
class Group:
    """Runs with the same settings, but for the seed and other bookkeeping."""

    label: str
    settings: dict[str, Any]  # those in which groups differ
    records: list[RunLogs]

    def final(self, score: str) -> Estimate:
        """Returns the estimate over runs of a score's mean in the last 100 training episodes."""
        return estimate(record.final(score) for record in self.records)

    def validated(self, score: str) -> Estimate:
        """Returns the estimate over runs of the saved policy's score."""
        return estimate(record.validated(score) for record in self.records)


def group_runs(records: Sequence[RunLogs], varied: Collection[str] = ()) -> list[Group]:
    """Returns the groups, in order of their settings. Those in `varied` count even if they are bookkeeping."""
    names = dict.fromkeys(name for record in records for name in record.settings)
    differing = [
        name for name in names if (name in varied or name not in BOOKKEEPING) and len(_split(records, [name])) > 1
    ]
    labelled = _distinguishing_settings(records, differing, varied)
    groups = [
        Group(
            _label(members[0], labelled, records), {name: members[0].settings.get(name) for name in differing}, members
        )
        for members in _split(records, differing)
    ]
    return sorted(groups, key=lambda group: [_order(group.settings[name]) for name in labelled])


def shown_setting(record: RunLogs, name: str, among: Sequence[RunLogs]) -> str:
    """Returns a setting as text, without a file's folders unless only they tell it from another run's."""
    texts = {setting_text(other.settings.get(name)) for other in among}
    text = setting_text(record.settings.get(name))
    return without_folders(text) if len(set(map(without_folders, texts))) == len(texts) else text


def _split(records: Sequence[RunLogs], names: Sequence[str]) -> list[list[RunLogs]]:
    parts: dict[str, list[RunLogs]] = {}
    for record in records:
        parts.setdefault(repr([record.settings.get(name) for name in names]), []).append(record)
    return list(parts.values())


def _distinguishing_settings(records: Sequence[RunLogs], differing: list[str], varied: Collection[str]) -> list[str]:
    """Returns the settings for labels, without those derived from others, such as a schedule's length."""
    kinds: list[type[Settings]] = [RunSettings, *AGENTS.values()]
    automatic = {name for kind in kinds for name, description in kind.describe().items() if description.auto}

    if "agent" in differing:
        presets = [PRESETS[name] for record in records if (name := str(record.settings.get("agent"))) in PRESETS]
        automatic |= {name for preset in presets for name in preset.settings | (preset.images or {})}
        described = [
            AGENTS[name].describe() for record in records if (name := str(record.settings.get("agent"))) in AGENTS
        ]
        for first, second in itertools.pairwise(described):
            automatic |= {name for name in first.keys() & second.keys() if first[name].default != second[name].default}
    if "hindsight" in differing:
        automatic = automatic - {"hindsight"} | {*for_goals(True), *for_goals(False)}
    if "noisy" in differing:
        automatic.add("epsilon")

    def may_be_derived(name: str) -> bool:
        is_always_there = "." in name or all(name in record.settings for record in records)
        return name not in (*varied, "steps") and (name in automatic or not is_always_there)

    chosen = [name for name in differing if not may_be_derived(name)]
    for name in filter(may_be_derived, differing):
        if len(_split(records, [*chosen, name])) > len(_split(records, chosen)):
            chosen.append(name)
    return chosen


def _label(record: RunLogs, names: list[str], among: Sequence[RunLogs]) -> str:
    if not names:
        return "all runs"
    if len(names) > _SHORT_LABEL_SETTINGS:  # then only what sets this group apart from most
        alike = {name: sum(one.settings.get(name) == record.settings.get(name) for one in among) for name in names}
        names = [name for name in names if 2 * alike[name] <= len(among)]
    return ", ".join(f"{name}={shown_setting(record, name, among)}" for name in names) or "the commonest settings"


def _order(value: Any) -> tuple[bool, float, list[str | int]]:
    return (False, value, []) if isinstance(value, int | float) else (True, 0, natural_order(setting_text(value)))
