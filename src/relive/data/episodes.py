"""Turns a table with one step in each row into a Dataset of episodes."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from relive.core.errors import ReliveError
from relive.core.types import FIRST, TERMINATED, TRUNCATED, Array, Arrays
from relive.data.columns import ID_ROLES, Column, Roles, quote_names
from relive.data.dataset import Dataset, Tails, count_noun
from relive.envs.table import TableColumn, normalize_name

_FLAGS = ("terminated", "truncated", "done", "start")


@dataclass
class StepColumns:
    """A table with one step in each row, and the role (observation, action, reward...) of each column."""

    columns: Arrays  # those that have a role; an empty cell is NaN
    roles: Roles
    names: list[str]  # of all its columns
    place: Callable[[int], str]  # describes a row as the user would look it up, for messages
    labels: dict[str, tuple[str, ...]]  # of the columns that hold codes
    notes: list[str]
    is_timed: bool = False  # whether the step is a time, and not a count

    def __len__(self) -> int:
        return len(self.columns[self.roles["reward"][0].name])

    def refuse(self, is_bad: Array, column: str, fault: str) -> None:
        """Raises for the first row where `is_bad` is true, saying that `column` has this `fault`."""
        if len(rows := np.flatnonzero(is_bad)):
            others = f" So it is in {count_noun(len(rows) - 1, 'more row')}." if len(rows) > 1 else ""
            raise ReliveError(f"in {self.place(int(rows[0]))}, column {column!r} {fault}.{others}")

    def is_empty(self, *roles: str) -> Array:
        """Returns, for each row, whether every cell of these roles is empty."""
        columns = [self.columns[column.name] for role in roles for column in self.roles[role]]
        if any(column.dtype.kind != "f" for column in columns):
            return np.zeros(len(self), bool)
        empty: Array = np.logical_and.reduce([np.isnan(one).reshape(len(one), -1).all(1) for one in columns])
        return empty

    def check_lengths(self) -> None:
        """Raises unless there are rows, and as many in every column."""
        if not len(self):
            raise ReliveError("it has no rows.")
        for name, values in self.columns.items():
            if len(values) != len(self):
                raise ReliveError(
                    f"{name!r} has {count_noun(len(values), 'row')}, but {self.roles['reward'][0].name!r} has "
                    f"{len(self):,}. Give each one row for each step, with last observations as next_observations."
                )

    def ends_every_step(self) -> bool:
        """Returns whether a column says that each row is an episode."""
        return any((self.columns[self.roles[role][0].name] == 1).all() for role in _FLAGS if role in self.roles)

    def groups(self) -> Array:
        """Returns, for each row, the first row that has its episode and its stream."""
        count = len(self)
        group = np.zeros(count, np.int64)
        for name in (self.roles[role][0].name for role in ID_ROLES if role in self.roles):
            ids = self.columns[name].reshape(count, -1)[:, 0]
            self.refuse(ids != ids, name, "is empty. Fill it in each row")
            pairs = group * count + np.unique(ids, return_inverse=True)[1]
            _, firsts, numbers = np.unique(pairs, return_index=True, return_inverse=True)
            group = firsts[numbers]
        return group

    def elements(self, role: str) -> tuple[TableColumn, ...]:
        """Returns a role's columns in the order of its flattened parts; none if any holds several numbers in a row."""
        columns = self.roles[role]
        if any(self.columns[one.name].ndim > 1 for one in columns):
            if texts := [one.name for one in columns if one.name in self.labels]:
                raise ReliveError(
                    f"{texts[0]!r} holds text, beside columns that hold lists. Give each number a column."
                )
            return ()
        places = dataclasses.replace(self, columns={one.name: np.array([i]) for i, one in enumerate(columns)})
        names = (columns[i].name for part in places.parts(role).values() for i in part.ravel())
        return tuple(TableColumn(name, self.labels.get(name, ())) for name in names)

    def parts(self, role: str, is_needed: Array | bool = True, keeps_blanks: bool = False) -> Arrays:
        """Returns a role's arrays, [rows, ...], by part of its Dict or Tuple.

        A missing number raises in rows where `is_needed`, and becomes 0 in the others, unless it `keeps_blanks`.
        """
        by_part: dict[str, list[tuple[Column, Array]]] = {}
        for column in self.roles[role]:
            values = self.columns[column.name]
            if values.dtype.kind not in "biuf":
                raise ReliveError(f"column {column.name!r} holds {values.dtype} values, not numbers.")
            if values.dtype.kind == "f" and not (is_finite := np.isfinite(values)).all():
                is_finite |= keeps_blanks & np.isnan(values)
                is_bad = np.asarray(~is_finite.reshape(len(values), -1).all(1) & is_needed)
                self.refuse(is_bad, column.name, "is empty, NaN or infinite. Put in a number, or remove the row")
                values = np.where(is_finite, values, 0)
            by_part.setdefault(column.part, []).append((column, values))
        runs = [part for part, _ in itertools.groupby(column.part for column in self.roles[role])]
        if len(runs) > len(by_part):  # as in x_1, y_1, x_2, y_2, where joining the parts would change the order
            alone = {column: values for columns in by_part.values() for column, values in columns}
            return {"_".join(map(str, (one.part, *one.element))): alone[one] for one in self.roles[role]}
        return {part: _join_elements(columns) for part, columns in by_part.items()}

    def single(self, role: str, is_needed: Array | bool = True) -> Array:
        """Returns a role that has one number in each row, [rows], checked as by `parts`."""
        (values,) = self.parts(role, is_needed).values()
        name = self.roles[role][0].name
        if values.size != len(values):
            raise ReliveError(f"column {name!r} has {values[0].size} numbers in each row, where one is needed.")
        values = values.reshape(-1)
        if role in _FLAGS:
            self.refuse((values != 0) & (values != 1), name, "is neither true nor false, nor 1 nor 0")
        return values

    def flag(self, role: str, is_needed: Array) -> Array:
        """Returns a boolean role, [rows], which is all false if the table has no such column."""
        return self.single(role, is_needed).astype(bool) if role in self.roles else np.zeros(len(self), bool)


