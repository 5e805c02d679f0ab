"""The replay buffer: one circular array of rows, shared by any number of environments, players or users.

Each observation is stored once. Rows have ever-growing ids and link to their neighbours in the episode, and
everything that spans several steps follows those links when it is sampled.
"""

import numpy as np

from relive.core.calls import Stage, bind, put, sequence
from relive.core.errors import ReliveError
from relive.core.hardware import readable_bytes, usable_memory_bytes
from relive.core.types import UNREWARDED, Array, Arrays, Field, State, Steps
from relive.replay.info_store import PREFIX, InfoStore
from relive.replay.kernels import END, NO_ROW, OLDEST, TRANSITIONS, link_rows

_BOOKKEEPING_BYTES = 1 + 4 + 8 + 8  # flags, reward and two links
_MOST_OF_MEMORY = 0.9
_MOST_BOUND_ROWS = 16


def row_bytes(fields: tuple[Field, ...], action: Field) -> int:
    """Returns the memory that one row takes."""
    return sum(field.nbytes for field in fields) + action.nbytes + _BOOKKEEPING_BYTES


def rows_that_fit(fields: tuple[Field, ...], action: Field, share_of_memory: float) -> int:
    """Returns how many rows fit in that share of the usable memory, rounded down to two leading digits."""
    rows = int(share_of_memory * usable_memory_bytes() / row_bytes(fields, action))
    return rows - rows % int(10 ** max(0, len(str(rows)) - 2))


