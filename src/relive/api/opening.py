"""Opens a run in its folder, new or resumed."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from relive.api.config import Config, Given, configure, read_config
from relive.api.resuming import resumed_config
from relive.errors import ReliveError
from relive.experience import State
from relive.run import held
from relive.run.files import write_atomically
from relive.run.folder import RunFolder

if TYPE_CHECKING:
    from relive.api.assembly import Parts
    from relive.run.loop import Loop

# From the settings, what closes with the run, and the saved state of its actor unless it is new.
Build = Callable[[Config, contextlib.ExitStack, State | None], "Parts"]


@dataclass
class Request:
    base: Given  # from a config file
    given: Given
    folder: RunFolder | None  # until the next numbered one has been made

    @classmethod
    def of(cls, config: Any, out: Any, resume: bool, given: Given) -> "Request":
        base = {} if config is None else read_config(config)
        stated_out = base.pop("out", None)
        out = stated_out if out is None else out
        if not isinstance(out, str | os.PathLike | None):
            raise ReliveError(f"out must be a folder's path, not {out!r}.")
        if resume and out is None:
            raise ReliveError("resume needs out, the folder to start in or go on with. Add --out DIR.")
        return cls(base, given, None if out is None else RunFolder(out))


@dataclass
class Opened:
    loop: "Loop"
    config: Config
    is_new: bool


def open_run(
    request: Request, resume: bool, closing: contextlib.ExitStack, build: Build, is_live: bool = False
) -> Opened:
    """Everything that can be refused is refused before a folder is made. `closing` frees the folder."""
    folder, saved = request.folder, None
    is_resumed = bool(resume and folder and folder.is_run)
    if folder and is_resumed:
        closing.callback(folder.lock().release)
        config, saved = resumed_config(folder, request.base, request.given)
        if saved is not None and is_live != ("ledger" in saved):
            raise _other_owner(folder, is_live)
    else:
        config = configure(request.base, request.given)
        if folder:
            folder.check_unused()
    parts = build(config, closing, saved)

    request.folder = folder = folder or RunFolder.numbered()
    if not is_resumed:
        closing.callback(folder.lock().release)
        folder.check_unused()  # another process may have been quicker
    loop = parts.loop(folder)
    closing.enter_context(held.deferring(folder.path, loop.tell))
    if saved is not None:
        loop.restore()
    write_atomically(folder.config, parts.config.toml(read_config(folder.config) if is_resumed else None).encode())
    if saved is None:
        loop.start()
    return Opened(loop, parts.config, saved is None)


def _other_owner(folder: RunFolder, is_live: bool) -> ReliveError:
    if is_live:
        return ReliveError(
            f"{folder.shown} was not made by relive.Online. To start from its policy, give it as warm_start, "
            "with another out."
        )
    return ReliveError(
        f"{folder.shown} has no environment: your program drives it. Go on with it there, "
        f"by relive.Online(..., out={str(folder.shown)!r}, resume=True)."
    )
