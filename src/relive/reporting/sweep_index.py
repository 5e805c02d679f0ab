"""What a sweep keeps beside its runs: its plan, each run's output, and how each run ended."""

import contextlib
import itertools
import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from relive.agents.registry import find_agent
from relive.core.errors import ReliveError
from relive.core.files import reporting_save_errors, write_atomically
from relive.core.migrations import UNSAID, changed_defaults_in
from relive.core.run_dir import RunFolder
from relive.reporting.sweep_changes import task_changes
from relive.settings.toml import read_toml

FORMAT = 4
_DECIDE_DEFAULTS = ("env", "env_kwargs", "agent", "pixels", "vae", "head", "prioritized")


@dataclass(frozen=True)
class Plan:
    """A sweep's runs, and the settings that vary between them."""

    varied: list[str]
    runs: dict[str, dict[str, Any]]  # by folder name, each run's stated settings
    format: int = FORMAT

    def settings(self, name: str) -> dict[str, Any]:
        """Returns the settings of the run with this name."""
        return UNSAID[self.format] | self.runs[name]

    def difference(self, other: "Plan") -> str:
        """Returns one way in which `other` is a different sweep, or "". The order of the runs does not count."""
        if self.format == 1:
            other = Plan(other.varied, {name: _as_in_format_1(settings) for name, settings in other.runs.items()})
        for name in sorted({name for plan in (self, other) for settings in plan.runs.values() for name in settings}):
            if (old := self._values(name)) != (new := other._values(name)):
                return f"it has {name} = {', '.join(old)}, not {', '.join(new)}"
        return "" if self._values() == other._values() else "it combines its settings differently"

    def _values(self, name: str | None = None) -> list[str]:
        values = [settings if name is None else settings.get(name, "its default") for settings in self.runs.values()]
        return sorted({value if isinstance(value, str) else json.dumps(value, sort_keys=True) for value in values})


