"""The layout of a run folder, and the lock that gives it to one process."""

import contextlib
import errno
import itertools
import os
import re
import shlex
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING

from relive.core.errors import ReliveError, as_command, as_option
from relive.core.files import PARTIAL, reporting_save_errors

if TYPE_CHECKING:
    import filelock

LOCK = ".lock"  # and the start of the name of every other file that locking makes
_NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, 524}  # the last is Linux's own ENOTSUPP
_LEASE_SECONDS = 30.0
_RENEWALS_PER_LEASE = 15


def as_path(given: object, name: str) -> Path:
    """Returns `given` as a Path with `~` expanded. `name` is the argument's name in messages."""
    if not isinstance(given, str | os.PathLike):
        raise ReliveError(f"{name} must be a path, not {given!r}.")
    return Path(os.path.expanduser(given))  # unlike Path's own, it leaves a name such as "~old" alone


class RunFolder:
    """The paths of a run's files. Constructing one creates nothing on disk."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.given_path = as_path(path, "The run")  # as the user gave it
        path = self.given_path.absolute()  # which holds even if their code changes the working folder
        self.path = path
        self.config = path / "config.toml"
        self.policy = path / "policy.safetensors"
        self.last = path / "last.safetensors"
        self.score = path / "score.json"
        self.choices = path / "choices.json"
        self.decisions = path / "decisions.csv"
        self.estimate = path / "estimate.json"
        self.trained_on = path / "trained_on.safetensors"
        self.model = path / "model.safetensors"
        self.vae = path / "vae.safetensors"
        self.figures_file = path / "exhibits.safetensors"
        self.weights_dir = path / "weights"
        self.checkpoints = path / "checkpoint"
        self.episodes = path / "episodes.csv"
        self.progress = path / "progress.csv"
        self.validations = path / "validation.csv"
        self.tensorboard = path / "tensorboard"
        self.report = path / "report.html"
        self.videos = path / "videos"

    @classmethod
    def numbered(cls, parent: Path = Path("runs")) -> "RunFolder":
        """Creates and returns the next free run_N. Making a folder is atomic, so two runs never get the same."""
        with reporting_save_errors(parent):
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
        """Returns the run folder at `path`, or raises with a hint if there is no run there."""
        folder = cls(path)
        if not folder.is_run:
            inside = sorted(config.parent for config in folder.given_path.glob("*/config.toml"))
            hint = f"Did you mean {inside[-1]}?" if inside else f"Give the folder that `{as_command('train')}` named."
            raise ReliveError(f"{folder.given_path} is not a run folder: it has no config.toml. {hint}")
        return folder

    @property
    def is_run(self) -> bool:
        """Whether the folder holds a run's config.toml."""
        return self.config.is_file()

    @property
    def has_checkpoint(self) -> bool:
        """Whether any checkpoint has been written."""
        return any(self.checkpoints.glob("state_*.safetensors"))

    @property
    def has_progress(self) -> bool:
        """Whether the run has saved a checkpoint, a policy or a logged row.

        False for a run killed before its first checkpoint, which is written at step 0 and before any policy.
        """
        rows = (table.read_bytes().count(b"\n") - 1 for table in (self.progress, self.episodes) if table.is_file())
        return self.has_checkpoint or self.policy.exists() or self.last.exists() or any(count > 0 for count in rows)

    @property
    def quoted(self) -> str:
        """The path as it would be typed in this system's shell."""
        text = f"./{self.given_path}" if str(self.given_path).startswith("-") else str(self.given_path)
        return subprocess.list2cmdline([text]) if os.name == "nt" else shlex.quote(text)

    def check_unused(self) -> None:
        """Raises unless a new run may start in this folder."""
        if self.is_run:
            raise ReliveError(
                f"{self.given_path} already holds a run. Go on with it by `{as_command('resume', self.given_path)}` "
                f"or {as_option('resume', True)}, or choose another {as_option('out')}."
            )
        if not self.is_vacant(self.config.name):
            raise ReliveError(
                f"{self.given_path} exists and is not an empty folder. Choose another {as_option('out')}."
            )

    def is_vacant(self, first_file: str) -> bool:
        """Returns whether the folder is absent, empty, or holds only locks and a partly written `first_file`."""
        names = {child.name for child in self.path.iterdir()} if self.path.is_dir() else set()
        return not self.path.is_file() and all(name.startswith(LOCK) for name in names - {first_file + PARTIAL})

    def lock(self) -> "RunLock":
        """Acquires and returns the folder's lock. Raises if another process holds it."""
        return RunLock(self)

    def policy_before(self, step: int) -> Path:
        """Returns the path of the policy that was set aside when the task changed at `step`."""
        return self.path / f"policy_before_{step}.safetensors"

    def kept_weights(self) -> dict[int, Path]:
        """Returns the policy files that `keep_validation_weights` saved, by step, in ascending order."""
        matches = (re.fullmatch(r"step_(\d+)\.safetensors", file.name) for file in self.weights_dir.glob("*"))
        return dict(sorted((int(match[1]), self.weights_dir / match[0]) for match in matches if match))

    def weights(self, which: str | int) -> Path:
        """Returns the policy file for "best", "last" or the step of a kept validation."""
        if which in ("best", "last"):
            return self.policy if which == "best" else self.last
        kept = self.kept_weights()
        if str(which).isdecimal() and int(which) in kept:
            return kept[int(which)]
        others = f"or a kept step: {', '.join(map(str, kept))}" if kept else "as keep_validation_weights kept no others"
        raise ReliveError(f"{self.given_path} has no weights {which!r}. Choose best or last, {others}.")


class RunLock:
    """An exclusive lock on a run folder, which the operating system releases however the process ends.

    On a file system without locks, as on some clusters, it is a lease that expires unless it is renewed.
    """

    def __init__(self, folder: RunFolder) -> None:
        import filelock

        with reporting_save_errors(folder.path):
            folder.path.mkdir(parents=True, exist_ok=True)
            try:
                self._lock = _system_lock(folder.path / LOCK) or _lease(folder.path / f"{LOCK}.lease")
            except filelock.Timeout:
                raise ReliveError(
                    f"{folder.given_path} is in use by another training. Wait for it, stop it, or use another folder."
                ) from None

    def release(self) -> None:
        """Lets another process use the folder."""
        self._lock.release()


def _system_lock(path: Path) -> "filelock.BaseFileLock | None":
    """Returns an acquired operating-system lock, or None if the file system has no locks."""
    import filelock

    # filelock's own fallback is a file that outlives a kill, and that no other machine may remove.
    lock = filelock.FileLock(path, thread_local=False, fallback_to_soft=False)
    try:
        lock.acquire(timeout=0.5)
    except OSError as error:
        if error.errno in _NO_LOCKS:
            return None
        raise
    return lock


def _lease(path: Path) -> "filelock.BaseFileLock":
    """Returns an acquired lease, once any earlier one has expired. Raises Timeout if its holder renews it."""
    import filelock

    renewals: set[int] = set()

    def is_renewed() -> bool:
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:  # on NFS, opening it gives fresh times
            renewals.add(os.fstat(file.fileno()).st_mtime_ns)
        return len(renewals) > 1

    pause = _LEASE_SECONDS / _RENEWALS_PER_LEASE
    lease = filelock.SoftFileLease(path, lease_duration=_LEASE_SECONDS, heartbeat_interval=pause, thread_local=False)
    lease.acquire(timeout=2 * _LEASE_SECONDS, poll_interval=pause / 4, cancel_check=is_renewed)
    return lease
