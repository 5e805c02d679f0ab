"""Fingerprints of an environment's source, arguments and data files, which tell whether its task has changed."""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import psutil
from gymnasium.envs.registration import EnvSpec

from relive.envs.provenance.definitions import Definitions
from relive.envs.provenance.file_access import is_installed

_MOST_FILES = 200
_MOST_VERSIONS = 3  # a file that changes more often in one start is a live feed
_BLOCK_BYTES = 2**20
_MOST_BLOCKS = 256  # a larger file is sampled evenly
_SYSTEM = ("/dev/", "/proc/", "/sys/", "/etc/", "/usr/", "/lib/", "/var/run/", "/run/", "C:\\Windows\\")
# Libraries open these without Python's knowledge, so they are looked for in a folder that an argument names.
_READ_NATIVELY = (".safetensors", ".parquet", ".feather", ".h5", ".hdf5", ".nc", ".onnx", ".xml")
_NOT_THE_TASK = re.compile(r"render_mode|verbose|device|host|port|.*(password|secret|token|api_key).*")
_MONITORING_WRAPPERS = re.compile(r"OrderEnforcing.*|PassiveEnvChecker|Record.*|.*Render.*|Monitor")


@dataclasses.dataclass
class Fingerprint:
    """What an environment was built from. Numbers are kept as they are, and all else as a digest."""

    arguments: dict[str, str] = dataclasses.field(default_factory=dict)  # by setting, as in env_kwargs.year
    definitions: dict[str, str] = dataclasses.field(default_factory=dict)
    attributes: dict[str, str] = dataclasses.field(default_factory=dict)  # arguments that the user's code passed
    files: dict[str, str] = dataclasses.field(default_factory=dict)  # by path, from the working folder if possible
    outputs: list[str] = dataclasses.field(default_factory=list)  # files that it writes, which say nothing of the task