def _join_elements(columns: list[tuple[Column, Array]]) -> Array:
    """Returns one part's columns as one array, in numeric order, so that obs_10 follows obs_9."""
    if len(columns) == 1 and not columns[0][0].element:
        return columns[0][1]
    arrays = [values.reshape(len(values), -1) for _, values in sorted(columns, key=lambda pair: pair[0].element)]
    return np.concatenate(arrays, axis=1)


def dataset_from_table(table: StepColumns) -> Dataset:
    """Returns the table's steps linked into episodes, with notes on what was dropped or assumed."""
    count = len(table)
    roles = table.roles
    notes = list(table.notes)
    is_step = ~table.is_empty("action", "reward")  # any other row holds only an episode's last observation
    terminated, truncated, done, starts = (table.flag(role, is_step) for role in _FLAGS)
    order, successor = _row_order(table, starts, terminated | truncated | done)
    if (
        "start" in roles
        and "next_observation" not in roles
        and [normalize_name(one.name) for one in roles.get("done", ())] == ["is_last"]
    ):
        is_step &= ~done  # as in RLDS, whose last row has a made-up action
    for flags in (terminated, truncated, done):  # on such a row, they describe the step that led to it
        flags |= (successor >= 0) & (flags & ~is_step)[successor]
    if "done" in roles and "terminated" not in roles:
        terminated = done & ~truncated
        if "truncated" not in roles and done.any():
            notes.append(
                f"Each {roles['done'][0].name!r} counts as a termination. If some were time limits, add a column "
                "truncated, or values will be learned too low there."
            )
    ended = terminated | truncated | done
    successor[ended & is_step[successor]] = -1
    rewards = table.single("reward", is_step).astype(float)
    is_last = is_step & (successor < 0)
    has_ids = bool(roles.keys() & set(ID_ROLES))
    if has_ids and not roles.keys() & {*_FLAGS, "next_observation"} and _is_final(rewards, is_step, is_last):
        terminated = ended = is_last
        notes.append("The rewards come with each episode's last row, so that counts as its termination.")
    elif not roles.keys() & {*_FLAGS, "episode"}:
        notes.append("No column marks the ends of episodes, so none counts as terminated.")

    inputs = table.elements("observation")
    observation = table.parts("observation", keeps_blanks=bool(inputs))
    masks = _mask(table, "mask", is_step)
    # Where each step's next observation is: in another row, in its own, or nowhere.
    source = np.where(successor < 0, np.arange(count), successor)
    has_own = np.zeros(count, bool)
    next_observation = {part: values[source] for part, values in observation.items()}
    if "next_observation" in roles:
        pairs = zip(roles["observation"], roles["next_observation"], strict=False)
        if odd := [pair for pair in pairs if table.labels.get(pair[0].name) != table.labels.get(pair[1].name)]:
            raise ReliveError(f"of {quote_names(one.name for one in odd[0])}, only one holds text. Write both alike.")
        has_own = ~table.is_empty("next_observation")
        for part, values in _match_next_observation(
            table.parts("next_observation", has_own, keeps_blanks=bool(inputs)), observation, table
        ).items():
            differs = (values != next_observation[part]) & (
                (values == values) | (next_observation[part] == next_observation[part])
            )
            successor[has_own & differs.reshape(count, -1).any(1)] = -1
            next_observation[part] = np.where(
                has_own.reshape(-1, *[1] * (values.ndim - 1)), values, next_observation[part]
            )
    is_kept = is_step & (has_own | (successor >= 0) | terminated)
    if dropped := int((is_step & ~is_kept).sum()):
        notes.append(f"Dropped {count_noun(dropped, 'step')} with no next observation and no termination.")

    steps = order[is_kept[order]]
    if not len(steps):
        raise ReliveError("no step has a next observation. Add next_observation columns, or longer episodes.")
    starts_episode = np.append(True, successor[steps[:-1]] != steps[1:])
    if breaks := int((starts_episode[1:] & ~ended[steps[:-1]] & has_own[steps[:-1]]).sum()):
        notes.append(
            f"An episode ends with no end flag in {count_noun(breaks, 'place')}, where the next row is another's."
        )
    origin = np.repeat(steps, 1 + starts_episode)  # each row's step, twice for one that opens an episode
    is_first = np.append(origin[:-1] == origin[1:], False)

    def rows(before: Array, after: Array) -> Array:
        """Returns a Dataset column: `before` in an episode's first row, and `after` in the others."""
        values: Array = after[origin]
        values[is_first] = before[origin[is_first]]
        return values

    ends = np.where(terminated, TERMINATED, ended * TRUNCATED).astype(np.uint8)
    flags = rows(np.full(count, FIRST), ends)
    flags[np.append(is_first[1:], True) & (flags == 0)] = TRUNCATED
    if masks is not None:
        own = _mask(table, "next_mask", has_own)
        linked = masks[source] | (successor < 0)[:, None]
        masks = rows(masks, linked if own is None else own.reshape(masks.shape))
    used = {column.name for columns in roles.values() for column in columns}
    if unused := [name for name in table.names if name not in used and name.strip()]:
        notes.append(f"Not used: {quote_names(unused)}.")
    after = successor[origin]
    is_tail = ~is_first & (after >= 0) & is_step[after] & ~is_kept[after]
    return Dataset(
        observation={part: rows(values, next_observation[part]) for part, values in observation.items()},
        action={part: values[origin] for part, values in table.parts("action", is_step).items()},
        reward=rows(np.zeros(count), rewards),
        flags=flags,
        mask=masks,
        place=lambda row: table.place(int(origin[row])),
        notes=notes,
        probability=_probabilities(table)[origin] if "probability" in roles else None,
        tails=Tails(np.flatnonzero(is_tail), rewards[after[is_tail]]),
        inputs=inputs,
        actions=table.elements("action"),
        reading=_reading(table, order),
    )


