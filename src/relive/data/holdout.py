"""Sets episodes of a log aside, and recognises those that a run has trained on."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from relive.core.files import MALFORMED, DamagedFile, load_state, save_state
from relive.core.types import FIRST, TERMINATED, TRUNCATED, Array, State
from relive.data.dataset import Dataset, Tails

FEWEST_PIECES = 60  # to hold some out, and resample those
MOST_FEATURES = 2000  # of an observation, for a log to judge a policy
_SHORTEST_PIECE = 8
_WINDOWS = (2, 4, 8, 16, 64)  # rows that are hashed together: the fewest that do not come again by chance
_LEAST_FOUND, _LEAST_OVERLAP = 0.1, 0.01  # of a piece's steps, and of the log's
_MIXER = np.uint64(0x5851F42D4C957F2D)


@dataclass(frozen=True)
class Pieces:
    """A log's episodes, cut up if they are few, with what is needed to score a part of them on the scale of all."""

    dataset: Dataset  # whose episodes are the pieces
    steps_left: Array  # from each row's observation until its episode's time limit
    other_returns: Array  # of the pieces that are not among these
    episodes: int  # in the whole log

    @classmethod
    def of(cls, dataset: Dataset, length: int) -> "Pieces":
        """Returns the dataset in pieces of at most `length` steps; 0 leaves it whole."""
        starts = np.flatnonzero(~dataset.is_step)
        episode = dataset.episode_of_rows()
        time = np.arange(dataset.rows) - starts[episode]
        steps_left = _time_limits(dataset)[episode] - time
        is_cut = (time > 0) & (time % (length or dataset.rows) == 0) & np.append(dataset.is_step[1:], False)
        rows = np.repeat(np.arange(dataset.rows), 1 + is_cut)
        cut = _rows_of(dataset, rows)
        repeats = np.flatnonzero(np.diff(rows) == 0)
        cut.flags[repeats] |= TRUNCATED
        cut.flags[repeats + 1], cut.reward[repeats + 1] = FIRST, 0
        return cls(cut, steps_left[rows], np.zeros(0), len(starts))

    def returns(self) -> Array:
        """Returns each piece's undiscounted return."""
        episode = self.dataset.episode_of_rows()
        returns: Array = np.bincount(episode, self.dataset.reward)
        returns[episode[self.dataset.tails.rows]] += self.dataset.tails.rewards
        return returns

    def only(self, is_kept: Array) -> "Pieces":
        """Returns the pieces for which `is_kept` is true."""
        rows = np.flatnonzero(is_kept[self.dataset.episode_of_rows()])
        others = np.append(self.other_returns, self.returns()[~is_kept])
        return Pieces(_rows_of(self.dataset, rows), self.steps_left[rows], others, self.episodes)

    def drawn(self, share: float, most_rows: int, seed: int) -> Array:
        """Returns whether each piece is in a random sample of that share, or of about `most_rows` if that is less."""
        count = int((~self.dataset.is_step).sum())
        wanted = max(1, round(count * min(share, most_rows / self.dataset.rows)))
        return np.asarray(np.random.default_rng(seed).permutation(count) < wanted)

    def state_dict(self) -> State:
        """Returns all but the spaces."""
        names = ("observation", "action", "reward", "flags", "mask", "probability")
        own = {"steps_left": self.steps_left, "other_returns": self.other_returns, "episodes": self.episodes}
        return own | {"dataset": {name: getattr(self.dataset, name) for name in names}} | self.dataset.tails._asdict()

    @classmethod
    def read(cls, state: State) -> "Pieces":
        """Returns the pieces whose `state_dict` this is."""
        dataset = Dataset(**state["dataset"], place=str, tails=Tails(state["rows"], state["rewards"]))
        return cls(dataset, state["steps_left"], state["other_returns"], state["episodes"])


