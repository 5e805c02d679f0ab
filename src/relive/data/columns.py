"""Tells from a table's column names which hold what. docs/logged-data.md lists the names."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from relive.core.errors import ReliveError, suggestion

_OBSERVATION = "observations?|obs|states?"
# Within a role, a name in a later pattern counts only if no earlier one is there.
_SINGLE = {
    "reward": ("rewards?|rews?", "r"),
    "terminated": ("terminated|terminations?|terminals?|terminateds|is_terminal|is_terminated",),
    "truncated": ("truncated|truncations?|truncateds|timeouts?|time_outs?|is_truncated|(info_)?time_?limit.truncated",),
    "done": ("dones?|is_done|is_last|episode_ends?", "d"),
    "start": ("episode_starts?|is_first",),
    "episode": ("episodes?|episode_(id|index|idx|number|no)s?|eps?_id|ep|traj(ectory)?(_id)?",),
    "step": ("step|step_(id|index|idx|number)|time_?step",),
    "stream": ("(env|user|worker|agent|player)(_(id|index|idx))?",),
}
_WITH_PARTS = {
    "mask": ("(infos?[_./])?action_masks?|legal_actions",),
    "next_mask": ("next_action_masks?|next_legal_actions",),
    "next_observation": (
        f"(next|new)[_./]?({_OBSERVATION})|({_OBSERVATION})(_?next|_new|_prime|_tp1|')",
        "(next|new)_?[so]|[so](_?next|_new|')",
    ),
    "observation": (_OBSERVATION, "s|o"),
    "action": ("actions?|acts?", "a"),
}
ROLES = (*_WITH_PARTS, *_SINGLE)
NEEDED = ("observation", "action", "reward")
NAMING = ("episode", "stream")  # whose values may be text
_INDEX = re.compile(r"(?:\[\d+\])+$|(?:^|[_.])\d+$")


class Column(NamedTuple):
    name: str  # as the file has it
    part: str = ""  # of a Dict or Tuple
    element: tuple[int, ...] = ()  # its place in that part


Roles = dict[str, list[Column]]


def find_roles(names: Iterable[str], stated: Mapping[str, Any]) -> Roles:
    """`stated` is the setting data_columns. A role that has no column is left out."""
    names = list(names)
    roles = {role: _stated_columns(role, wanted, names) for role, wanted in stated.items()}
    known = {plain(name): name for name in names}
    for stem in ("obs", "s"):  # as Spinning Up has them
        if {stem, f"{stem}2"} <= known.keys():
            roles.setdefault("next_observation", [Column(known[f"{stem}2"])])
    for role in (role for role in ROLES if role not in roles):
        taken = {column.name for columns in roles.values() for column in columns}
        free = [name for name in names if name not in taken]
        patterns = (_WITH_PARTS | _SINGLE)[role]
        roles[role] = next(filter(None, (_matches(role, pattern, free) for pattern in patterns)), [])
    return {role: columns for role, columns in roles.items() if columns}


def check_roles(roles: Roles, names: Iterable[str]) -> None:
    if missing := [role for role in NEEDED if role not in roles]:
        example = {"observation": '["speed", "angle"]', "action": "valve", "reward": "profit"}[missing[0]]
        raise ReliveError(
            f"no column holds the {' or the '.join(missing)}. There are: {listed(names)}. "
            f"Rename them, or say which to use, as in --set 'data_columns.{missing[0]}={example}'."
        )


def listed(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def plain(name: str) -> str:
    """Without regard to case, spaces or camel case."""
    return re.sub(r"[\s-]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", name.strip())).lower()


def _stated_columns(role: str, wanted: Any, names: list[str]) -> list[Column]:
    if role not in ROLES:
        raise ReliveError(f"data_columns has no {role}.{suggestion(role, ROLES)} It takes {', '.join(ROLES)}.")
    wanted = [str(one) for one in (wanted if isinstance(wanted, list | tuple) else [wanted])]
    known = {plain(name): name for name in names}
    if absent := [one for one in wanted if plain(one) not in known]:
        raise ReliveError(f"there is no column {absent[0]!r}, which data_columns names. There are: {listed(names)}.")
    if role in _SINGLE and len(wanted) > 1:
        raise ReliveError(f"data_columns.{role} takes one column, not {len(wanted)}.")
    return [Column(known[plain(one)], "", (i,) * (len(wanted) > 1)) for i, one in enumerate(wanted)]


def _matches(role: str, pattern: str, names: list[str]) -> list[Column]:
    by_stem: dict[str, list[Column]] = {}
    for name in names:
        text = plain(name)
        if role == "next_observation":  # as in obs_0_next
            text = re.sub(rf"^((?:{_OBSERVATION}).+|[so]_?\d+)_next$", r"next_\1", text)
        rest = "" if role in _SINGLE else r"(?:\d+|[_./\[].+)?"
        if match := re.fullmatch(f"(?P<stem>{pattern})(?P<rest>{rest})", text):
            by_stem.setdefault(match["stem"], []).append(_column(name, match["rest"]))
    # Beside `action` or `action_0`, a column such as `action_prob` is something else.
    numbered = {stem: own for stem, columns in by_stem.items() if (own := [one for one in columns if not one.part])}
    found = list((numbered or {stem: columns for stem, columns in by_stem.items() if len(stem) > 1}).values())
    if (
        role in ("observation", "next_observation")
        and [len(stem) > 1 for stem in by_stem] == [True]
        and found[0][0].element
    ):
        found = list(by_stem.values())  # but obs_speed belongs with obs_0
    rivals = [columns[0].name for columns in found]
    for columns in found:
        seen: dict[tuple[str, tuple[int, ...]], str] = {}
        for column in columns:
            if seen.setdefault(column[1:], column.name) != column.name:
                rivals = [seen[column[1:]], column.name]
    if len(rivals) > 1:
        raise ReliveError(
            f"both {rivals[0]!r} and {rivals[1]!r} could be the {role.replace('_', ' ')}. "
            f"Rename one, or say which with data_columns.{role}."
        )
    return found[0] if found else []


def _column(name: str, rest: str) -> Column:
    index = _INDEX.search(rest)
    part = rest[: index.start()] if index else rest
    numbers = tuple(map(int, re.findall(r"\d+", index[0]))) if index else ()
    return Column(name, part.strip("_./").replace("/", "."), numbers)
