"""The user's code by name: `file.py:Name` or `module:Name`. Code itself is never stored."""

import hashlib
import importlib
import importlib.util
import inspect
import os
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from relive.core.errors import ReliveError, for_interface, suggestion

UNNAMED = "<passed in Python>"  # stands in a config file for what has no name to be rebuilt from

TABLES = ("kwargs", "columns")  # how the names of settings that are dicts end
_PACKAGE = "relive"
_PATHS = ("data", "probe_states")

LOADED_PREFIX = "_relive_user_"  # of a module that was loaded as file.py
STAND_INS: dict[Path, Path] = {}  # on another machine: where each of the user's files has been unpacked


def split(reference: str) -> tuple[str, str]:
    """Returns the file or module, and the name. The last colon separates them, since a Windows path has one too."""
    place, _, name = reference.rpartition(":")
    return place, name


def is_reference(text: str) -> bool:
    """Returns whether the text names code, where it might also be a path."""
    return bool(re.fullmatch(r"(.*\.py|[^\W\d][\w.]+):[^\W\d][\w.]*", text)) and not os.path.exists(text)


def anchored(reference: str, folder: Path) -> str:
    """Returns the reference with its file's path made absolute, so that it works from any folder."""
    place, name = split(reference)
    if not place.endswith(".py"):
        return reference
    return f"{(folder / Path(place).expanduser()).resolve()}:{name}"


def load_place(place: str) -> ModuleType:
    """Returns the module that a `file.py` or a module name means."""
    return _load_file(Path(place).expanduser().resolve()) if place.endswith(".py") else _load_module(place)


def load(reference: str, setting: str) -> Any:
    """Imports what `reference` names. An exception in that code keeps its traceback."""
    if reference == UNNAMED:
        raise passed_in_python(setting)
    place, name = split(reference)
    if not place or not name:
        raise ReliveError(f"{setting} should look like file.py:Name or module:Name, not {reference!r}.")
    found: Any = load_place(place)
    for part in name.split("."):
        if not hasattr(found, part):
            public = [other for other in dir(found) if not other.startswith("_")]
            raise ReliveError(f"{place} has nothing called {name}.{suggestion(part, public)}")
        found = getattr(found, part)
    return found


def resolve(code: Any, setting: str) -> Any:
    """Returns `code` itself, or what it names."""
    return load(code, setting) if isinstance(code, str) else code


def passed_in_python(*settings: str) -> ReliveError:
    """Returns the error for stored settings that were Python objects, with how to give them again."""
    in_python = ", ".join(f"{name}=..." for name in settings)
    flags = " ".join(f"--set {name}={'PATH' if name in _PATHS else 'file.py:Name'}" for name in settings)
    tables = "".join(f" For {name}, Name is the whole dict." for name in settings if name.endswith(TABLES))
    remedy = for_interface(python=in_python, command_line=f"{flags}{'.' if tables else ''}{tables}")
    many = len(settings) > 1
    return ReliveError(
        f"This run's {' and '.join(settings)} {'were' if many else 'was'} given in Python, with no name to rebuild "
        f"{'them' if many else 'it'} from. Pass {'them' if many else 'it'} again: {remedy}"
    )


def name_of(code: Any) -> str:
    """Returns a reference that rebuilds `code` in another process, or UNNAMED."""
    if isinstance(code, str):
        return anchored(code, Path.cwd())
    if not (inspect.isclass(code) or inspect.isfunction(code)):
        return UNNAMED
    module, name = sys.modules.get(code.__module__), code.__qualname__
    file = getattr(module, "__file__", None)
    # Importing a script again would run its training again.
    if not file or code.__module__ in ("__main__", "__mp_main__"):
        return UNNAMED
    if getattr(module, name, None) is not code:
        return UNNAMED
    package = sys.modules[_PACKAGE]
    if code.__module__.startswith(f"{_PACKAGE}.") and name in package.__all__ and getattr(package, name) is code:
        return f"{_PACKAGE}:{name}"  # inner modules may move
    place = code.__module__ if getattr(module, "__package__", "") else Path(file).resolve()
    return f"{place}:{name}"


def _load_module(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise ReliveError(f"{name!r} is neither a module's name nor a path ending in .py.")
    _search_too(os.getcwd())  # an installed command does not look there, though `python` does
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name and f"{name}.".startswith(f"{error.name}."):
            raise ReliveError(f"There is no module {name}. Install it, or name a file as file.py:Name.") from None
        raise


def _load_file(path: Path) -> ModuleType:
    path = STAND_INS.get(path, path)
    if not path.is_file():
        raise ReliveError(f"There is no file {path}. Check the path in file.py:Name.")
    # The contents are part of the name, so a file edited between two calls in a notebook is read again.
    source = path.read_bytes()
    name = f"{LOADED_PREFIX}{hashlib.sha256(os.fsencode(path) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        _search_too(str(path.parent))
        try:
            exec(compile(source, path, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _search_too(folder: str) -> None:
    if folder not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()


def takes(function: Any, arguments: int) -> bool:
    """Returns whether the function can be called with that many positional arguments."""
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError:
        return False
    except ValueError:  # some built-in ones do not say
        pass
    return True
