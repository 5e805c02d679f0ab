"""Diagnoses an environment from a random rollout: problems, which hurt learning, and notes, which may be by design."""

from collections.abc import Iterator

import numpy as np

from relive.core.errors import as_setting
from relive.core.types import Array
from relive.envs.atari import is_atari
from relive.envs.checker.normalizers import running_normalizers
from relive.envs.checker.rollout import WIDE_OBSERVATION, CheckRollout, Problem
from relive.envs.episode_stats import SPELLING
from relive.envs.vector import time_limit

SLOW_SECONDS = 0.002  # for a step; several times what learning from it costs
_FEWEST_STEPS = 1000  # to say that something never happens
_FEWEST_WIDE_TRACES = 5


def problems(rollout: CheckRollout, max_items: int) -> list[Problem]:
    """Returns every problem that the rollout shows."""
    normalizers = [Problem("stateful_wrapper", *texts) for texts in running_normalizers(rollout.env_batch.envs[0])]
    found = [*rollout.faults.values(), *normalizers, *_set_problems(rollout, max_items)]
    if rollout.is_complete:
        if not normalizers:  # whose statistics would make any repeat differ
            found += _determinism_problems(rollout)
        found += [*_episode_end_problems(rollout), *_signal_problems(rollout), *_speed_problems(rollout)]
    return found


def _set_problems(rollout: CheckRollout, max_items: int) -> Iterator[Problem]:
    for name, most in rollout.most_items.items():
        if most > max_items:
            yield Problem(
                "too_many_items",
                f"{name} held {most:,} items, but max_items is {max_items:,}.",
                "Set max_items to the most that it can ever hold. Training stops on more.",
            )


def _first_difference(one: list[bytes], other: list[bytes]) -> int | None:
    return next((i for i, (ours, theirs) in enumerate(zip(one, other, strict=False)) if ours != theirs), None)


def _determinism_problems(rollout: CheckRollout) -> Iterator[Problem]:
    """Yields a problem if the environment ignores its seed or its actions."""
    first, again, other_actions, _ = rollout.repeats
    if (difference := _first_difference(first, again)) is not None:
        what = "and the same actions gave different episodes" if difference else "gave different first observations"
        yield Problem(
            "ignores_seed",
            f"The same seed {what}, so runs could not be repeated, resumed exactly or compared on the same episodes.",
            "Call super().reset(seed=seed) in reset, and draw random numbers from self.np_random, not from a generator "
            "of your own. Also make reset clear all that the last episode left.",
        )
        return
    compared = min(len(first), len(other_actions))
    # Without a reward, the actions may only have missed it, which is reported by itself.
    if rollout.has_reward and compared >= 100 and _first_difference(first, other_actions) is None:
        yield Problem(
            "ignores_actions",
            "Other actions gave the very same observations and rewards, so there seems to be nothing to choose.",
            "Check that step uses its action. It comes as a NumPy integer, or an array of them.",
        )


def _episode_end_problems(rollout: CheckRollout) -> Iterator[Problem]:
    if not rollout.endings:
        if rollout.steps >= _FEWEST_STEPS and not time_limit(rollout.env_batch):
            yield Problem(
                "no_episode_end",
                f"No episode ended in {rollout.steps:,} steps, so training would have no returns to report, "
                "and would never get back to a start.",
                "Return truncated=True after a while, or add: "
                + as_setting("wrappers", [{"name": "TimeLimit", "max_episode_steps": 1000}]),
            )
        return
    if (what := _terminated_at_a_limit(rollout)) and _hides_time_limit(rollout):
        yield Problem(
            "time_limit_as_termination",
            f"{what} The observation does not show it coming, so values would be learned too low.",
            "At a time limit, or after a count of rounds, return terminated=False and truncated=True. "
            "If the task really ends there, put the time left in the observation.",
        )


def _terminated_at_a_limit(rollout: CheckRollout) -> str:
    """Returns a sentence if episodes seem to be terminated by a time limit, or else ""."""
    longest = max((ending.length for ending in rollout.endings), default=0)
    at_limit = [ending for ending in rollout.endings if ending.length == longest]
    just_before = sum(longest - 3 <= ending.length < longest for ending in rollout.endings)
    if longest < 5 or len(at_limit) < 3 + 2 * just_before or not all(ending.terminated for ending in at_limit):
        return ""
    return (
        f"{len(at_limit):,} of {len(rollout.endings):,} episodes were terminated at step {longest:,} exactly, which "
        "looks like a time limit."
    )


