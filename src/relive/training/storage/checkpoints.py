"""The last two checkpoints of a run.

A checkpoint is one file of all the small state, which also names the segment files that hold the replay. It is written
last, and atomically. Full segments never change, so only new rows are written.
"""

import contextlib
import re
from pathlib import Path

from relive.core.errors import ReliveError
from relive.core.files import DamagedFile, NewerFile, load_state, save_state, sync_folder
from relive.core.types import Arrays, State
from relive.replay.buffer import ReplayBuffer
from relive.replay.info_store import PREFIX

SEGMENT_BYTES = 4 * 2**20


class Checkpoints:
    """Saves and loads a run's checkpoints."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._number = max(self._on_disk(), default=0)
        self._segments: list[State] = []
        self._files: set[str] = set()  # all that the latest checkpoint needs

    def save(self, state: State, buffer: ReplayBuffer) -> None:
        self._number += 1
        segments = [self._segment(buffer, start, end) for start, end in _spans(buffer)]
        name = f"state_{self._number:06}.safetensors"
        sync_folder(self._folder)
        save_state(self._folder / name, "checkpoint", state | {"replay": buffer.state_dict() | {"segments": segments}})
        sync_folder(self._folder)
        sync_folder(self._folder.parent)
        previous = self._files
        self._files = {name, *(one["file"] for one in segments)}
        self._segments = segments
        for file in self._folder.iterdir():
            if re.match(r"(state|replay)_\d+", file.name) and file.name not in self._files | previous:
                with contextlib.suppress(OSError):  # on Windows a reader may hold it; the next save tries again
                    file.unlink()

    def _segment(self, buffer: ReplayBuffer, start: int, end: int) -> State:
        for segment in self._segments:
            # A short last segment is written again, so that the two checkpoints of a small run share no file.
            is_same = segment["start"] <= start and segment["end"] == end and end % _segment_rows(buffer) == 0
            if is_same and self._path(segment).is_file():
                return segment
        name = f"replay_{self._number:06}_{start}.safetensors"
        checksum = save_state(self._folder / name, "replay", buffer.read(start, end))
        return {"file": name, "start": start, "end": end, "sha256": checksum}

    def load(self, buffer: ReplayBuffer | None) -> tuple[State, list[str]]:
        """Returns the latest whole checkpoint, with its rows put in `buffer`, and notices of any that are not."""
        faults: list[str] = []
        readable: list[tuple[Path, State]] = []
        for _, path in sorted(self._on_disk().items(), reverse=True):
            try:
                readable.append((path, state := _read_state(path)))
                if buffer is not None and (damage := self._fill(buffer, state["replay"])):
                    raise damage
            except DamagedFile as fault:
                faults.append(str(fault))
                continue
            self._go_on_from(path, state["replay"]["segments"])
            step = state["clock"]["steps"]
            return state, [f"{fault} Using the checkpoint before it, from step {step:,}." for fault in faults[:1]]

        # Both checkpoints share the older segments, and one bad segment should not end a long run.
        for path, state in readable:
            assert buffer is not None
            damage = self._fill(buffer, state["replay"])
            if buffer.transitions:
                self._go_on_from(path, [one for one in state["replay"]["segments"] if one["end"] > buffer.oldest])
                return state, [
                    f"{damage} Going on from step {state['clock']['steps']:,} with only the last {buffer.rows:,} rows "
                    "of the replay, so the resume is not exact."
                ]
        raise ReliveError(
            f"No checkpoint in {self._folder} can be read. {' '.join(dict.fromkeys(faults)) or 'There is none.'} "
            "Restore that folder from a backup, or start a new run from the saved policy with warm_start."
        )

    def _go_on_from(self, path: Path, segments: list[State]) -> None:
        self._segments = segments
        self._files = {path.name, *(segment["file"] for segment in segments)}

    def _fill(self, buffer: ReplayBuffer, replay: State) -> DamagedFile | None:
        """Puts in the rows that follow the last damaged segment, and returns what is wrong with that one."""
        oldest = replay["oldest"]
        damage = None
        for segment in replay["segments"]:
            try:
                buffer.write(segment["start"], self._read_rows(segment, buffer))
            except DamagedFile as fault:
                oldest = segment["end"]
                damage = fault
        buffer.load_state_dict(replay | {"oldest": oldest})
        return damage

    def _read_rows(self, segment: State, buffer: ReplayBuffer) -> Arrays:
        path = self._path(segment)
        rows = load_state(path, "replay", segment["sha256"])
        layouts = [
            {name: (one.dtype, one.shape[1:]) for name, one in side.items() if not name.startswith(PREFIX)}
            for side in (rows, buffer.read(0, 0))
        ]
        if layouts[0] != layouts[1]:
            differing = sorted({name for name, _ in layouts[0].items() ^ layouts[1].items()})
            raise ReliveError(
                f"The replay in {self._folder} differs from this run's in {', '.join(differing)}. "
                "Use the environment's spaces, and the agent's extra columns, that it was saved with."
            )
        if {len(one) for one in rows.values()} != {segment["end"] - segment["start"]}:
            raise DamagedFile(f"{path} does not hold the rows that its checkpoint declares.")
        return rows

    def _path(self, segment: State) -> Path:
        return self._folder / Path(segment["file"]).name

    def _on_disk(self) -> dict[int, Path]:
        matches = (re.fullmatch(r"state_(\d+)\.safetensors", file.name) for file in self._folder.glob("*"))
        return {int(match[1]): self._folder / match[0] for match in matches if match}


def _read_state(path: Path) -> State:
    try:
        state = load_state(path, "checkpoint")
    except NewerFile as error:
        raise NewerFile(f"{error} Or move that file away, to go on from an earlier checkpoint.") from None
    replay = state["replay"]
    starts = [segment["start"] for segment in replay["segments"]] + [replay["end"]]
    ends = [segment["end"] for segment in replay["segments"]]
    if starts[1:] != ends or not 0 <= starts[0] <= replay["oldest"] <= replay["end"] < 2**62:
        raise DamagedFile(f"{path} declares more rows than its files hold.")
    return state


def _segment_rows(buffer: ReplayBuffer) -> int:
    return max(1, SEGMENT_BYTES // buffer.row_bytes)


def _spans(buffer: ReplayBuffer) -> list[tuple[int, int]]:
    """Returns the buffer's ranges of ids, cut at whole multiples of a segment's length."""
    rows = _segment_rows(buffer)
    starts = range(buffer.oldest - buffer.oldest % rows, buffer.end, rows)
    return [(max(start, buffer.oldest), min(start + rows, buffer.end)) for start in starts]
