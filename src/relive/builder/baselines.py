"""Baselines to compare a policy with: random actions, a constant one, another policy, or a rule of the user's."""

import copy
import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from relive.builder.load_policy import load
from relive.core import import_paths
from relive.core.errors import ReliveError, as_option, for_interface
from relive.core.types import nest
from relive.core.verdicts import RANDOM
from relive.envs.episode_stats import InfoKeys
from relive.envs.multi_agent import PettingZooAdapter
from relive.envs.names import categories
from relive.envs.spaces import Spaces, SpaceWriter
from relive.envs.vector import EnvBatch
from relive.policy.policy import Policy
from relive.policy.rollout import Player, Rule, play, random_player
from relive.settings.convert import parse_literal


def named_baselines(given: Any, spaces: Spaces) -> dict[str, Any]:
    """Returns the baselines by name, given None, one baseline, a list or a dict. One that is an action is constant."""
    is_lone = isinstance(given, list | tuple) and len(given) == 1
    if is_lone and (isinstance(given[0], Mapping) or _as_action(given[0], spaces) is not None):
        return named_baselines(given[0], spaces)
    is_one = not isinstance(given, Mapping | list | tuple) or _as_action(given, spaces) is not None
    named: dict[str, Any] = {}
    if isinstance(given, Mapping) and not is_one:
        return {str(name): baseline for name, baseline in given.items()}
    for baseline in [given] if is_one else given:
        if isinstance(baseline, Mapping) and _as_action(baseline, spaces) is None:
            named |= named_baselines(baseline, spaces)
        elif not _is_nothing(baseline, spaces):
            name = _name(baseline, spaces)
            named[f"{name} ({len(named) + 1})" if name in named else name] = baseline
    return named


def _is_nothing(baseline: Any, spaces: Spaces) -> bool:
    """The word none may also be an action's label."""
    is_word = isinstance(baseline, str) and baseline.lower() == "none"
    return baseline is None or (is_word and _as_action(baseline, spaces) is None)


def _name(baseline: Any, spaces: Spaces) -> str:
    if isinstance(baseline, str | os.PathLike):
        is_constant = not os.path.exists(baseline) and _constant(baseline, spaces) is not None
        return f"always {baseline}" if is_constant else os.fspath(baseline)
    if _as_action(baseline, spaces) is not None:
        return f"always {_plain(baseline)}"
    return str(getattr(baseline, "__name__", type(baseline).__name__))


def training_baselines(given: Any, env_batch: EnvBatch, may_play: bool) -> dict[str, Any]:
    """Returns a run's baselines by short names. Each takes one step if it `may_play`, so that a fault shows at once."""
    baselines: dict[str, Any] = {}
    for name, baseline in by_short_names(named_baselines(given, env_batch.spaces)).items():
        if isinstance(baseline, str | os.PathLike) and not _is_random(baseline):
            is_run = os.path.exists(baseline) and not os.fspath(baseline).endswith(".py")
            baseline = load(baseline) if is_run else import_paths.anchored(os.fspath(baseline), Path.cwd())
        player = baseline_player(baseline, env_batch, is_masked=False)
        if may_play and not _is_random(baseline):
            next(play(env_batch, player, seed=0, cap=1, keys=InfoKeys()))
        baselines[name] = baseline
    return baselines


def by_short_names(baselines: dict[str, Any]) -> dict[str, Any]:
    """Returns them without the folders in their names, where that leaves no two alike."""
    short = {name if name.startswith("always ") else Path(name).name or name: one for name, one in baselines.items()}
    return short if len(short) == len(baselines) else baselines


def baseline_players(baselines: list[Any], is_masked: bool, env_batch: EnvBatch) -> list[Player]:
    """Returns a Player for each baseline."""
    return [baseline_player(baseline, env_batch, is_masked) for baseline in baselines]


def _is_random(baseline: Any) -> bool:
    return isinstance(baseline, str) and baseline.lower() == RANDOM


def baseline_player(baseline: Any, env_batch: EnvBatch, is_masked: bool) -> Player:
    """Returns the Player for a baseline, in any form that `evaluate` takes."""
    if _is_random(baseline):
        return random_player(env_batch.spaces.actions, is_masked)
    if isinstance(baseline, str | os.PathLike) and os.path.exists(baseline):
        if os.fspath(baseline).endswith(".py"):
            raise ReliveError(f"Add the name of the baseline's function or class, as in {baseline}:rule.")
        baseline = load(baseline)
    elif (action := _constant(baseline, env_batch.spaces)) is not None:
        return Player(lambda seed: lambda observation, legal: copy.deepcopy(action))
    elif isinstance(baseline, str) and import_paths.is_reference(baseline):
        baseline = import_paths.load(baseline, "baseline")
    if isinstance(policy := getattr(baseline, "__self__", baseline), Policy):
        policy._check_fits(env_batch.spaces)
        return policy._player()
    if isinstance(baseline, str | os.PathLike) and os.path.isabs(baseline):
        raise ReliveError(f"The baseline {baseline} is not there. Put it back, or give {as_option('baseline')} anew.")
    if not callable(_acting_part(baseline)):
        naming = for_interface(python="", command_line=" (each as file.py:Name)")
        example = _plain(env_batch.spaces.actions.first())
        raise ReliveError(
            'baseline must be "random", or a function from an observation to an action, a class with such an act '
            f"method{naming}, another run, or a constant action such as {example}, not {baseline!r}."
        )
    is_shared = env_batch.count > 1 or isinstance(env_batch.envs[0], PettingZooAdapter)
    begin = _episode_starter(baseline, is_shared)
    return Player(lambda seed: _checked(begin(seed), env_batch.spaces))


