"""Infers each column's role (observation, action, reward...) from its name (see docs/guides/offline-rl.md)."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from relive.core.errors import ReliveError, as_setting, suggestion
from relive.envs.table import normalize_name

_OBSERVATION = "observations?|obs|states?"
# Within a role, a name in a later pattern counts only if no earlier one is there.
_SCALAR_PATTERNS = {
    "reward": ("rewards?|rews?", "r"),
    "terminated": ("terminated|terminations?|terminals?|terminateds|is_terminal|is_terminated",),
    "truncated": ("truncated|truncations?|truncateds|timeouts?|time_outs?|is_truncated|(info_)?time_?limit.truncated",),
    "done": ("dones?|is_done|is_last|episode_ends?", "d"),
    "start": ("episode_starts?|is_first",),
    "episode": ("episodes?|episode_(id|index|idx|number|no)s?|eps?_id|ep|traj(ectory)?(_id)?",),
    "step": ("step|step_(id|index|idx|number)|time_?step",),
    "probability": ("(action|behaviou?r|logging)_prob(ability|s)?|propensity(_score)?|pscore",),
    "stream": ("(env|user|worker|agent|player)(_(id|index|idx))?",),
}
_ARRAY_PATTERNS = {
    "mask": ("(infos?[_./])?action_masks?|legal_actions",),
    "next_mask": ("next_action_masks?|next_legal_actions",),
    "next_observation": (
        f"(next|new)[_./]?({_OBSERVATION})|({_OBSERVATION})(_?next|_new|_prime|_tp1|')",
        "(next|new)_?[so]|[so](_?next|_new|')",
    ),
    "observation": (_OBSERVATION, "s|o"),
    "action": ("actions?|acts?", "a"),
}
ROLES = (*_ARRAY_PATTERNS, *_SCALAR_PATTERNS)
OPTIONS = ("categories", "decimal", "day_first", "sheet", "encoding")  # what else data_columns may say
REQUIRED_ROLES = ("observation", "action", "reward")
ID_ROLES = ("episode", "stream")  # identifiers, whose values may be text
# What a program logs about an observation or an action, under a name that begins as theirs do.
_ABOUT = re.compile(r"(log_?)?prob(abilit(y|ies)|s)?|propensity|values?|q(_values?)?|logits?|advantage")
_INDEX = re.compile(r"(?:\[\d+\])+$|(?:^|[_.])\d+$")


class Column(NamedTuple):
    """A column of a table, and where its values go within its role."""

    name: str  # as the file has it
    part: str = ""  # of a Dict or Tuple
    element: tuple[int, ...] = ()  # its index in that part


Roles = dict[str, list[Column]]


def find_roles(names: Iterable[str], data_columns: Mapping[str, Any]) -> Roles:
    """Returns the columns of each role that has any. Those that the setting `data_columns` names come first."""
    names = list(names)
    roles = {role: named_columns(role, wanted, names) for role, wanted in data_columns.items() if role not in OPTIONS}
    known = {normalize_name(name): name for name in names}
    for stem in ("obs", "s"):  # as Spinning Up has them
        if {stem, f"{stem}2"} <= known.keys():
            roles.setdefault("next_observation", [Column(known[f"{stem}2"])])
    for role in (role for role in ROLES if role not in roles):
        taken = {column.name for columns in roles.values() for column in columns}
        free = [name for name in names if name not in taken]
        patterns = (_ARRAY_PATTERNS | _SCALAR_PATTERNS)[role]
        roles[role] = next(filter(None, (_matches(role, pattern, free, names) for pattern in patterns)), [])
    return {role: columns for role, columns in roles.items() if columns}


def check_roles(roles: Roles, names: Iterable[str]) -> None:
    """Raises if no column holds the observation, the action or the reward."""
    if missing := [role for role in REQUIRED_ROLES if role not in roles]:
        example = {"observation": ["speed", "angle"], "action": "valve", "reward": "profit"}[missing[0]]
        raise ReliveError(
            f"no column holds the {' or the '.join(missing)}. There are: {quote_names(names)}. "
            f"Rename them, or say which to use, as in {as_setting(f'data_columns.{missing[0]}', example)}."
        )


def quote_names(names: Iterable[str], most: int = 12) -> str:
    """Returns the first `most` names, quoted, and a count of the rest, for a message."""
    names = list(names)
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def named_columns(role: str, wanted: Any, names: list[str]) -> list[Column]:
    """Returns the columns that `data_columns` gives for a role."""
    if role not in (keys := (*ROLES, *OPTIONS)):
        raise ReliveError(f"data_columns has no {role}.{suggestion(role, keys)} It takes {', '.join(keys)}.")
    wanted = list(map(str, wanted)) if isinstance(wanted, list | tuple) else [str(wanted)]
    known = {normalize_name(name): name for name in names}
    if absent := [one for one in wanted if normalize_name(one) not in known]:
        raise ReliveError(
            f"there is no column {absent[0]!r}, which data_columns names. There are: {quote_names(names)}."
        )
    if role in _SCALAR_PATTERNS and len(wanted) > 1:
        raise ReliveError(f"data_columns.{role} takes one column, not {len(wanted)}.")
    found = [one if one in names else known[normalize_name(one)] for one in wanted]
    return [Column(name, element=(i,) if len(found) > 1 else ()) for i, name in enumerate(found)]


def _matches(role: str, pattern: str, names: list[str], all_names: list[str]) -> list[Column]:
    """Returns the columns whose names match one of a role's patterns. Raises if the match is ambiguous."""
    by_stem: dict[str, list[Column]] = {}
    for name in names:
        text = normalize_name(name)
        if role == "next_observation":  # as in obs_0_next
            text = re.sub(rf"^((?:{_OBSERVATION}).+|[so]_?\d+)_next$", r"next_\1", text)
        rest = "" if role in _SCALAR_PATTERNS else r"(?:\d+|[_./\[].+)?"
        if match := re.fullmatch(f"(?P<stem>{pattern})(?P<rest>{rest})", text):
            by_stem.setdefault(match["stem"], []).append(_column(name, match["rest"]))
    # Beside `action` or `action_0`, a column such as `action_prob` is something else.
    numbered = {stem: own for stem, columns in by_stem.items() if (own := [one for one in columns if not one.part])}
    found = list((numbered or {stem: columns for stem, columns in by_stem.items() if len(stem) > 1}).values())
    if len(found) == 1 and role not in _SCALAR_PATTERNS:
        found = [
            _without_strangers(role, found[0], next(own for own in by_stem.values() if found[0][0] in own), all_names)
        ]
    candidates = [columns[0].name for columns in found]
    for columns in found:
        seen: dict[tuple[str, tuple[int, ...]], str] = {}
        for column in columns:
            if seen.setdefault(column[1:], column.name) != column.name:
                candidates = [seen[column[1:]], column.name]
    if len(candidates) > 1:
        raise ReliveError(
            f"both {candidates[0]!r} and {candidates[1]!r} could be the {role.replace('_', ' ')}. "
            f"Rename one, or say which with data_columns.{role}."
        )
    return found[0] if found else []


