"""A replay as a plain list of episodes, and generated histories to fill it with."""

from dataclasses import dataclass

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

quick = settings(max_examples=100, derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
GAMMA = 0.5  # with whole rewards, every sum is exact

moves = st.tuples(
    st.sampled_from(["step"] * 8 + ["terminated", "truncated", "start"]),
    st.integers(0, 2),  # stream
    st.integers(0, 2),  # action
    st.integers(-4, 4),  # reward
    st.sampled_from([False, False, True]),  # explored
)
histories = st.lists(moves, min_size=10, max_size=60)
capacities, n_steps = st.integers(2, 20), st.integers(1, 5)


@dataclass
class Row:
    label: int  # its observation, which no other row has
    stream: int
    kind: str
    action: int
    reward: int
    explored: bool


class Naive:
    def __init__(self, capacity):
        self.capacity, self.episodes, self.open, self.kept, self.rows = capacity, [], {}, [], []

    def play(self, kind, stream, action, reward, explored):
        row = Row(len(self.rows), stream, kind if stream in self.open else "start", action, reward, explored)
        if row.kind == "start":
            self.open[stream] = []
            self.episodes.append(self.open[stream])
        self.open[stream].append(row)
        if row.kind in ("terminated", "truncated"):
            del self.open[stream]
        self.rows.append(row)
        self.kept = [*self.kept, row.label][-self.capacity :]
        return row

    def clear(self):
        self.kept = [label for label in self.kept if any(label == rows[-1].label for rows in self.open.values())]

    def transitions(self, n_step, cut=True, clip=100):
        found = set()
        for episode in self.episodes:
            for i, start in enumerate(episode[:-1]):
                if start.label in self.kept:
                    window = episode[i + 1 : i + 1 + n_step]
                    while cut and any(row.explored for row in window[1:]):
                        window.pop()
                    reward = sum(GAMMA**k * max(-clip, min(clip, row.reward)) for k, row in enumerate(window))
                    discount = 0 if window[-1].kind == "terminated" else GAMMA ** len(window)
                    found.add((start.label, window[0].action, reward, discount, window[-1].label))
        return found


def as_set(*columns):
    return set(zip(*(column.tolist() for column in columns), strict=True))


def feed(replay, row):
    """Gives a relive.Replay the row that the naive one played."""
    if row.kind == "start":
        replay.start(row.label, stream=row.stream)
    else:
        ends = (row.kind == "terminated", row.kind == "truncated")
        replay.add(row.action, row.reward, row.label, *ends, stream=row.stream, explored=row.explored)
