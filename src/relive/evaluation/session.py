"""Opens a saved policy and an environment for it: what evaluating, playing and recording share."""

import contextlib
import dataclasses
import os
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relive.builder.config import Given, read_config
from relive.builder.environments import playing_settings, playing_source
from relive.builder.load_policy import find_policy, rebuild_policy
from relive.builder.provenance import arguments_of, from_here, is_own_env, read_provenance
from relive.core import import_paths
from relive.core.errors import ReliveError, for_interface
from relive.core.run_dir import RunFolder
from relive.core.seeds import derive_seed
from relive.envs.episode_stats import InfoKeys
from relive.envs.names import NAME_SETTINGS, Naming
from relive.envs.provenance.file_access import listening
from relive.envs.provenance.fingerprints import Fingerprint, Fingerprinter
from relive.envs.provenance.working_dir import anchored, env_home, is_other_folder
from relive.envs.rendering.frames import with_rendering
from relive.envs.spaces import check_playable
from relive.envs.vector import EnvBatch, open_env_batch, time_limit
from relive.policy.policy import Policy, policy_from_graph
from relive.policy.rollout import DEFAULT_CAP_STEPS
from relive.reporting.csv_logs import read_columns
from relive.reporting.formatting import without_folders
from relive.training.limits.bounds import Limit
from relive.training.settings import FIGURE_SETTINGS, RunSettings

_NETWORK_SETTINGS = ("agent", "encoder", "network", "model_network")


@dataclass(frozen=True)
class EvalSession:
    """A policy, and an open environment that it fits."""

    policy: Policy
    env_batch: EnvBatch
    keys: InfoKeys
    limits: tuple[Limit, ...]
    cap: int  # the most steps that an episode may take
    is_limited: bool  # whether the user or the environment states that cap
    folder: RunFolder | None
    notices: list[str]
    env_words: str  # its name and arguments

    def longest_training_episode(self) -> int:
        """Returns the length of the run's longest logged episode, or 0 if none is known."""
        with contextlib.suppress(ReliveError):  # a damaged log need not stand in the way
            return int(max(read_columns(self.folder.episodes).points("length")[1], default=0)) if self.folder else 0
        return 0


def episodes_seed(seed: int) -> int:
    """Returns the seed of the episodes that `eval` scores and `play` shows, and that training never sees."""
    return derive_seed(seed, "evaluation")


@contextlib.contextmanager
def open_session(
    run: str | os.PathLike[str] | Policy,
    env: Any,
    which: str | int,
    max_steps: int | None,
    given: Given,
    *,
    rendered: bool = False,
    reports_info: bool = True,
) -> Iterator[EvalSession]:
    """Yields the policy with its environment, and closes the environment afterwards.

    Without `env`, it rebuilds the run's own, and so imports the code that its config.toml names.
    """
    code = {name: value for name, value in given.items() if name in _NETWORK_SETTINGS}
    given = {name: value for name, value in given.items() if name not in code}
    if not isinstance(run, str | os.PathLike | Policy):
        raise ReliveError(
            f"run must be a Result, a run's folder, a policy file or a Policy, not a {type(run).__name__}."
        )
    if isinstance(run, Policy) and which != "best":
        raise ReliveError("which cannot apply to a policy that is already loaded. Give the run's folder.")
    file, folder = (None, None) if isinstance(run, Policy) else find_policy(run, which)
    if folder is None and env is None and "env" not in given:
        raise ReliveError("A policy alone does not say where to play. Give an environment too, as env.")
    if code and (file is None or file.graph):
        raise ReliveError(f"{min(code)} cannot apply: this policy has all it needs to act. Leave it out.")
    extra_settings = (*FIGURE_SETTINGS, *NAME_SETTINGS) if reports_info and not rendered else ()
    provenance = read_provenance(folder)
    stored = read_config(folder.config) if folder else {}
    is_own = is_own_env(given.get("env", env), stored.get("env"))
    settings = playing_settings(folder, env, given, extra_settings)
    if settings.env is None:
        remedy = for_interface(
            python="Give one as env, or a log as data.", command_line="Name one after the run, or a log with --data."
        )
        raise ReliveError(f"This run had no environment, so it does not say where to play. {remedy}")
    home = provenance.home if provenance and (is_own or (settings.env_kwargs and "env_kwargs" not in given)) else None
    if is_other_folder(home):
        settings = playing_settings(folder, env, from_here(given, home), extra_settings)
    elif (
        provenance and is_other_folder(provenance.home) and "wrappers" not in given
    ):  # the run's, around another environment
        settings = settings.replace(wrappers=anchored(settings.wrappers, provenance.home))

    with contextlib.ExitStack() as closing:
        fingerprinter = Fingerprinter(home or Path.cwd(), provenance.fingerprint.outputs if provenance else [])
        with env_home(home), listening(fingerprinter):
            source = playing_source(settings)
            env_batch = closing.enter_context(contextlib.closing(open_env_batch(source)))
            if isinstance(run, Policy):
                policy = run
                policy._check_fits(env_batch.spaces)
            else:
                assert file is not None
                check_playable(env_batch.spaces, file.obs_spec.given, file.actions)
                policy = (
                    policy_from_graph(file)
                    if file.graph
                    else rebuild_policy(file, folder, env_batch.spaces, code, trust_config=True)
                )
        notices = _changes(fingerprinter, provenance.fingerprint, settings, given) if provenance and is_own else []
        if rendered:
            env_batch = with_rendering(source, env_batch, closing)
        limit = max_steps or time_limit(env_batch)
        stated = {name: getattr(settings, name) for name in NAME_SETTINGS if getattr(settings, name)}
        naming = Naming.of(policy._obs_spec.given, policy._actions.fields)
        env_batch.spaces = env_batch.spaces.named(dataclasses.replace(naming, **stated))
        yield EvalSession(
            policy=policy,
            env_batch=env_batch,
            keys=dataclasses.replace(settings.info_keys(), success=True),
            limits=settings.bounds(),
            cap=limit or DEFAULT_CAP_STEPS,
            is_limited=bool(limit),
            folder=folder,
            notices=notices,
            env_words=_env_words(settings),
        )


def _env_words(settings: RunSettings) -> str:
    name = import_paths.name_of(settings.env)
    name = getattr(settings.env, "__name__", type(settings.env).__name__) if name == import_paths.UNNAMED else name
    arguments = ", ".join(f"{key}={reprlib.repr(value)}" for key, value in settings.env_kwargs.items())
    return without_folders(name) + (f" with {arguments}" if arguments else "")


def _changes(fingerprinter: Fingerprinter, saved: Fingerprint, settings: RunSettings, given: Given) -> list[str]:
    """Returns a warning if the environment differs from training's, other than by what the caller set."""
    stated = {"validation_env_kwargs"} | (given.keys() & {"env_kwargs", "wrappers"})
    fingerprinter.take(arguments_of(settings))
    if len(stated) > 1 or given.keys() & {"task", "atari"}:
        fingerprinter.fingerprint.attributes.clear()
    if changes := fingerprinter.changes(saved, ignored=lambda name: name.startswith(tuple(stated))):
        return [f"The environment is not as it was in training. These have changed: {'; '.join(changes)}."]
    return []
