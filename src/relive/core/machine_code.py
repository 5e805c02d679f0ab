"""Turns LLVM IR into machine code in this process, and keeps that in a cache on disk."""

import contextlib
import functools
import hashlib
import os
import threading
from dataclasses import dataclass
from pathlib import Path

import numba
import platformdirs
from llvmlite import binding

NAME = "@function"  # of the one function that a piece of IR defines
ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
_MOST_FILES = 20_000  # of about 2 kB each
_LOCK = threading.Lock()


@dataclass(frozen=True)
class Target:
    """A CPU to write code for, by LLVM's names."""

    cpu: str
    features: str

    @property
    def lanes(self) -> int:
        """The float32s in a vector register: AVX-512's, AVX's, or those of NEON and SSE."""
        features = self.features.split(",")
        return 16 if "+avx512f" in features else 8 if "+avx" in features else 4

    @property
    def has_bfloat16(self) -> bool:
        return "+avx512bf16" in self.features.split(",")

    @property
    def gains_from_bfloat16(self) -> bool:
        """AMD's cores multiply twice as many bfloat16s as float32s in a cycle, and Intel's vector units do not."""
        return self.has_bfloat16 and self.cpu.startswith("znver")

    @property
    def registers(self) -> int:
        return 32 if self.lanes == 16 or not is_x86() else 16


def is_x86() -> bool:
    """Returns whether this is an Intel or AMD CPU."""
    return bool(binding.get_process_triple().startswith("x86"))


@functools.cache
def host() -> Target:
    """Returns this CPU, or the one that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES describe."""
    name, features = numba.config.CPU_NAME, numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    return Target(name or binding.get_host_cpu_name(), _host_features() if features is None else features)


def _host_features() -> str:
    try:
        return str(binding.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot tell on this system, where the CPU's name implies them
        return ""


def cache_folder() -> Path:
    """Returns where machine code is kept."""
    return Path(os.environ.get("RELIVE_CACHE_DIR") or platformdirs.user_cache_dir("relive")) / "native"


def load(ir: str, target: Target | None = None) -> int:
    """Returns the address of the function that `ir` defines, which stays valid until the process ends."""
    target = target or host()
    identity = f"{binding.llvm_version_info} {binding.get_process_triple()} {target}\n{ir}"
    key = hashlib.sha256(identity.encode()).hexdigest()
    with _LOCK:
        if key not in _loaded:
            code = _read(key) or _write(key, _compile(ir.replace(NAME, f"@relive_{key}"), target))
            engine = _engine()
            engine.add_object_file(binding.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _loaded[key] = engine.get_function_address(f"relive_{key}")
        return _loaded[key]


_loaded: dict[str, int] = {}


def _compile(ir: str, target: Target) -> bytes:
    """The IR is written as it should run, so LLVM's optimiser is left out, and with it most of the time."""
    module = binding.parse_assembly(ir, binding.create_context())
    module.triple = binding.get_process_triple()
    module.verify()
    return bytes(_machine(target).emit_object(module))


def _new_machine(target: Target) -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    family = binding.Target.from_triple(binding.get_process_triple())
    return family.create_target_machine(target.cpu, target.features, opt=2, jit=True)


_machine = functools.cache(_new_machine)


@functools.cache
def _engine() -> binding.ExecutionEngine:
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _new_machine(host()))
    engine._owned = True  # never freed, as a helper thread may be in its code when Python exits
    return engine


def _checksum(key: str, code: bytes) -> bytes:
    """It covers the key, so that a file made for other IR or another CPU fails too."""
    return hashlib.sha256(key.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    """Code that another user could have written is never run."""
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _read(key: str) -> bytes:
    with contextlib.suppress(OSError), (cache_folder() / key).open("rb") as file:
        checksum, code = file.read(32), file.read()
        if _is_private(os.fstat(file.fileno())) and checksum == _checksum(key, code):
            return code
    return b""


def _write(key: str, code: bytes) -> bytes:
    """A file that is cut short, or that two processes write at once, fails its checksum and is made again."""
    path = cache_folder() / key
    with contextlib.suppress(OSError):  # with no room or no right to write, every start compiles
        _make_room(path.parent)
        path.unlink(missing_ok=True)
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(_checksum(key, code) + code)
    return code


@functools.cache
def _make_room(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    files = [one for one in folder.iterdir() if len(one.name) == 64]
    if len(files) > _MOST_FILES:
        for oldest in sorted(files, key=lambda one: one.stat().st_mtime)[: len(files) // 2]:
            oldest.unlink(missing_ok=True)
