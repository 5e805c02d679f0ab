"""Opens a run in its folder, new or resumed."""

import contextlib
import copy
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relive.builder.config import Config, ConfigFile, Given, configure, read_config
from relive.builder.layers import is_unnamed
from relive.builder.provenance import Provenance, arguments_of, from_here, is_own_env, read_provenance, write_provenance
from relive.builder.resume import resumed_config
from relive.builder.sources_file import write_sources
from relive.core import locked_files
from relive.core.errors import Placeholder, ReliveError, as_option
from relive.core.files import write_atomically
from relive.core.run_dir import RunFolder
from relive.core.types import State
from relive.envs.provenance.file_access import listening
from relive.envs.provenance.fingerprints import Fingerprinter
from relive.envs.provenance.working_dir import env_home
from relive.settings.resolve import Sources
from relive.settings.toml import read_toml

if TYPE_CHECKING:
    from relive.builder.build import RunComponents
    from relive.training.loop import Loop

# From the settings, what closes with the run, and the saved state of its actor unless it is new.
Build = Callable[[Config, contextlib.ExitStack, State | None], "RunComponents"]


@dataclass
class Request:
    """What a caller asks for, not yet checked."""

    base: Given  # from a config file
    given: Given
    folder: RunFolder | None  # until the next numbered one has been made
    model: RunFolder | None = None  # the run whose config.toml `base` is, if it is a run's

    @classmethod
    def of(cls, config: Any, out: Any, resume: bool, given: Given) -> "Request":
        """Returns the request for the arguments of `relive.train`."""
        base = {} if config is None else read_config(config)
        stated_out = base.pop("out", None)
        out = stated_out if out is None else out
        if not isinstance(out, str | os.PathLike | None):
            raise ReliveError(f"out must be a folder's path, not {out!r}.")
        if resume and out is None:
            raise ReliveError(
                f"resume needs out, the folder to start or resume in. Add {as_option('out', Placeholder('DIR'))}."
            )
        is_a_runs = config is not None and os.path.basename(config) == "config.toml"
        model = RunFolder(os.path.dirname(config)) if is_a_runs else None
        return cls(base, given, None if out is None else RunFolder(out), model)


@dataclass
class Opened:
    """A run that holds its folder and is ready to train."""

    loop: "Loop"
    config: Config
    is_new: bool


@dataclass(frozen=True)
class Origin:
    """The saved run that a request resumes, or whose config.toml it uses."""

    is_resumed: bool
    provenance: Provenance | None
    stored: Given
    home: Path | None  # the folder that its environment works in, if that is the one to be made


def find_origin(request: Request, resume: bool) -> Origin:
    """Returns what the request takes from a saved run, if anything."""
    is_resumed = bool(resume and request.folder and request.folder.is_run)
    folder = request.folder if is_resumed else request.model
    earlier = read_provenance(folder)
    stored = read_config(folder.config) if folder and is_resumed else request.base
    home = earlier.home if earlier and _is_at_home(request.given, stored, is_resumed) else None
    return Origin(is_resumed, earlier, stored, home)


def requested_config(request: Request, origin: Origin, is_live: bool = False) -> tuple[Config, State | None]:
    """Returns the config before any default rule, and the saved state of the actor if the run is resumed."""
    folder = request.folder
    if not (folder and origin.is_resumed):
        config = configure(request.base, from_here(request.given, origin.home))
        if folder:
            folder.check_unused()
        return config, None
    # Any other argument must be as it is stored, and so means the run's own file.
    anew = {name: one for name, one in request.given.items() if is_unnamed(origin.stored.get(name))}
    config, saved = resumed_config(folder, request.base, request.given | from_here(anew, origin.home))
    if saved is not None and is_live != ("ledger" in saved):
        raise _other_owner(folder, is_live)
    return config, saved


def open_run(
    request: Request, resume: bool, closing: contextlib.ExitStack, build: Build, is_live: bool = False
) -> Opened:
    """Returns the run, ready to train. Bad input is refused before a folder is made, and `closing` unlocks it."""
    folder = request.folder
    is_resumed = bool(resume and folder and folder.is_run)
    if folder and is_resumed:
        closing.callback(folder.lock().release)
    origin = find_origin(request, is_resumed)
    earlier = origin.provenance
    taken = Fingerprinter(origin.home or Path.cwd(), earlier.fingerprint.outputs if earlier else [])
    if not is_live:
        closing.enter_context(listening(taken))
    with env_home(origin.home):
        config, saved = requested_config(request, origin, is_live)
        parts = build(config, closing, saved)
    taken.take(arguments_of(config.run))

    request.folder = folder = folder or RunFolder.numbered()
    if not is_resumed:
        closing.callback(folder.lock().release)
        folder.check_unused()  # another process may have been quicker
    loop = parts.loop(folder)
    closing.enter_context(locked_files.deferring_writes(folder.path, loop.notify))
    if saved is not None:
        loop.load_state_dict()
        if earlier and (changes := taken.changes(earlier.fingerprint)):
            loop.change_task(changes)
            loop.save()  # before the fingerprint is replaced, so that a kill cannot hide the change
        if earlier:
            taken.carry_over(earlier.fingerprint)
    _save_config(folder, parts.config, read_config(folder.config) if is_resumed else None)
    if not is_live:
        _keep_provenance(folder, taken, read_toml(folder.config), closing)
    if parts.trained_on:
        parts.trained_on.save(folder.trained_on)
    if saved is None:
        loop.start()
    return Opened(loop, parts.config, saved is None)


def _save_config(folder: RunFolder, config: Config, earlier: ConfigFile | None) -> None:
    write_atomically(folder.config, config.toml(earlier).encode())
    if earlier is None:
        write_sources(folder.config, config.stored(), config.sources)
    elif earlier.sources:  # an older run's can only be guessed, and a guess is no record
        write_sources(folder.config, config.stored(), Sources(config.sources.by_name, earlier.sources.dropped))


def _is_at_home(given: Given, stored: Given, is_resumed: bool) -> bool:
    """Whether the environment, or its arguments, are the stored ones."""
    keeps_arguments = is_resumed and stored.get("env_kwargs") and not is_unnamed(stored["env_kwargs"])
    return bool(keeps_arguments) or is_own_env(given.get("env"), stored.get("env"))


def _keep_provenance(folder: RunFolder, taken: Fingerprinter, stored: Given, closing: contextlib.ExitStack) -> None:
    def finish() -> None:
        taken.on_change = lambda: None
        before = copy.deepcopy(taken.fingerprint)
        taken.finish()
        if taken.fingerprint != before or before.outputs:
            with contextlib.suppress(ReliveError):  # a full disk has been reported already
                write_provenance(folder, taken, stored)

    taken.on_change = lambda: write_provenance(folder, taken, stored)
    taken.on_change()
    closing.callback(finish)


def _other_owner(folder: RunFolder, is_live: bool) -> ReliveError:
    if is_live:
        return ReliveError(
            f"{folder.given_path} was not made by relive.Online. To start from its policy, give it as warm_start, "
            "with another out."
        )
    return ReliveError(
        f"{folder.given_path} has no environment: your program drives it. Resume it there, "
        f"by relive.Online(..., out={str(folder.given_path)!r}, resume=True)."
    )
