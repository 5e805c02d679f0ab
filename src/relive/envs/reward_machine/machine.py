"""Reward machines: finite automata over events, with rewards on their edges (Toro Icarte et al., 2018)."""

import itertools
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from relive.core import import_paths
from relive.core.errors import ReliveError, suggestion
from relive.envs.reward_machine.formulas import NAME, WORDS, Formula, parse
from relive.settings.convert import Mismatch, convert
from relive.settings.toml import read_toml, setting_name

if TYPE_CHECKING:
    from relive.envs.reward_machine.wrapper import RewardMachineWrapper

MOST_STATES = 255
_MOST_EVENTS_AT_ONE_STATE = 20
_KEYS = ("events", "states", "start", "accept", "fail", "edges", "detector", "exclusive_events", "env_reward_weight")
_EDGE_KEYS = ("from", "when", "to", "reward")
ANY_STATE = "*"


class Edge(NamedTuple):
    """A transition between two machine states, by index, which is taken when `formula` holds and pays `reward`."""

    source: int
    target: int
    formula: Formula
    text: str
    reward: float
    place: str  # how messages refer to it


class Automaton:
    """A reward machine: a task given by the order in which events must happen.

    docs/algorithms/reward-machines.md has examples.

    events: their names. Each step's `info` says which happened, or else `detector(env, observation, info)` does.
    states: their names. An episode begins in `start`, by default the first, and ends in one of `accept` or `fail`.
    edges: each is (from, when, to) or (from, when, to, reward), or a dict with those keys. `from` may be a list, or "*"
        for every state that is not final. Where no edge holds, the state stays.
    exclusive_events: at most one event happens in a step, so edges on different events do not conflict.
    env_reward_weight: how much of the environment's own reward is added to the edges'.
    """

    def __init__(
        self,
        *,
        events: Sequence[str],
        states: Sequence[str],
        edges: Sequence[Any],
        accept: str | Sequence[str],
        fail: str | Sequence[str] = (),
        start: str | None = None,
        detector: Any = None,
        exclusive_events: bool = False,
        env_reward_weight: float = 1.0,
    ) -> None:
        self.events = _names(events, "events")
        self.states = _names(states, "states")
        if bad := [name for name in self.events if not re.fullmatch(NAME, name) or name.lower() in WORDS]:
            raise ReliveError(f"In events, {bad[0]!r} cannot stand in a formula. Use letters, digits and _.")
        if not 1 < len(self.states) <= MOST_STATES or ANY_STATE in self.states:
            raise ReliveError(f"states must name from 2 to {MOST_STATES}, and none of them {ANY_STATE}.")
        self.start = self._state_index(self.states[0] if start is None else start, "start")
        self.accept = [self._state_index(name, "accept") for name in _names(accept, "accept")]
        self.fail = [self._state_index(name, "fail") for name in _names(fail, "fail")]
        self.final = {*self.accept, *self.fail}
        if not (detector is None or isinstance(detector, str) or callable(detector)):
            raise ReliveError(
                f"detector must be a function of (env, observation, info), or file.py:name: {detector!r}."
            )
        self.detector = detector
        self.exclusive_events = _typed(exclusive_events, bool, "exclusive_events")
        self.env_reward_weight = _typed(env_reward_weight, float, "env_reward_weight")
        if not isinstance(edges, list | tuple):
            raise ReliveError("edges must be a list. In TOML, start each with [[edges]], in double brackets.")
        self.edges = [edge for number, given in enumerate(edges, 1) for edge in self._edges(given, number)]
        self._check_final_states()
        for state in range(len(self.states)):
            self._check_edges_from(state)
        self._check_reachable()

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Automaton":
        """Returns the reward machine in a TOML file with the same keys. A detector's file is looked for beside it."""
        path = Path(os.path.expanduser(path))
        table = read_toml(path)
        detector = table.get("detector")
        if isinstance(detector, str) and (path.parent / import_paths.split(detector)[0]).is_file():
            table["detector"] = import_paths.anchored(detector, path.parent)
        return _from_table(table, str(path))

    def wrap(self, env: Any) -> "RewardMachineWrapper":
        """Returns `env` with this task. Its observation gains the machine state, as `logic_state`.

        A policy that was trained on the task acts in this wrapped environment.
        """
        from relive.envs.reward_machine.wrapper import RewardMachineWrapper

        return RewardMachineWrapper(env, self)

    def _stored(self) -> dict[str, Any]:
        """Returns the table that a run's config.toml holds, so that the run needs no other file."""
        names = self.states
        table = {"events": list(self.events), "states": list(names), "start": names[self.start]}
        ends = {"accept": [names[one] for one in self.accept], "fail": [names[one] for one in self.fail]}
        rows = [(names[edge.source], edge.text, names[edge.target], edge.reward) for edge in self.edges]
        options = {"exclusive_events": self.exclusive_events, "env_reward_weight": self.env_reward_weight}
        detector = {} if self.detector is None else {"detector": import_paths.name_of(self.detector)}
        return table | ends | {"edges": [dict(zip(_EDGE_KEYS, row, strict=True)) for row in rows]} | options | detector

    def _taken(self, happened: Collection[str]) -> list[Edge]:
        """Returns the edges whose formulas hold for these events: at most one from each state."""
        values = {name: name in happened for name in self.events}
        return [edge for edge in self.edges if edge.formula.holds(values)]

    def _state_index(self, name: Any, place: str) -> int:
        if str(name) not in self.states:
            raise ReliveError(
                f"In {place}, there is no state {name}.{suggestion(str(name), self.states)} "
                f"The states are {', '.join(self.states)}."
            )
        return self.states.index(str(name))

    def _edges(self, given: Any, number: int) -> list[Edge]:
        table = {setting_name(str(key)): value for key, value in given.items()} if isinstance(given, Mapping) else {}
        if isinstance(given, list | tuple) and len(given) in (3, 4):
            table = dict(zip(_EDGE_KEYS, given, strict=False))
        if unknown := sorted(table.keys() - set(_EDGE_KEYS)):
            hint = " In TOML, put it above the first [[edges]]." if unknown[0] in _KEYS else ""
            raise ReliveError(f"Edge {number} has the key {unknown[0]}. It takes {', '.join(_EDGE_KEYS)}.{hint}")
        if missing := [key for key in _EDGE_KEYS[:3] if key not in table]:
            raise ReliveError(f"Edge {number} lacks {missing[0]}. Each has from, when, to, and optionally reward.")
        text = str(table["when"])
        place = f"edge {number} (to {table['to']}, when {text[:80]!r})"
        try:
            formula = parse(text, self.events)
        except ReliveError as error:
            raise ReliveError(f"In {place}, {error}") from None
        sources = [state for state in range(len(self.states)) if state not in self.final]
        if table["from"] != ANY_STATE:
            sources = [self._state_index(name, place) for name in _names(table["from"], f"from of {place}")]
        target = self._state_index(table["to"], place)
        reward = _typed(table.get("reward", 0), float, f"reward of {place}")
        return [Edge(source, target, formula, text=text, reward=reward, place=place) for source in sources]

    def _check_final_states(self) -> None:
        if not self.accept:
            raise ReliveError("accept is empty. Name the state in which the task is done.")
        if both := set(self.accept) & set(self.fail):
            raise ReliveError(f"{self.states[min(both)]} is in both accept and fail. Choose one.")
        if self.start in self.final:
            raise ReliveError(f"The start, {self.states[self.start]}, ends the episode. Start in another state.")
        if edge := next((edge for edge in self.edges if edge.source in self.final), None):
            raise ReliveError(f"In {edge.place}, {self.states[edge.source]} ends the episode, so no edge leaves it.")

    def _check_edges_from(self, state: int) -> None:
        """Raises if an edge from `state` can never hold, or two can hold at once, by trying every set of events."""
        edges = [edge for edge in self.edges if edge.source == state]
        events = sorted({name for edge in edges for name in edge.formula.events})
        if len(events) > _MOST_EVENTS_AT_ONE_STATE and not self.exclusive_events:
            raise ReliveError(
                f"The edges from {self.states[state]} name {len(events)} events, too many to check for conflicts. "
                f"Use at most {_MOST_EVENTS_AT_ONE_STATE}, or set exclusive_events."
            )
        cases = np.eye(len(events) + 1, len(events), k=-1, dtype=bool)
        if not self.exclusive_events:
            cases = np.arange(2 ** len(events))[:, None] >> np.arange(len(events)) & 1 > 0
        happened = dict(zip(events, cases.T, strict=True))
        holds = [np.broadcast_to(edge.formula.holds(happened), len(cases)) for edge in edges]
        for edge, when in zip(edges, holds, strict=True):
            if not when.any():
                cause = ", as events are exclusive" if self.exclusive_events else ""
                raise ReliveError(f"In {edge.place}, the formula can never hold{cause}. Fix it, or remove the edge.")
        for (first, one), (second, other) in itertools.combinations(zip(edges, holds, strict=True), 2):
            if (one & other).any():
                case = [name for name, is_on in zip(events, cases[(one & other).argmax()], strict=True) if is_on]
                remedy = "; or set exclusive_events, if two never happen in one step" if len(case) > 1 else ""
                raise ReliveError(
                    f"From {self.states[state]}, {first.place} and {second.place} conflict: both hold on "
                    f"{' and '.join(case) or 'no event'}. Make one '({first.text}) and not ({second.text})'{remedy}."
                )

    def _check_reachable(self) -> None:
        reached = {self.start}
        for _ in self.states:
            reached |= {edge.target for edge in self.edges if edge.source in reached}
        known = ", ".join(self.states[state] for state in sorted(reached))
        for state in (*self.accept, *range(len(self.states))):
            if state not in reached:
                kind = "The goal" if state in self.accept else "The state"
                raise ReliveError(
                    f"{kind} {self.states[state]} cannot be reached from {self.states[self.start]}: the edges lead "
                    f"only to {known}. Add an edge to it, or remove it."
                )