def _is_final(rewards: Array, is_step: Array, is_last: Array) -> bool:
    """Returns whether the last rows are most of the rows, or hold most of the reward, as an outcome's row does."""
    sizes = np.abs(rewards)
    return bool(is_last.sum() > 0.9 * is_step.sum() or sizes[is_last].sum() > 0.9 * sizes[is_step].sum() > 0)


def _probabilities(table: StepColumns) -> Array:
    (values,) = table.parts("probability", keeps_blanks=True).values()
    name = table.roles["probability"][0].name
    if values.size != len(values):  # one for each action, which says less than that of the action taken
        return np.full(len(values), math.nan)
    values = values.reshape(-1).astype(float)
    table.refuse((values <= 0) & (table.columns[name].reshape(-1) < 0), name, "is a negative probability")
    return np.where(values > 0, values, math.nan)


def _reading(table: StepColumns, order: Array) -> list[str]:
    """Returns a line on each role's columns, but for the observation's and the action's, which the spaces complete."""
    lines = []
    for role, columns in table.roles.items():
        line = f"{role.replace('_', ' ')}: {quote_names((one.name for one in columns), 6)}"
        if role == "step":
            is_sorted = len(order) > 1 and bool((np.diff(order) < 0).mean() > 0.5)
            line += f", as {'times' if table.is_timed else 'numbers'}{'; the rows are put in that order' * is_sorted}"
        lines += [line] if role not in ("observation", "action") else []
    return lines


