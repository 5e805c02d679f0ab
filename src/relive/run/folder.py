"""Where a run keeps things, and the lock that gives it to one process."""

import itertools
import os
import re
import shlex
import subprocess
from pathlib import Path

from relive.errors import ReliveError
from relive.run.files import PARTIAL, writing

_LOCK = ".lock"


def as_path(given: object, name: str) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise ReliveError(f"{name} must be a path, not {given!r}.")
    return Path(os.path.expanduser(given))  # unlike Path's own, it leaves a name such as "~old" alone


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.shown = as_path(path, "The run")  # as the user gave it
        self.path = path = self.shown.absolute()  # which holds even if their code changes the working folder
        self.config = path / "config.toml"
        self.policy = path / "policy.safetensors"
        self.last = path / "last.safetensors"
        self.model = path / "model.safetensors"
        self.vae = path / "vae.safetensors"
        self.exhibits = path / "exhibits.safetensors"
        self.kept = path / "weights"
        self.checkpoints = path / "checkpoint"
        self.episodes = path / "episodes.csv"
        self.progress = path / "progress.csv"
        self.validations = path / "validation.csv"
        self.tensorboard = path / "tensorboard"
        self.report = path / "report.html"
        self.videos = path / "videos"

    @classmethod
    def numbered(cls, parent: Path = Path("runs")) -> "RunFolder":
        """Makes the next free run_N. Making a folder is atomic, so two runs never get the same."""
        with writing(parent):
            parent.mkdir(parents=True, exist_ok=True)
            taken = [int(match[1]) for child in parent.iterdir() if (match := re.fullmatch(r"run_(\d+)", child.name))]
            for number in itertools.count(max(taken, default=0) + 1):
                try:
                    (parent / f"run_{number}").mkdir()
                except FileExistsError:
                    continue
                break
        return cls(parent / f"run_{number}")

    @classmethod
    def existing(cls, path: str | os.PathLike[str]) -> "RunFolder":
        folder = cls(path)
        if not folder.is_run:
            inside = sorted(config.parent for config in folder.shown.glob("*/config.toml"))
            hint = f"Did you mean {inside[-1]}?" if inside else "Give the folder that `relive train` named."
            raise ReliveError(f"{folder.shown} is not a run folder: it has no config.toml. {hint}")
        return folder

    @property
    def is_run(self) -> bool:
        return self.config.is_file()

    @property
    def has_checkpoint(self) -> bool:
        return any(self.checkpoints.glob("state_*.safetensors"))

    @property
    def has_progress(self) -> bool:
        """False for a run killed before its first checkpoint, which is written at step 0 and before any policy."""
        rows = (table.read_bytes().count(b"\n") - 1 for table in (self.progress, self.episodes) if table.is_file())
        return self.has_checkpoint or self.policy.exists() or self.last.exists() or any(count > 0 for count in rows)

    @property
    def quoted(self) -> str:
        """The path as it would be typed in this system's shell."""
        text = f"./{self.shown}" if str(self.shown).startswith("-") else str(self.shown)
        return subprocess.list2cmdline([text]) if os.name == "nt" else shlex.quote(text)

    def check_unused(self) -> None:
        if self.is_run:
            raise ReliveError(
                f"{self.shown} already holds a run. Go on with it by `relive resume {self.quoted}` or --resume, "
                "or choose another --out."
            )
        if not self.is_vacant(self.config.name):
            raise ReliveError(f"{self.shown} exists and is not an empty folder. Choose another --out.")

    def is_vacant(self, first_file: str) -> bool:
        """Whether it holds nothing, or only what a start leaves that is killed before `first_file` is written."""
        names = {child.name for child in self.path.iterdir()} if self.path.is_dir() else set()
        return not self.path.is_file() and names <= {_LOCK, first_file + PARTIAL}

    def lock(self) -> "RunLock":
        return RunLock(self)

    def kept_weights(self) -> dict[int, Path]:
        matches = (re.fullmatch(r"step_(\d+)\.safetensors", file.name) for file in self.kept.glob("*"))
        return dict(sorted((int(match[1]), self.kept / match[0]) for match in matches if match))

    def weights(self, which: str | int) -> Path:
        """The policy file for "best", "last" or the step of a kept validation."""
        if which in ("best", "last"):
            return self.policy if which == "best" else self.last
        kept = self.kept_weights()
        if str(which).isdecimal() and int(which) in kept:
            return kept[int(which)]
        others = f"or a kept step: {', '.join(map(str, kept))}" if kept else "as keep_validation_weights kept no others"
        raise ReliveError(f"{self.shown} has no weights {which!r}. Choose best or last, {others}.")


class RunLock:
    """The operating system holds it for the process, so it ends with that process however that ends."""

    def __init__(self, folder: RunFolder) -> None:
        import filelock

        with writing(folder.path):
            folder.path.mkdir(parents=True, exist_ok=True)
            self._lock = filelock.FileLock(folder.path / _LOCK, thread_local=False)
            try:
                self._lock.acquire(timeout=0.5)
            except filelock.Timeout:
                raise ReliveError(
                    f"{folder.shown} is in use by another training. Wait for it, stop it, or use another folder."
                ) from None

    def release(self) -> None:
        self._lock.release()