def _as_in_format_1(settings: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings without those at their defaults, which format 1 left out."""
    unsaid = {name: description.default for name, description in find_agent(settings["agent"]).describe().items()}
    unsaid |= UNSAID[1]
    return {name: value for name, value in settings.items() if name not in unsaid or value != unsaid[name]}


class SweepFolder:
    """A sweep's folder: its plan, its runs, and their logs."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._folder = folder = RunFolder(path)
        self.given_path = folder.given_path
        self.path = folder.path
        self.quoted = folder.quoted
        self._plan = self.path / "sweep.json"

    @classmethod
    def for_plan(cls, plan: Plan, parent: Path = Path("runs")) -> "SweepFolder":
        """Returns the sweep_N that already holds this plan, so that the same command resumes it, or a new one."""
        for folder in map(cls, sorted(parent.glob("sweep_*"))):
            with contextlib.suppress(ReliveError):  # a damaged or stale sweep is no obstacle to a new one
                if folder.is_sweep and not folder.read_plan().difference(plan):
                    folder.check_task()
                    return folder
        with reporting_save_errors(parent):
            parent.mkdir(parents=True, exist_ok=True)
            for number in itertools.count(1):
                with contextlib.suppress(FileExistsError):
                    (parent / f"sweep_{number}").mkdir()
                    break
        return cls(parent / f"sweep_{number}")

    @property
    def is_sweep(self) -> bool:
        """Whether the folder holds a plan."""
        return self._plan.is_file()

    def run(self, name: str) -> RunFolder:
        """Returns the folder of the run with this name."""
        return RunFolder(self.given_path / name)

    def log(self, name: str) -> Path:
        """Returns the file that takes the run's output."""
        return self.given_path / "logs" / f"{name}.log"

    @contextlib.contextmanager
    def claimed(self, plan: Plan) -> Iterator[Plan]:
        """Holds the folder's lock. Yields the plan as it was first saved, whose names the runs have."""
        if not self.is_sweep and not self._folder.is_vacant(self._plan.name):
            raise ReliveError(
                f"{self.given_path} exists and is neither a sweep nor an empty folder. Choose another --out."
            )
        lock = self._folder.lock()
        try:
            if not self.is_sweep:
                self.save_plan(plan)
            saved = self.read_plan()
            if difference := saved.difference(plan):
                raise ReliveError(
                    f"{self.given_path} holds a different sweep: {difference}. "
                    "Repeat its command to go on with it, or choose another --out."
                )
            self.check_task()
            yield saved
        finally:
            lock.release()

    def check_task(self) -> None:
        """Raises if the environment has changed since the finished runs, which a resumed sweep skips."""
        names = self.read_plan().runs if self.is_sweep else ()
        if changes := task_changes(self.run(name) for name in names if self.is_finished(name)):
            raise ReliveError(
                f"The environment has changed since the runs in {self.given_path} finished: {'; '.join(changes)}. "
                "Their results cannot be compared with new ones. Choose another --out."
            )

    def save_plan(self, plan: Plan) -> None:
        """Writes sweep.json."""
        save_json(self._plan, asdict(plan))

    def read_plan(self) -> Plan:
        """Returns the plan in sweep.json."""
        content = load_json(self._plan, {"varied": list, "runs": dict}, "Restore it, or sweep into another --out.")
        if not all(Path(name).name == name and isinstance(run, dict) for name, run in content["runs"].items()):
            raise ReliveError(f"{self._plan} has been altered. Restore it, or sweep into another --out.")
        return Plan(content["varied"], content["runs"], content["format"])

    def settings(self, name: str) -> dict[str, Any]:
        """Returns the settings of a run that has not started. An old sweep's keep the defaults of those that have."""
        plan = self.read_plan()
        task = [plan.runs[name].get(key) for key in _DECIDE_DEFAULTS]
        for other, stated in plan.runs.items() if plan.format < 4 else ():
            if [stated.get(key) for key in _DECIDE_DEFAULTS] == task and self.run(other).is_run:
                return changed_defaults_in(read_toml(self.run(other).config)) | plan.settings(name)
        return plan.settings(name)

    def note_end(self, name: str, cause: str = "") -> None:
        """Records that a run finished, or with `cause` that it failed."""
        save_json(self._end(name), {"cause": cause})

    def forget_end(self, name: str) -> None:
        """Deletes the record of how a run ended, before it is started again."""
        with reporting_save_errors(self._end(name)):
            self._end(name).unlink(missing_ok=True)

    def is_finished(self, name: str) -> bool:
        """Returns whether the run finished, and is still there."""
        return self._cause(name) == "" and self.run(name).is_run

    def failures(self) -> dict[str, str]:
        """Returns the cause of each failed run, by its name."""
        return {name: cause for name in self.read_plan().runs if (cause := self._cause(name))}

    def _end(self, name: str) -> Path:
        return self.path / "logs" / f"{name}.json"

    def _cause(self, name: str) -> str | None:
        if not self._end(name).is_file():
            return None
        return str(
            load_json(self._end(name), {"cause": str}, "Delete it, and the sweep will check that run again.")["cause"]
        )


def save_json(path: Path, content: dict[str, Any]) -> None:
    """Writes a sweep's or a search's JSON file atomically, with its format number."""
    write_atomically(path, json.dumps({"format": FORMAT} | content, indent=1).encode())


def load_json(path: Path, fields: dict[str, type], remedy: str) -> dict[str, Any]:
    """Returns a file that `save_json` wrote. If it lacks one of `fields`, raises an error that ends in `remedy`."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ReliveError(f"Could not read {path}: {error}. {remedy}") from None
    version = content.get("format") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise ReliveError(
            f"{path} has format {version}, from a newer relive; this one reads up to {FORMAT}. Upgrade relive."
        )
    if version not in list(UNSAID) or not all(isinstance(content.get(name), kind) for name, kind in fields.items()):
        raise ReliveError(f"{path} is not as relive wrote it. {remedy}")
    return dict(content)
