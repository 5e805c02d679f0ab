"""Workers as Ray actors, on a cluster or on one that is started here."""

import atexit
import contextlib
import functools
import logging
import os
import re
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from relive.actors.remote.connection import WorkerHost, WorkerLost
from relive.actors.remote.processes import python_path
from relive.core.errors import ReliveError, import_extra
from relive.core.hardware import THREAD_LIMITS

LOCAL = "local"
_CLAIM_SECONDS = 30  # for which Ray may still report as free what has been claimed
_recent_claims: list[tuple[float, dict[str, float]]] = []


@contextlib.contextmanager
def connected(address: str) -> Iterator[None]:
    """Connects to the Ray cluster at `address`, or with "local" starts one, for the length of the context.

    A connection that the user's program has already made is used as it is, and left open.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray = import_extra("ray", "ray_address", "ray")
    if ray.is_initialized():
        yield
        return
    with contextlib.ExitStack() as closing:
        if address == LOCAL:
            closing.enter_context(_on_loopback())
        closing.callback(ray.shutdown)
        try:
            with _sigterm_handler_kept():
                if address == LOCAL:
                    _start_local(ray, closing)
                else:
                    ray.init(address, logging_level=logging.ERROR)
        except (OSError, ValueError, RuntimeError) as error:
            raise ReliveError(
                f"Could not reach a Ray cluster at ray_address={address}: {str(error).strip().rstrip('.')}. "
                "Give its head node as HOST:PORT, or local to start one here."
            ) from error
        yield


@contextlib.contextmanager
def _on_loopback() -> Iterator[None]:
    """Keeps Ray on loopback. Otherwise it probes a public address to learn its own, and listens there.

    The variable tells the processes that Ray starts. This one read it at the import, which may be long past.
    """
    constants: Any = sys.modules.get("ray._private.ray_constants")
    if not hasattr(constants, "ENABLE_RAY_CLUSTER"):
        raise ReliveError(
            "ray_address=local cannot keep this version of Ray off the network. "
            'Start the cluster yourself and give its HOST:PORT, or: pip install "ray==2.61.*"'
        )
    before = constants.ENABLE_RAY_CLUSTER
    constants.ENABLE_RAY_CLUSTER = False
    try:
        with _environment_variables({"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}):
            yield
    finally:
        constants.ENABLE_RAY_CLUSTER = before


@functools.cache
def _private_home() -> Path:
    """Returns a private folder for Ray's token, logs and sockets. Its own /tmp/ray is open to every user."""
    # The path is short, since a socket's may not pass about 100 bytes, and macOS's own folder takes half of that.
    parent = os.environ.get("RAY_TMPDIR") or ("/tmp" if sys.platform == "darwin" else None)
    home = Path(tempfile.mkdtemp(prefix="ray", dir=parent))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    # Without this file, Ray asks cloud metadata addresses where it is, even with usage reports off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return home


def _start_local(ray: Any, closing: contextlib.ExitStack) -> None:
    def point_to_token(home: Path) -> None:
        """Ray keeps the cluster's token in the home folder, and whoever joins needs it."""
        if (token := home / ".ray" / "auth_token").is_file() and "RAY_AUTH_TOKEN_PATH" not in os.environ:
            closing.enter_context(_environment_variables({"RAY_AUTH_TOKEN_PATH": str(token)}))

    point_to_token(Path.home())
    variables = dict.fromkeys(THREAD_LIMITS, "1")
    variables |= dict.fromkeys(("HOME", "USERPROFILE", "RAY_TMPDIR"), str(_private_home()))
    variables["RELIVE_HOME"] = str(Path.home())
    variables["PYTHONPATH"] = python_path()  # some are under the real home
    with _environment_variables(variables):
        ray.init(LOCAL, include_dashboard=False, object_store_memory=2**28, logging_level=logging.ERROR)
    point_to_token(_private_home())


@contextlib.contextmanager
def _environment_variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name)
            os.environ.update({} if value is None else {name: value})


@contextlib.contextmanager
def _sigterm_handler_kept() -> Iterator[None]:
    """Restores our handler of SIGTERM, which Ray replaces with one that exits at once."""
    handler = signal.getsignal(signal.SIGTERM)
    yield
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


def _version() -> str:
    return str(sys.modules["relive"].__version__)


def cluster_cpus() -> int:
    """Returns the number of CPUs in the connected cluster."""
    return max(1, int(sys.modules["ray"].cluster_resources().get("CPU", 1)))


class _RayHost(WorkerHost):
    """The Ray actor's class."""

    def __init__(self) -> None:
        super().__init__()
        if home := os.environ.get("RELIVE_HOME"):  # the user's own, for their environment
            os.environ["HOME"] = home

    def version(self) -> str:
        """Returns relive's version on this node."""
        return _version()

    def close(self) -> None:
        """Closes the worker."""
        self.worker.close()


class RayActor:
    """The transport to a worker on a Ray cluster, which must be `connected`."""

    def __init__(self, cpus: float, gpus: float = 0) -> None:
        self._ray = sys.modules["ray"]
        self._wanted = {"CPU": cpus, "GPU": gpus}
        self._closing: Any = None  # Ray's reference to the call of `close`
        self._is_closed = False
        self._is_checked = False
        self._handle = self._new_handle()

    def _new_handle(self) -> Any:
        """Starts a Ray actor. It claims only resources that are free, since waiting for more could last for ever."""
        free = self._ray.available_resources()
        now = time.monotonic()
        _recent_claims[:] = [(when, claim) for when, claim in _recent_claims if now - when < _CLAIM_SECONDS]
        claims = {
            kind: count if free.get(kind, 0) - sum(claim[kind] for _, claim in _recent_claims) >= count else 0
            for kind, count in self._wanted.items()
        }
        _recent_claims.append((now, claims))
        options = {"max_restarts": 0, "max_task_retries": 0, "scheduling_strategy": "SPREAD"}  # we replace it ourselves
        return self._ray.remote(_RayHost).options(num_cpus=claims["CPU"], num_gpus=claims["GPU"], **options).remote()

    def _check_version(self) -> None:
        for attempts_left in (2, 1, 0):  # Ray may place it on a node that it does not yet know to be dead
            try:
                theirs = self._get(self._handle.version.remote())
                break
            except WorkerLost:
                if self._is_closed or not attempts_left:
                    raise
                self._handle = self._new_handle()
        if theirs != _version():
            raise WorkerLost(f"runs relive {theirs}, not {_version()}; install the same on every node")

    def call(self, message: bytes) -> bytes:
        """Returns the worker's reply, or raises `WorkerLost`."""
        if not self._is_checked:
            self._check_version()
            self._is_checked = True
        reply: bytes = self._get(self._handle.answer.remote(message))
        return reply

    def _get(self, reference: Any) -> Any:
        try:
            return self._ray.get(reference)
        except self._ray.exceptions.RayError as error:
            missing = re.search(r"No module named \S+", str(error))
            cause = f"{missing[0]}: install it on every node" if missing else type(error).__name__
            raise WorkerLost(f"was lost by Ray ({cause})") from None

    def ask_to_close(self) -> None:
        """Asks the worker to close, after any job in progress."""
        self._closing = self._closing or self._handle.close.remote()

    def close(self, grace_seconds: float) -> None:
        """Waits that long for the worker to close, and then kills it."""
        self._is_closed = True
        if self._closing is not None and grace_seconds:
            self._ray.wait([self._closing], timeout=grace_seconds)
        self._ray.kill(self._handle)