class Fingerprinter:
    """Builds a Fingerprint by listening while environments are made and used. `home` is their working folder."""

    def __init__(self, home: Path, outputs: list[str]) -> None:
        self.home = home
        self.fingerprint = Fingerprint(outputs=list(outputs))
        self.on_change: Callable[[], None] = lambda: None  # called when a file is found later
        self._made: dict[str, tuple[list[Any], Any]] = {}
        self._is_taken = False
        self._stamps: dict[str, tuple[int, int]] = {}
        self._read: dict[str, set[tuple[int, int]]] = {}  # the versions of each file that it was seen to read
        self._paths: dict[str, Path] = {}  # of the arguments that are paths

    def made(self, setting: str, makers: list[Any], env: Any) -> None:
        """Records a new environment, until `take` is called."""
        if not self._is_taken:
            self._made[setting] = makers, env

    def opened(self, path: str, is_written: bool) -> None:
        """Records a file as an input, or as an output if it is written or keeps changing."""
        key = self._key(os.path.abspath(path), is_relative=not os.path.isabs(path))
        if key in self.fingerprint.outputs or not (key in self._stamps or is_written or self._has_room()):
            return
        if key in self._read:
            self._read[key].add(_stamp(self.home / key))
        if is_written or len(self._read.get(key, ())) > _MOST_VERSIONS:
            if key in self._stamps or len(self.fingerprint.outputs) < _MOST_FILES:
                self._count_as_output(key)
        elif key not in self._read and self._add_file(key):
            self._read[key] = {self._stamps[key]}
            self.on_change()

    def take(self, arguments: dict[str, Any]) -> None:
        """Fingerprints the source, `arguments` and named files. Call it once the environments are made."""
        self._is_taken = True
        definitions = Definitions()
        fingerprint = self.fingerprint
        for makers, env in self._made.values():
            for code in [
                *map(_unwrapped_function, makers),
                *(kind for one in _layers(env) for kind in type(one).mro()),
            ]:
                definitions.add(code)
        fingerprint.definitions = {name: _digest(repr(sorted(texts))) for name, texts in definitions.sources.items()}
        attributes = dict(self._attributes())
        fingerprint.attributes = {name: text for name, value in attributes.items() if (text := _summary(value))}
        for name, value in arguments.items():
            if not _NOT_THE_TASK.fullmatch(name.rpartition(".")[2]) and (text := _summary(value)):
                fingerprint.arguments[name] = text
            if isinstance(value, str | PurePath) and os.path.exists(path := self.home / os.path.expanduser(value)):
                self._paths[name] = path
        for text in _strings_in([arguments, attributes]):
            self._add_named(text, is_folder_meant=True)
        for text, folder in sorted(definitions.strings):
            if PurePath(text).suffix:
                self._add_named(text if os.path.exists(self.home / text) else str(folder / text))
        self._drop_open_files()

    def finish(self) -> None:
        """Drops attributes and files that changed during use, as they are state or output and not the task."""
        now = {name: _summary(value) for name, value in self._attributes()}
        fingerprint = self.fingerprint
        fingerprint.attributes = {name: text for name, text in fingerprint.attributes.items() if now.get(name) == text}
        for key in self._stamps.keys() - self._read.keys():
            with contextlib.suppress(OSError):
                if self._stamps[key] != _stamp(self.home / key):
                    self._count_as_output(key)
        self._made.clear()

    def changes(self, saved: Fingerprint, ignored: Callable[[str], bool] = lambda name: False) -> list[str]:
        """Returns a phrase for each difference from `saved`, except in arguments for which `ignored` is true."""
        now = self.fingerprint
        names = sorted(saved.arguments | now.arguments)
        differing = [name for name in names if saved.arguments.get(name) != now.arguments.get(name)]
        changes = [
            _describe_change(name, saved.arguments.get(name), now.arguments.get(name))
            for name in differing
            if not (ignored(name) or (name in saved.arguments and self._has_only_moved(name, saved)))
        ]
        changes += [f"the source of {name}" for name in _differing(saved.definitions, now.definitions)]
        for key, digest in saved.files.items():
            if key not in now.outputs and self._digest_now(key, is_surely_used=not differing) not in (digest, None):
                changes.append(f"the file {key}")
        if not (changes or differing):  # or an attribute would say the same again
            attributes = _differing(saved.attributes, now.attributes)
            changes += [_describe_change(name, saved.attributes[name], now.attributes[name]) for name in attributes]
        if not (changes or differing) and saved.files.keys() - now.files.keys() and len(saved.files) < _MOST_FILES:
            others = (key for key, digest in now.files.items() if digest not in saved.files.values())
            changes += [f"the file {key}, which it did not read before" for key in others if key in self._read]
        return changes

    def carry_over(self, saved: Fingerprint) -> None:
        """Adds the files that were read before a resume and may be read again, if the arguments are unchanged."""
        if saved.arguments == self.fingerprint.arguments:
            self._read |= {key: set() for key in saved.files.keys() - self._stamps.keys() if self._add_file(key)}

    def _has_only_moved(self, name: str, saved: Fingerprint) -> bool:
        path = self._paths.get(name)
        return path is not None and (path.is_dir() or file_digest(path) in saved.files.values())

    def _digest_now(self, key: str, is_surely_used: bool) -> str | None:
        files = self.fingerprint.files
        if key in files or (is_surely_used and os.path.isfile(self.home / key)):
            return files.get(key) or file_digest(self.home / key)
        same_name = [digest for other, digest in files.items() if PurePath(other).name == PurePath(key).name]
        return same_name[0] if len(same_name) == 1 and not os.path.exists(self.home / key) else None

    def _attributes(self) -> Iterator[tuple[str, Any]]:
        """Yields the attributes named after constructor arguments: all that can be known of a lambda or an instance."""
        for setting, (makers, env) in self._made.items():
            layers = [one for one in _layers(env) if not type(one).__module__.startswith("relive.")]
            layers = [one for one in layers if not _MONITORING_WRAPPERS.fullmatch(type(one).__name__)]
            yield f"the class or wrappers of {setting}", [type(one).__name__ for one in layers]
            for layer in (one for one in layers if type(one) is not makers[0]):
                kept = getattr(layer, "__dict__", {})
                if isinstance(spec := kept.get("spec"), EnvSpec):  # gymnasium.make keeps what it was given
                    kept = _defaults(type(layer)) | spec.kwargs
                for name in _parameters(type(layer)):
                    found = [kept[one] for one in (name, f"_{name}") if one in kept]
                    if found and name != "seed" and not _NOT_THE_TASK.fullmatch(name):
                        suffix = "" if setting == "env" else " in validation"
                        yield f"{type(layer).__name__}'s {name}{suffix}", found[0]

    def _add_named(self, text: str, is_folder_meant: bool = False) -> None:
        with contextlib.suppress(OSError, ValueError):  # most text is no path
            path = self.home / (text := os.path.expanduser(text))
            is_folder = is_folder_meant and text.strip("./") and path.is_dir()
            files = sorted(one for one in path.iterdir() if one.suffix in _READ_NATIVELY) if is_folder else [path]
            for file in files:
                self._add_file(self._key(os.path.abspath(file), is_relative=not os.path.isabs(text)))

    def _add_file(self, key: str) -> bool:
        """Adds a file's digest if it may be task data, and returns whether the file is tracked."""
        path = self.home / key
        is_foreign = os.path.isabs(key) and (key.startswith(_SYSTEM) or f"{os.sep}." in key)
        if key in self._stamps or key in self.fingerprint.outputs or is_foreign or not self._has_room():
            return key in self._stamps
        if not os.path.isfile(path) or is_installed(str(path)) or not (digest := file_digest(path)):
            return False
        self._stamps[key] = _stamp(path)
        self.fingerprint.files[key] = digest
        return True

    def _drop_open_files(self) -> None:
        """Counts as outputs the files that are open for writing, such as a log opened before listening began."""
        if not self._stamps.keys() - self._read.keys():
            return
        with contextlib.suppress(psutil.Error, OSError):
            for file in psutil.Process().open_files():
                if getattr(file, "mode", "r") == "r":
                    continue
                for key in self._stamps.keys() - self._read.keys():
                    if os.path.realpath(self.home / key) == file.path:
                        self._count_as_output(key)

    def _count_as_output(self, key: str) -> None:
        self.fingerprint.outputs.append(key)
        self._read.pop(key, None)
        self._stamps.pop(key, None)
        if self.fingerprint.files.pop(key, None):
            self.on_change()

    def _has_room(self) -> bool:
        return len(self._stamps) < _MOST_FILES

    def _key(self, path: str, is_relative: bool) -> str:
        is_near = is_relative or Path(path).is_relative_to(self.home)
        return PurePath(os.path.relpath(path, self.home)).as_posix() if is_near else path