def _episode_starter(baseline: Any, is_shared: bool) -> Callable[[int], Callable[[Any], Any]]:
    """Returns a function from an episode's seed to a rule that has no memory of other episodes.

    `is_shared` means that several episodes or players act at once.
    """
    kind = baseline if inspect.isclass(baseline) else None
    if kind and not import_paths.takes(kind, 0):
        remedy = for_interface(
            python=f"baseline={kind.__name__}(...)",
            command_line=f"write `rule = {kind.__name__}(...)` in its file, and name that",
        )
        raise ReliveError(
            f"The baseline {kind.__name__} needs the arguments {inspect.signature(kind)}. "
            f"Give an instance instead: {remedy}."
        )
    first = kind() if kind else baseline
    if not callable(act := _acting_part(first)):
        raise ReliveError(
            f"The baseline {baseline!r} has no act method. Give it one, from an observation to an action."
        )
    if not import_paths.takes(act, 1):
        raise ReliveError(
            f"The baseline takes {inspect.signature(act)}, but is called with one argument. "
            "Write it as `def rule(observation)`."
        )
    resets = callable(getattr(_owner(first), "reset", None))
    if resets and is_shared and inspect.isfunction(first):
        raise ReliveError(
            "The baseline is a function with one memory, but here several players or episodes need their own. "
            "Write it as a class with act and reset."
        )

    def begin(seed: int) -> Callable[[Any], Any]:
        rule = first
        if kind and (is_shared or not resets):
            rule = kind()
        elif resets and is_shared:
            rule = copy.deepcopy(first)
        if resets:
            _reset(_owner(rule).reset, seed)
        return _acting_part(rule)  # type: ignore[no-any-return]

    return begin


def _acting_part(rule: Any) -> Any:
    return getattr(rule, "act", rule)


def _owner(rule: Any) -> Any:
    return rule.__self__ if inspect.ismethod(rule) else rule


def _reset(reset: Callable[..., Any], seed: int) -> None:
    if "seed" in inspect.signature(reset).parameters:
        reset(seed=seed)
    elif import_paths.takes(reset, 0):
        reset()
    else:
        raise ReliveError(f"The baseline's reset takes {inspect.signature(reset)}. Let it take nothing, or a seed.")


def _checked(rule: Callable[[Any], Any], spaces: Spaces) -> Rule:
    writer = SpaceWriter(spaces.actions.fields, "action")

    def checked_rule(observation: Any, legal: Any) -> Any:
        chosen = rule(observation)
        if (action := _as_action(chosen, spaces, writer)) is not None:
            return action
        raise ReliveError(
            f"The baseline chose {chosen!r}, which is not in the action space, {spaces.action_space}. "
            f"Return an action as the environment takes it, such as {_plain(spaces.actions.first())}."
        )

    return checked_rule


def _constant(baseline: Any, spaces: Spaces) -> Any:
    """Returns the action that a baseline is, or spells as text, or None."""
    return _as_action(baseline if not isinstance(baseline, str) else parse_literal(baseline), spaces)


def _as_action(value: Any, spaces: Spaces, writer: SpaceWriter | None = None) -> Any:
    """Returns a value as the environment takes it, or None if it is no action. A lone choice may be its label."""
    fields = spaces.actions.fields
    if isinstance(value, str) and spaces.actions.is_index and (labels := fields[0].labels) and value in labels[0]:
        value = categories(fields[0])[0][labels[0].index(value)]
    rows = {field.name: field.zeros(1) for field in fields}
    try:
        (writer or SpaceWriter(fields, "action")).write(value, rows, 0)
    except ReliveError:
        return None
    action = nest(fields, {name: row[0] for name, row in rows.items()})
    return action if spaces.action_space.contains(action) else None


def _plain(value: Any) -> Any:
    """Returns an action with Python's own numbers and lists."""
    if isinstance(value, Mapping):
        return {key: _plain(child) for key, child in value.items()}
    return list(map(_plain, value)) if isinstance(value, tuple | list) else np.asarray(value).tolist()