def _row_order(table: StepColumns, starts: Array, ended: Array) -> tuple[Array, Array]:
    """Returns the row indices sorted by episode and step, and each row's successor in its episode, or -1."""
    count = len(table)
    episode = table.groups()
    step = table.single("step").astype(float) if "step" in table.roles else np.arange(count)
    order = np.argsort(episode, kind="stable")
    strides = np.diff(step[order])[np.diff(episode[order]) == 0]
    if (strides < 0).any():
        places = np.arange(count) * (-1 if table.is_timed and (strides <= 0).all() else 1)  # newest first, ties too
        by_step = np.lexsort((places, step, episode))
        # Counts repeat where episodes have no numbers, or the same one twice, and then only the file's order tells.
        is_tied = (np.diff(episode[by_step]) == 0) & (np.diff(step[by_step]) == 0)
        # Times do too, where each episode goes over the same days, or one machine's rows follow another's.
        is_back = (np.diff(episode[order]) == 0) & (np.diff(step[order]) < 0)
        is_marked = (ended[order[:-1]] | starts[order[1:]])[is_back].all() and not ended.all()
        starts_again = is_marked or (is_back.mean() < 0.25 < is_tied.mean() and (strides > 0).any())
        if not (starts_again if table.is_timed else is_tied.any()):
            order = by_step
    strides = np.diff(step[order])
    is_same = np.diff(episode[order]) == 0
    if "next_observation" not in table.roles and "step" in table.roles and not table.is_timed:
        is_twice = np.zeros(count, bool)
        is_twice[order[1:]] = is_same & (strides == 0) & (step[order[1:]] > step.min())
        fault = "repeats the row before, as if several episodes were mixed. Name their column as data_columns.stream"
        table.refuse(is_twice, table.roles["step"][0].name, fault)
    is_next = is_same & ~starts[order[1:]]
    if "step" in table.roles:
        forward = strides[is_same & (strides > 0)]
        usual = np.median(forward) if len(forward) else math.inf
        # Where events come at irregular times, a long wait is no missing row.
        is_regular = (usual == 1 and not table.is_timed) or (np.abs(forward - usual) < 0.12 * usual).sum() >= 0.9 * len(
            forward
        )
        is_next &= (strides >= 0 if table.is_timed else strides > 0) & ((strides < 1.5 * usual) | (not is_regular))
    successor = np.full(count, -1)
    successor[order[:-1][is_next]] = order[1:][is_next]
    return order, successor


def _match_next_observation(next_observation: Arrays, observation: Arrays, table: StepColumns) -> Arrays:
    """Returns the next observation in the observation's shapes. Raises if their parts differ."""
    sizes = [{part: values.size for part, values in side.items()} for side in (observation, next_observation)]
    if sizes[0] != sizes[1]:
        ours, theirs = (
            quote_names(one.name for one in table.roles[role]) for role in ("observation", "next_observation")
        )
        raise ReliveError(f"the observation is in {ours}, but the next one in {theirs}. Give the two the same parts.")
    return {part: next_observation[part].reshape(values.shape) for part, values in observation.items()}


def _mask(table: StepColumns, role: str, is_needed: Array) -> Array | None:
    if role not in table.roles:
        return None
    parts = table.parts(role, is_needed).values()
    return np.concatenate([values.reshape(len(table), -1) != 0 for values in parts], axis=1)
