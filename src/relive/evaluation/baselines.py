"""Baselines to compare a policy with: random actions, another policy, or a rule of the user's."""

import copy
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

from relive.builder.load_policy import load
from relive.core import import_paths
from relive.core.errors import ReliveError, for_interface
from relive.core.types import nest
from relive.envs.multi_agent import PettingZooAdapter
from relive.envs.spaces import Spaces, SpaceWriter
from relive.envs.vector import EnvBatch
from relive.policy.policy import Policy
from relive.policy.rollout import Player, Rule, random_player


def named_baselines(given: Any) -> dict[str, Any]:
    """Returns the baselines by name, given None, one baseline, a list or a dict."""
    if isinstance(given, Mapping):
        return {str(name): baseline for name, baseline in given.items()}
    if given is None:
        return {}
    baselines = given if isinstance(given, list | tuple) else [given]
    named: dict[str, Any] = {}
    for baseline in baselines:
        is_text = isinstance(baseline, str | os.PathLike)
        name = os.fspath(baseline) if is_text else getattr(baseline, "__name__", type(baseline).__name__)
        named[f"{name} ({len(named) + 1})" if name in named else name] = baseline
    return named


def baseline_player(baseline: Any, env_batch: EnvBatch, is_masked: bool) -> Player:
    """Returns the Player for a baseline, in any form that `evaluate` takes."""
    if isinstance(baseline, str) and baseline.lower() == "random":
        return random_player(env_batch.spaces.actions, is_masked)
    if isinstance(baseline, str | os.PathLike) and os.path.exists(baseline):
        if os.fspath(baseline).endswith(".py"):
            raise ReliveError(f"Add the name of the baseline's function or class, as in {baseline}:rule.")
        baseline = load(baseline)
    elif isinstance(baseline, str) and ":" in baseline:
        baseline = import_paths.load(baseline, "baseline")
    if isinstance(policy := getattr(baseline, "__self__", baseline), Policy):
        policy._check_fits(env_batch.spaces)
        return policy._player()
    begin = _episode_starter(
        baseline, is_shared=env_batch.count > 1 or isinstance(env_batch.envs[0], PettingZooAdapter)
    )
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
        naming = for_interface(python="", command_line=" (each as file.py:Name)")
        raise ReliveError(
            'baseline must be "random", or a function from an observation to an action, a class with such an act '
            f"method{naming}, or another run, not {baseline!r}."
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
    fields = spaces.actions.fields
    writer = SpaceWriter(fields, "action")

    def checked_rule(observation: Any, legal: Any) -> Any:
        chosen = rule(observation)
        rows = {field.name: field.zeros(1) for field in fields}
        try:
            writer.write(chosen, rows, 0)
            if spaces.action_space.contains(action := nest(fields, {name: row[0] for name, row in rows.items()})):
                return action
        except ReliveError:
            pass
        example = spaces.actions.first()
        raise ReliveError(
            f"The baseline chose {chosen!r}, which is not in the action space, {spaces.action_space}. "
            f"Return an action as the environment takes it, such as {example if fields[0].path else example.tolist()}."
        )

    return checked_rule