class ReplayBuffer:
    """Holds the latest `capacity` rows. A row is an observation, with the action, reward and extras that led to it."""

    def __init__(self, fields: tuple[Field, ...], action: Field, capacity: int, extras: tuple[Field, ...] = ()) -> None:
        self.fields = fields
        self.action_field = action
        self.extra_fields = extras
        self.capacity = capacity
        self.row_bytes = row_bytes((*fields, *extras), action)
        if capacity * self.row_bytes > _MOST_OF_MEMORY * usable_memory_bytes():
            raise ReliveError(
                f"A replay of {capacity:,} rows needs {readable_bytes(capacity * self.row_bytes)}, and this process "
                f"may use {readable_bytes(usable_memory_bytes())}. "
                f"replay_capacity={rows_that_fit(fields, action, 0.5)} would fit in half of that. A run keeps its "
                "capacity, so resume one where there is more memory, or start a new one from it with warm_start."
            )
        # The system hands over zeroed pages when they are first written, so memory is claimed as rows arrive.
        self.observation = {field.name: field.zeros(capacity) for field in fields}
        self.action = action.zeros(capacity)
        self.reward = np.zeros(capacity, np.float32)
        self.flags = np.zeros(capacity, np.uint8)
        self.previous_ids = np.zeros(capacity, np.int64)
        self.next_ids = np.zeros(capacity, np.int64)
        self.extras = {field.name: field.zeros(capacity) for field in extras}
        self.infos = InfoStore(capacity)
        self.tails = np.full(1, NO_ROW, np.int64)  # the latest row of each stream's open episode
        self.span = np.zeros(3, np.int64)  # the next three, where bound calls can read them
        self._adding: dict[int, tuple[Steps, Stage]] = {}  # by the id of the steps that each is bound to

    @property
    def oldest(self) -> int:
        """The ids held are oldest <= id < end."""
        return self.span.item(OLDEST)

    @property
    def end(self) -> int:
        return self.span.item(END)

    @property
    def transitions(self) -> int:
        """How many rows have a successor."""
        return self.span.item(TRANSITIONS)

    @property
    def rows(self) -> int:
        return self.end - self.oldest

    def allow_streams(self, count: int) -> None:
        """Makes room for stream numbers below `count`."""
        if count > len(self.tails):
            self.tails = np.append(self.tails, np.full(max(count - len(self.tails), len(self.tails)), NO_ROW))
            self._adding.clear()

    def add(self, steps: Steps, are_reused: bool = False) -> None:
        """Appends rows. `are_reused` if this very object will come again, with its arrays refilled."""
        if are_reused and steps.info is None and len(steps.flags) <= _MOST_BOUND_ROWS:
            (self._adding.get(id(steps)) or self._bind(steps))[1]()
            return
        count, first = len(steps.flags), self.end
        link_rows(*self._links(steps))
        start = first % self.capacity
        slots = slice(start, start + count) if start + count <= self.capacity else self._slots(first, count)
        self.action[slots] = steps.action
        for name, column in self.observation.items():
            column[slots] = steps.observation[name]
        for name, column in self.extras.items():
            column[slots] = steps.extras.get(name, 0)  # an offline dataset may lack it
        if steps.info is not None:
            for row, info in enumerate(steps.info, first):
                self.infos.put(row % self.capacity, info)

    def _links(self, steps: Steps) -> tuple[Array, ...]:
        own = (self.tails, self.flags, self.reward, self.previous_ids, self.next_ids)
        return self.span, steps.stream, steps.flags, steps.reward, *own

    def _bind(self, steps: Steps) -> tuple[Steps, Stage]:
        """Binds `add` to a few rows that come again and again, for which Python would take most of the time."""
        pairs = [
            (self.action, steps.action),
            *((one, steps.observation[name]) for name, one in self.observation.items()),
        ]
        pairs += [(column, steps.extras[name]) for name, column in self.extras.items()]
        stages: list[Stage] = [put(column, self.span[END:], new) for column, new in pairs]
        stages.append(bind(link_rows, *self._links(steps)))
        if len(self._adding) > _MOST_BOUND_ROWS:
            self._adding.clear()
        return self._adding.setdefault(id(steps), (steps, sequence(stages)))

    def clear(self) -> None:
        """Forgets all transitions. An open episode keeps its latest observation, and goes on from there."""
        by_age = np.argsort(self.tails)
        streams = by_age[self.tails[by_age] >= self.oldest]
        slots = self.tails[streams] % self.capacity
        observation = {name: column[slots] for name, column in self.observation.items()}
        latest = Steps(streams, self.flags[slots], self.action[slots], self.reward[slots], observation)
        latest.extras = {name: column[slots] for name, column in self.extras.items()}
        self.span[:] = self.end, self.end, 0
        self.add(latest)

    def read(self, start: int, end: int) -> Arrays:
        """Copies of the rows with these ids, less the forward links: those change, and can be rebuilt."""
        slots = self._slots(start, end - start)
        return {name: column[slots] for name, column in self._columns().items()}

    def write(self, start: int, rows: Arrays) -> None:
        """Puts back what `read` gave, oldest first. `load_state_dict` must follow."""
        for name in rows:
            if name.startswith(PREFIX):
                self.infos.column(name, rows[name].shape[1])
        for name, column in self._columns().items():
            column[self._slots(start, len(rows["flags"]))] = rows.get(name, 0)

    def state_dict(self) -> State:
        return {"oldest": self.oldest, "end": self.end, "tails": self.tails}

    def load_state_dict(self, state: State) -> None:
        self.tails = np.array(state["tails"], np.int64)
        self._adding.clear()
        self.span[:] = max(state["oldest"], state["end"] - self.capacity), state["end"], 0
        ids = np.arange(self.oldest, self.end)
        before = self.previous_ids[ids % self.capacity]
        is_linked = (before >= self.oldest) & (self.flags[ids % self.capacity] & UNREWARDED == 0)
        self.next_ids[ids % self.capacity] = NO_ROW
        self.next_ids[before[is_linked] % self.capacity] = ids[is_linked]
        self.span[TRANSITIONS] = is_linked.sum()

    def _columns(self) -> Arrays:
        observation = {f"observation/{name}": column for name, column in self.observation.items()}
        others = {"action": self.action, "reward": self.reward, "flags": self.flags, "previous": self.previous_ids}
        extras = {f"extras/{name}": column for name, column in self.extras.items()}
        return observation | others | extras | self.infos.columns

    def _slots(self, first_id: int, count: int) -> Array:
        """Returns the indices of these ids. If some repeat, NumPy's assignment keeps the last, which is the newest."""
        return np.arange(first_id, first_id + count) % self.capacity