def automaton_of(task: Any) -> Automaton:
    """Returns the reward machine for the setting `task`: an Automaton, a table, a TOML file or file.py:Name."""
    if isinstance(task, str) and (task == import_paths.UNNAMED or import_paths.is_reference(task)):
        task = import_paths.load(task, "task")
    task = task() if callable(task) else task
    if isinstance(task, str | os.PathLike):
        return Automaton.read(task)
    if isinstance(task, Mapping):
        return _from_table(task, "task")
    if not isinstance(task, Automaton):
        raise ReliveError(f"task must be a TOML file, a relive.Automaton, or its name as file.py:Name, not {task!r}.")
    return task


def _from_table(table: Mapping[str, Any], origin: str) -> Automaton:
    try:
        if unknown := sorted(map(str, table.keys() - set(_KEYS))):
            raise ReliveError(
                f"There is no key {unknown[0]}.{suggestion(unknown[0], _KEYS)} See docs/algorithms/reward-machines.md."
            )
        if missing := [key for key in ("events", "states", "edges", "accept") if key not in table]:
            raise ReliveError(f"It lacks {missing[0]}. In TOML, that must stand above the first [[edges]].")
        return Automaton(**table)
    except ReliveError as error:
        raise ReliveError(f"Cannot use {origin}. {error}") from None


def _names(given: Any, place: str) -> tuple[str, ...]:
    items = given if isinstance(given, list | tuple) else [given]
    if not all(type(item) in (str, int) for item in items):
        raise ReliveError(f"{place} must be a name, or a list of names, not {given!r}.")
    names = tuple(map(str, items))
    if twice := [name for name in names if names.count(name) > 1]:
        raise ReliveError(f"{place} has {twice[0]} twice. Keep one.")
    return names


def _typed(value: Any, kind: type, place: str) -> Any:
    try:
        return convert(value, kind)
    except Mismatch as wanted:
        raise ReliveError(f"The {place} must be {wanted}, not {value!r}.") from None