def piece_length(dataset: Dataset) -> int:
    """Returns the length to cut episodes to, or 0 if there are enough of them."""
    if (~dataset.is_step).sum() >= FEWEST_PIECES:
        return 0
    return max(_SHORTEST_PIECE, int(dataset.is_step.sum()) // FEWEST_PIECES)


def _time_limits(dataset: Dataset) -> Array:
    """Returns each episode's length; for one that terminated, the usual length of those that were cut off later."""
    episode = dataset.episode_of_rows()
    lengths = np.bincount(episode) - 1
    lengths[episode[dataset.tails.rows]] += 1
    is_over = np.bincount(episode, dataset.flags & TERMINATED) > 0
    limits = np.append(np.sort(lengths[~is_over]), lengths.max())
    later = np.searchsorted(limits, lengths)
    return np.where(is_over, limits[(later + len(limits) - 1) // 2], lengths)


def _rows_of(dataset: Dataset, rows: Array) -> Dataset:
    tails = np.isin(dataset.tails.rows, rows)
    return dataclasses.replace(
        dataset,
        observation={name: values[rows] for name, values in dataset.observation.items()},
        action={name: values[rows] for name, values in dataset.action.items()},
        reward=dataset.reward[rows],
        flags=dataset.flags[rows],
        mask=None if dataset.mask is None else dataset.mask[rows],
        place=lambda row: dataset.place(int(rows[row])),
        extras={name: values[rows] for name, values in dataset.extras.items()},
        probability=None if dataset.probability is None else dataset.probability[rows],
        tails=Tails(np.searchsorted(rows, dataset.tails.rows[tails]), dataset.tails.rewards[tails]),
    )


@dataclass(frozen=True)
class TrainedOn:
    """A hash of each step that a run trained on, so that they are also found in a log that has grown since."""

    hashes: Array
    piece_length: int
    window: int  # how many rows each hash is of

    @classmethod
    def of(cls, pieces: Pieces, length: int, is_trained: Array, earlier: "TrainedOn | None" = None) -> "TrainedOn":
        """Returns the record of the pieces for which `is_trained` is true, and of any that a warm start had."""
        dataset, rows = pieces.dataset, _row_hashes(pieces.dataset)
        for window in (earlier.window,) if earlier else _WINDOWS:
            hashes = _in_windows(rows, window)[dataset.is_step]
            if len(np.unique(sample := hashes[:1_000_000])) >= 0.999 * len(sample):
                break
        own = hashes[is_trained[dataset.episode_of_rows()[dataset.is_step]]]
        return cls(np.concatenate([own, earlier.hashes]) if earlier else own, length, window)

    def found_in(self, pieces: Pieces) -> Array:
        """Returns whether each piece has steps that were trained on."""
        dataset = pieces.dataset
        is_found = np.isin(_in_windows(_row_hashes(dataset), self.window)[dataset.is_step], self.hashes)
        piece = dataset.episode_of_rows()[dataset.is_step]
        shares = np.bincount(piece, is_found) / np.bincount(piece)
        return np.asarray((shares >= _LEAST_FOUND) & (is_found.mean() >= _LEAST_OVERLAP))

    def save(self, path: Path) -> None:
        """Writes the file."""
        save_state(path, "trained_on", vars(self))

    @classmethod
    def read(cls, path: Path) -> "TrainedOn | None":
        """Returns the file's record, if there is one. Raises DamagedFile."""
        if not path.exists():
            return None
        state = load_state(path, "trained_on")
        try:
            return cls(state["hashes"].astype(np.uint64), int(state["piece_length"]), int(state["window"]))
        except MALFORMED as error:
            raise DamagedFile(f"{path} is damaged. Remove it, and the run's own log counts as trained on.") from error


def _row_hashes(dataset: Dataset) -> Array:
    """Only about four digits count, so that a log saved in another form has the same hashes."""
    hashes = np.zeros(dataset.rows, np.uint64)
    for values in (dataset.reward, dataset.action[""], *dataset.observation.values()):
        for column in values.reshape(dataset.rows, -1)[:, :8].T:
            bits = (column.astype(np.float32) + np.float32(0)).view(np.uint32)  # adding 0 turns -0 into 0
            hashes = (hashes + ((bits + np.uint32(0x200)) >> np.uint32(10))) * _MIXER
            hashes ^= hashes >> np.uint64(29)
    return hashes


def _in_windows(hashes: Array, window: int) -> Array:
    mixed = hashes.copy()
    for back in range(1, min(window, len(hashes))):
        mixed[back:] = mixed[back:] * _MIXER + hashes[:-back]
    return mixed
