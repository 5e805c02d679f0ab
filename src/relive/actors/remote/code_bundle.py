"""Sends the user's own source files to a worker on another machine."""

import atexit
import os
import pickle
import shutil
import site
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relive.core import import_paths


@dataclass(frozen=True)
class CodeBundle:
    """A worker's factory with the source files that it needs. Calling it unpacks them and returns the worker."""

    files: dict[str, bytes]  # by their paths on the sender
    search_paths: list[str]
    working_folder: str
    factory: bytes  # pickled separately, since unpickling it may import the files

    @classmethod
    def around(cls, factory: bytes) -> "CodeBundle":
        """Returns `factory` with every Python file imported from outside the installed packages."""
        installed = [*sysconfig.get_paths().values(), *site.getsitepackages(), site.getusersitepackages()]
        installed.append(str(Path(__file__).parents[2]))
        installed_prefixes = tuple(os.path.join(Path(path).resolve(), "") for path in installed)
        modules = [module for name, module in list(sys.modules.items()) if name != "__main__"]
        module_files = (getattr(module, "__dict__", {}).get("__file__") for module in modules)
        paths = {Path(file).resolve() for file in module_files if isinstance(file, str) and file.endswith(".py")}
        files = {
            str(path): path.read_bytes()
            for path in paths
            if not str(path).startswith(installed_prefixes) and path.is_file()
        }
        searched = [str(Path(path).resolve()) for path in sys.path]
        folders = [folder for folder in searched if any(file.startswith(os.path.join(folder, "")) for file in files)]
        return cls(files=files, search_paths=folders, working_folder=os.getcwd(), factory=factory)

    def __call__(self) -> Any:
        folders = self.search_paths
        if not all(Path(path).is_file() and Path(path).read_bytes() == code for path, code in self.files.items()):
            folders = self._unpack()
        sys.path += [folder for folder in folders if folder not in sys.path]
        if os.path.isdir(self.working_folder):  # a shared disk has the environment's data files too
            os.chdir(self.working_folder)
        make_worker: Callable[[], Any] = pickle.loads(self.factory)
        return make_worker()

    def _unpack(self) -> list[str]:
        """Writes the files to a temporary folder, and returns the search paths as they are within it."""
        root = Path(tempfile.mkdtemp(prefix="relive_"))
        atexit.register(shutil.rmtree, root, ignore_errors=True)

        def moved(path: str) -> Path:
            return root.joinpath(*Path(path).parts[1:])

        for path, code in self.files.items():
            moved(path).parent.mkdir(parents=True, exist_ok=True)
            moved(path).write_bytes(code)
            import_paths.STAND_INS[Path(path)] = moved(path)
        return [str(moved(folder)) for folder in self.search_paths]