def _hides_time_limit(rollout: CheckRollout) -> bool:
    """Returns whether the observation surely does not show the end coming."""
    traces = rollout.longest_traces
    if not traces or _observes_time_limit(traces):
        return False
    if len(rollout.varies) <= WIDE_OBSERVATION:
        return True
    # In a picture it shows at another place in each episode, as a ball near the floor does.
    low, high = np.min([one[:-1].min(0) for one in traces], 0), np.max([one[:-1].max(0) for one in traces], 0)
    is_new = [((one[-1] < low) | (one[-1] > high)).any() for one in traces]
    return len(traces) >= _FEWEST_WIDE_TRACES and 2 * sum(is_new) <= len(traces)


def _observes_time_limit(traces: list[Array]) -> bool:
    """Returns whether the last observation that is acted on can be told from all before it."""
    episodes = np.array(traces)  # [episodes, length, elements]
    last = episodes[:, -1]
    earlier = episodes[:, :-1]
    if ((last.min(0) > earlier.max((0, 1))) | (last.max(0) < earlier.min((0, 1)))).any():
        return True
    counters = episodes[0][:, (episodes == episodes[0]).all((0, 1))]  # the elements that depend on the step alone
    return bool((counters[:-1] != counters[-1]).any(1).all())


def _signal_problems(rollout: CheckRollout) -> Iterator[Problem]:
    """Yields problems for rewards that are always 0, a constant observation, and info keys that never appear."""
    if rollout.steps < _FEWEST_STEPS:
        return
    if not rollout.has_reward:
        yield Problem(
            "no_reward",
            f"Every reward was 0 in {rollout.steps:,} random steps. An agent learns nothing until it meets one.",
            "Check that step returns the reward. If it is only rare, reward progress too, "
            "or start some episodes near the goal.",
        )
    is_unread = rollout.faults.keys() & {"not_finite", "outside_space"}
    is_bandit = rollout.endings and all(ending.length == 1 for ending in rollout.endings)
    if not (rollout.varies.any() or is_unread or is_bandit):
        yield Problem(
            "constant_observation",
            f"The observation never changed in {rollout.steps:,} steps, so a policy could only ever take one action.",
            "Build it from the present state in both reset and step.",
        )
    for key in dict.fromkeys(one.key for one in rollout.keys.figures if one.column not in rollout.info_seen):
        if "info" not in rollout.faults:
            yield Problem("info", f"info never held {key!r}.", SPELLING)


def step_seconds(rollout: CheckRollout) -> float:
    """Returns the mean time of one environment step in seconds, resets included."""
    return rollout.env_seconds / max(1, rollout.steps * rollout.env_batch.count)


def _speed_problems(rollout: CheckRollout) -> Iterator[Problem]:
    seconds = step_seconds(rollout)
    if seconds > SLOW_SECONDS and not is_atari(rollout.env_batch.envs[0]):  # no user can speed up the emulator
        yield Problem(
            "slow",
            f"The environment is slow: a step takes {1000 * seconds:,.1f} ms, resets included, "
            f"so 100,000 steps would spend {100_000 * seconds / 60:,.0f} minutes in it.",
            "Profile step and reset: load data once, and do not draw or sleep there. "
            f"If it must be slow, step several copies at once with {as_setting('actors', 4)}.",
        )


def notes(rollout: CheckRollout) -> Iterator[str]:
    """Yields remarks on behaviour that is unusual but may be intended."""
    if not rollout.is_complete:
        yield "The environment could not be played further. Fix this, and check again."
        return
    first, again, _, other_seeds = rollout.repeats
    endings = rollout.endings
    limit = time_limit(rollout.env_batch)
    is_wide = len(rollout.varies) > WIDE_OBSERVATION
    if is_wide and (what := _terminated_at_a_limit(rollout)) and not _hides_time_limit(rollout):
        yield f"{what} Unless the observation shows it coming, return terminated=False and truncated=True there."
    if rollout.steps < _FEWEST_STEPS:
        yield "There was time for too few steps to judge rewards, episode ends and whether the observation changes."
    elif rollout.varies.any() and not rollout.varies.all():
        yield f"{np.sum(~rollout.varies):,} of the observation's {len(rollout.varies):,} elements never changed."
    if _first_difference(first, again) is None and _first_difference(first, other_seeds) is None:
        yield "Other seeds gave the same episodes. If the task is stochastic, reset is not using its seed."
    if rollout.mask_caveat:
        yield rollout.mask_caveat
    if limit and not endings:
        yield f"No episode ended, as the time limit of {limit:,} steps was not reached."
    if endings and not limit and all(ending.terminated for ending in endings):
        if len({ending.length for ending in endings}) > 1:
            yield "No time limit was seen. If a policy could go on for ever, add one, as with the TimeLimit wrapper."
    elif not any(ending.terminated for ending in endings) and len({ending.length for ending in endings}) > 2:
        yield "Episodes of many lengths were truncated, and none terminated. Check that the two are not swapped."
    if rollout.has_reward and len(endings) > 1 and len({ending.total_reward for ending in endings}) == 1:
        yield f"Every episode's return was {endings[0].total_reward:g}. Learning may take long to find a better one."
