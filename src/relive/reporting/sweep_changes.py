"""Detects that the environment has been edited since a sweep's runs finished, which makes their results stale."""

import contextlib
from collections.abc import Iterable

from relive.builder.config import configure, read_config
from relive.builder.environments import Environments
from relive.builder.provenance import Provenance, arguments_of, read_provenance
from relive.core.run_dir import RunFolder
from relive.envs.provenance.file_access import listening
from relive.envs.provenance.fingerprints import Fingerprinter
from relive.envs.provenance.working_dir import env_home


def task_changes(runs: Iterable[RunFolder]) -> list[str]:
    """Returns what has changed, for the first run where anything has. Each distinct environment is made once."""
    checked: list[Provenance] = []
    for run in runs:
        if (provenance := read_provenance(run)) and provenance not in checked:
            checked.append(provenance)
            if changes := _changes(run, provenance):
                return changes
    return []


def _changes(run: RunFolder, provenance: Provenance) -> list[str]:
    fingerprinter = Fingerprinter(provenance.home, provenance.fingerprint.outputs)
    try:
        with listening(fingerprinter), contextlib.ExitStack() as closing:
            with env_home(provenance.home):
                config = configure(read_config(run.config), {})
                Environments(config, closing)
            fingerprinter.take(arguments_of(config.run))
    except (Exception, SystemExit):  # as when only a cluster's nodes can make it
        return []
    return fingerprinter.changes(provenance.fingerprint)