def file_digest(path: Path) -> str | None:
    """Returns a short digest of a file, sampled evenly if it is large, or None if it cannot be read."""
    try:
        size = path.stat().st_size
        digest = hashlib.sha256(str(size).encode())
        with path.open("rb") as file:
            for start in range(0, size, max(_BLOCK_BYTES, size // _MOST_BLOCKS)):
                file.seek(start)
                digest.update(file.read(_BLOCK_BYTES))
    except OSError:
        return None
    return f"#{digest.hexdigest()[:16]}"


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _digest(content: str | bytes) -> str:
    return f"#{hashlib.sha256(ascii(content).encode() if isinstance(content, str) else content).hexdigest()[:16]}"


def _summary(value: Any) -> str:
    """Returns a number's repr, a digest of other data, or "" for an object whose content is unknown."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, int | float):
        return repr(value)
    if isinstance(value, str | PurePath):
        return _digest(str(value))
    if hasattr(type(value), "__array__"):  # an array, tensor or data frame
        try:
            array = np.asarray(value)
        except (TypeError, ValueError, RuntimeError):
            return ""
        if array.dtype != object:
            return _digest(f"{array.shape}{array.dtype}{_digest(array.tobytes())}")
        return _digest(repr([cell if isinstance(cell, str | int | float) else _cell(cell) for cell in array.flat]))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = getattr(value, "__dict__", {})
    if isinstance(value, dict):
        value = sorted(value.items(), key=lambda item: _summary(item[0]))
    return _digest(repr(list(map(_summary, value)))) if isinstance(value, list | tuple) else ""


def _cell(value: Any) -> str:
    return value.isoformat() if hasattr(value, "isoformat") else _summary(value)


def _describe_change(name: str, old: str | None, new: str | None) -> str:
    is_plain = not any(text and text.startswith("#") for text in (old, new))
    return f"{name} (was {old or 'not set'}, now {new or 'not set'})" if is_plain else name


def _differing(old: dict[str, str], new: dict[str, str]) -> list[str]:
    return sorted(name for name in old.keys() & new.keys() if old[name] != new[name])


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str | PurePath):
        yield str(value)
    elif isinstance(value, dict | list | tuple) and len(value) <= _MOST_FILES:
        children = value.values() if isinstance(value, dict) else value
        for child in children:
            yield from _strings_in(child)


def _layers(env: Any) -> Iterator[Any]:
    """Yields each wrapper from the outermost inwards, and on into a vector environment's first sub-environment."""
    seen = set()
    while hasattr(env, "step") and id(env) not in seen:
        yield env
        seen.add(id(env))
        kept = getattr(env, "__dict__", {})
        sub_envs = kept.get("envs")
        env = sub_envs[0] if isinstance(sub_envs, list) and sub_envs else kept.get("env")


def _unwrapped_function(maker: Any) -> Any:
    return maker.func if isinstance(maker, functools.partial) else maker


def _parameters(kind: type) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(kind.__init__).parameters)  # type: ignore[misc]
    except (TypeError, ValueError):
        return {}


def _defaults(kind: type) -> dict[str, Any]:
    return {name: one.default for name, one in _parameters(kind).items() if one.default is not one.empty}
