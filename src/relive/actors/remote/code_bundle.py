"""Takes the user's own source files to a worker on another machine."""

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
    """Calling it, in the worker, unpacks the files and then makes the worker."""

    files: dict[str, bytes]  # by their paths where they came from
    search_paths: list[str]
    working_folder: str
    start: bytes  # pickled apart, since unpickling it may import the files

    @classmethod
    def around(cls, start: bytes) -> "CodeBundle":
        """With every Python file that has been imported from outside the installed packages."""
        installed = [*sysconfig.get_paths().values(), *site.getsitepackages(), site.getusersitepackages()]
        installed.append(str(Path(__file__).parents[2]))
        foreign = tuple(os.path.join(Path(path).resolve(), "") for path in installed)
        modules = [module for name, module in list(sys.modules.items()) if name != "__main__"]
        named = (getattr(module, "__dict__", {}).get("__file__") for module in modules)
        paths = {Path(file).resolve() for file in named if isinstance(file, str) and file.endswith(".py")}
        files = {str(path): path.read_bytes() for path in paths if not str(path).startswith(foreign) and path.is_file()}
        searched = [str(Path(path).resolve()) for path in sys.path]
        folders = [one for one in searched if any(file.startswith(os.path.join(one, "")) for file in files)]
        return cls(files, folders, os.getcwd(), start)

    def __call__(self) -> Any:
        folders = self.search_paths
        if not all(Path(path).is_file() and Path(path).read_bytes() == code for path, code in self.files.items()):
            folders = self._unpack()
        sys.path += [folder for folder in folders if folder not in sys.path]
        if os.path.isdir(self.working_folder):  # a shared disk has the environment's data files too
            os.chdir(self.working_folder)
        make_worker: Callable[[], Any] = pickle.loads(self.start)
        return make_worker()

    def _unpack(self) -> list[str]:
        root = Path(tempfile.mkdtemp(prefix="relive_"))
        atexit.register(shutil.rmtree, root, ignore_errors=True)

        def moved(path: str) -> Path:
            return root.joinpath(*Path(path).parts[1:])

        for path, code in self.files.items():
            moved(path).parent.mkdir(parents=True, exist_ok=True)
            moved(path).write_bytes(code)
            import_paths.STAND_INS[Path(path)] = moved(path)
        return [str(moved(folder)) for folder in self.search_paths]