def _without_strangers(role: str, chosen: list[Column], alike: list[Column], names: list[str]) -> list[Column]:
    """Returns a role's columns, given all whose names begin `alike`. It raises rather than take one by guess."""
    if all(one.name.startswith(f"{role}.") for one in alike):
        return alike
    others = [one for one in alike if not _ABOUT.fullmatch(one.part)]
    if role not in ("observation", "next_observation"):
        return [one for one in chosen if one in others] or chosen
    if role == "next_observation":
        return alike if chosen[0].element else chosen
    if not chosen[0].part and not chosen[0].element:
        return chosen
    # One that has a next value of its own is surely an input.
    followed = {
        one.part
        for pattern in _ARRAY_PATTERNS["next_observation"]
        for one in _matches("next_observation", pattern, names, names)
    }
    inputs = [one for one in alike if one.part in followed or one in (others if not chosen[0].part else alike)]
    unsure = [one for one in inputs if one.part not in followed and one not in (others if chosen[0].part else chosen)]
    if unsure and len(unsure) < len(inputs):
        sure = [one.name for one in inputs if one not in unsure]
        raise ReliveError(
            f"{unsure[0].name!r} may or may not be a part of the observation, beside {quote_names(sure, 3)}. "
            f"List its columns, as in {as_setting('data_columns.observation', [*sure[:3], unsure[0].name])}."
        )
    return inputs


def _column(name: str, rest: str) -> Column:
    index = _INDEX.search(rest)
    part = rest[: index.start()] if index else rest
    numbers = tuple(map(int, re.findall(r"\d+", index[0]))) if index else ()
    return Column(name, part.strip("_./").replace("/", "."), numbers)
