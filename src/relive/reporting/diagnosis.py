"""Finds what looks wrong in a run's logs. Margins are wide, since a false alarm teaches people to ignore them all."""

import math
from dataclasses import dataclass

import numpy as np

from relive.core.errors import as_command, as_setting
from relive.reporting.csv_logs import Numbers
from relive.reporting.formatting import number
from relive.reporting.load_runs import RunLogs
from relive.reporting.verdicts import comparison_words, is_behind, limit_words

_VALUE_MARGIN = 0.5  # of the range of possible returns
_BLOW_UP = 10  # times that margin, for values that have since come back
_NETWORK_NOISE = 3  # what an untrained network may give, in the units that it learns in
_UNDISCOUNTED_EPISODES = 2  # values look past a time limit, so they may rightly span more than one episode

_MAX_ENTROPY = math.log(100)  # of a policy, since the logs do not say how many actions there are
_EDGE_SHARE = 0.05  # of a categorical head's range: a mean value this near to an end is held back by it

_SAME_RETURN_STEPS = 30_000
_SAME_RETURN_EPISODES = 100

# An episode this short ends at once. One up to the second length does if random play soon ends it too, unlike a goal.
_INSTANT_STEPS = 3
_BRIEF_STEPS = 20
_EASY_END_RATIO = 5
_SHORTENED_SHARE = 0.7
_COMPARED_EPISODES = 20

_WINDOW_SHARE = 0.1
_WINDOW_ROWS = 5
_LOST_SHARE = 0.6
_STANDARD_ERRORS = 5

_ENV_SHARE = 0.8
_SLOW_STEP_SECONDS = 0.0005
_SLOW_TOTAL_SECONDS = 1.0


@dataclass(frozen=True)
class Finding:
    """A warning about a run: what is wrong, the evidence for it, and what to try."""

    kind: str  # for programs
    title: str
    evidence: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.title}. {self.evidence} {self.remedy}"


def diagnose(record: RunLogs) -> list[Finding]:
    """Returns what looks wrong in the run, if anything."""
    checks = (
        _broken_limit,
        _behind_baseline,
        _diverged_values,
        _narrow_range,
        _no_reward,
        _same_return,
        _early_termination,
        _collapse,
        _slow_environment,
    )
    return [finding for check in checks if (finding := check(record))]


def _broken_limit(record: RunLogs) -> Finding | None:
    if record.limits and not record.score:
        evidence = "The run stopped before its policy was fitted to the limits and scored."
        remedy = f"To finish it: {as_command('resume', record.folder.given_path)}"
        return Finding("unchecked_limit", "The saved policy may break the limits", evidence, remedy)
    if not (broken := record.broken_limits):
        return None
    return Finding(
        "broken_limit",
        "No policy was found that keeps the limits",
        " ".join(map(limit_words, broken)),
        "The saved policy is the one that came nearest. Train for longer, or check that the limit can be kept at all.",
    )


def _behind_baseline(record: RunLogs) -> Finding | None:
    """Finds a policy whose mean is below a baseline's, or that is not clearly better than random play."""
    if record.score:
        behind = [one for one in record.score.baselines if is_behind(one)]
        evidence = " ".join(map(comparison_words, behind))
    else:
        ours, theirs = (record.validations.last(f"validation_{name}") for name in ("best", "baseline"))
        words = f"In validation the saved policy scored {number(ours)}, and the baseline {number(theirs)}."
        evidence = words if ours < theirs else ""
    if not evidence:
        return None
    remedy = f"Train for longer, or see where it goes wrong: {as_command('explain', record.folder.given_path)}"
    return Finding("behind_baseline", "The policy does not beat its baseline", evidence, remedy)


def _learned_rewards(record: RunLogs) -> Numbers:
    """Returns the lowest and the highest reward, after any clipping."""
    clip = record.number("reward_clip") or math.inf
    return np.clip([record.progress.last("reward_min"), record.progress.last("reward_max")], -clip, clip)


def _largest_gamma(record: RunLogs) -> float | None:
    gamma = record.number("gamma")
    return None if gamma is None else max([gamma, *record.settings.get("gamma_trials", ())])


def _horizon(record: RunLogs, gamma: float) -> float:
    lengths = np.append(record.episodes.points("length")[1], record.validations.points("validation_length")[1])
    return 1 / (1 - gamma) if gamma < 1 else float(lengths.max()) if len(lengths) else record.steps


def _more_exploration(record: RunLogs) -> str:
    if record.settings.get("exploration") == "boltzmann":
        return "longer exploration (temperature_decay_steps)"
    if "critics" in record.settings:
        return "more exploration (a longer warmup_steps, or a higher epsilon_start)"
    if record.settings.get("noisy") and record.number("epsilon") == 0:
        return "more exploration (a larger noise_sigma, or an epsilon above 0)"
    is_epsilon_greedy = record.settings.get("exploration", "epsilon") == "epsilon"
    return "longer exploration (epsilon_decay_steps)" if is_epsilon_greedy else "more exploration"


def _diverged_values(record: RunLogs) -> Finding | None:
    """Finds value estimates beyond any return that the rewards allow."""
    gamma = _largest_gamma(record)
    clip = record.number("reward_clip") or math.inf
    rewards = _learned_rewards(record)
    (steps, values) = record.progress.points("value")
    if gamma is None or not len(values) or not np.isfinite(rewards).all() or not rewards.any():
        return None
    if record.settings.get("hindsight") or record.number("novelty_bonus") or record.limits:
        return None  # it learns other rewards than were logged
    horizon = _horizon(record, gamma)
    # An episode may end at any step, so a return near 0 is possible whatever the rewards' sign.
    low = min(rewards[0], 0) * horizon
    high = max(rewards[1], 0) * horizon
    unit = np.abs(rewards).max() if record.settings.get("normalize_rewards") else 1
    margin = (high - low) * (_VALUE_MARGIN if gamma < 1 else _UNDISCOUNTED_EPISODES) + _NETWORK_NOISE * unit
    # Munchausen's soft values rightly count the policy's entropy as a reward.
    margin += (record.number("munchausen_temperature") or 0) * unit * _MAX_ENTROPY * horizon
    if record.settings.get("entropy_in_targets"):  # and so do SAC's
        temperatures, entropies = (np.abs(record.progress.points(name)[1]) for name in ("temperature", "entropy"))
        margin += temperatures.max(initial=0) * entropies.max(initial=0) * horizon
    excess = np.maximum(values - high, low - values)
    # It began with the values of other rewards, or in the middle of a range that the user chose.
    if any(record.settings.get(name, "none") != "none" for name in ("warm_start", "value_min", "value_max")):
        margin += max(excess[0], 0)
    is_beyond_now = min(excess[-1], np.median(excess[-3:])) > margin
    # After a blow-up, values often come back only because the network's units have died.
    if not is_beyond_now and excess.max() <= _BLOW_UP * max(margin, excess[0]):
        return None
    shown = -1 if is_beyond_now else int(excess.argmax())
    reward_range = (
        f"{'clipped ' if clip < math.inf else ''}rewards of {' to '.join(dict.fromkeys(map(number, rewards)))}"
    )
    why = f"gamma = {gamma}" if gamma < 1 else f"episodes of up to {horizon:,.0f} steps"
    remedies = ["a lower learning_rate", "a slower target network (a lower tau, or rarer syncs)"]
    remedies += [as_setting(name, True) for name in ("double", "layer_norm") if record.settings.get(name) is False]
    remedies += ["gamma below 1, as values go on adding up past a time limit"] if gamma == 1 else []
    return Finding(
        "impossible_values",
        "Values are beyond any possible return",
        f"At step {steps[shown]:,.0f} the network expected {number(values[shown])}, but with {reward_range} and {why}, "
        f"every return is between {number(low)} and {number(high)}.",
        f"Learning has diverged. Try {', '.join(remedies[:-1])} or {remedies[-1]}.",
    )


def _narrow_range(record: RunLogs) -> Finding | None:
    """Finds values at a stated end of C51's support. An automatic end moves out of the way, so it is not checked."""
    gamma = _largest_gamma(record)
    values = record.progress.points("value")[1]
    ends = record.progress.last("value_min"), record.progress.last("value_max")
    if gamma is None or not len(values):
        return None
    value = float(np.median(values[-3:]))
    near = _EDGE_SHARE * (ends[1] - ends[0])
    extremes = _learned_rewards(record) * _horizon(record, gamma)
    for name, sign, end, extreme in zip(("value_min", "value_max"), (-1, 1), ends, extremes, strict=True):
        # Values near 0 are what rare rewards give, whatever the range.
        is_at_edge = sign * (end - value) < min(near, abs(end) / 4)
        if record.number(name) is not None and is_at_edge and sign * (extreme - end) > near:
            return Finding(
                "narrow_range",
                "Values are held back by the categorical head's range",
                f"The mean value ended at {number(value)}, with {name} = {number(end)}, and these rewards allow "
                f"returns as far as {number(extreme)}. Actions whose returns lie beyond the range all look alike.",
                f"Widen the range, or use {as_setting(name, 'auto')} so that it follows the rewards.",
            )
    return None


def _no_reward(record: RunLogs) -> Finding | None:
    is_zero = record.progress.last("reward_min") == record.progress.last("reward_max") == 0
    # episodes.csv may go further than progress.csv.
    if not is_zero or record.settings.get("hindsight") or record.episodes.points("return")[1].any():
        return None
    return Finding(
        "no_reward",
        "No reward was ever seen",
        f"Every reward in {record.steps:,} training steps was 0, so there was nothing to learn from.",
        "Check that the environment's step returns its reward. If rewards are only rare, try more steps, "
        f"{_more_exploration(record)}, starts nearer the goal, or a small reward for progress.",
    )


def _same_return(record: RunLogs) -> Finding | None:
    """Finds a constant reward with a constant return, as when a goal is never reached."""
    reward = record.progress.last("reward_max")
    returns = record.outcomes("return")[1]
    is_long = record.steps >= _SAME_RETURN_STEPS and record.episodes.last("episode") >= _SAME_RETURN_EPISODES
    if not (is_long and len(returns) and reward == record.progress.last("reward_min") != 0):
        return None
    returns = np.append(returns, record.validations.points("validation_return")[1])
    if not np.allclose(returns, returns[0], rtol=1e-9, atol=0):
        return None
    return Finding(
        "same_return",
        "Every episode had the same return",
        f"Each of {record.steps:,} steps paid {number(reward)} and each episode came to {number(returns[0])}, "
        "so no action ever looked better than another.",
        f"If there is a goal, it was never reached. Try more steps, {_more_exploration(record)}, "
        "a longer time limit, or a small reward for progress.",
    )


def _early_termination(record: RunLogs) -> Finding | None:
    """Finds a policy that ends its episodes at once, to avoid negative rewards."""
    lengths = record.episodes.points("length")[1]
    returns = record.episodes.points("return")[1]
    if len(lengths) < 2 * _COMPARED_EPISODES or not record.progress.last("reward_min") < 0:
        return None
    early = slice(_COMPARED_EPISODES)
    late = slice(-_COMPARED_EPISODES, None)
    length = record.validated("length")
    total = record.validated("return")
    if not math.isfinite(length):
        length = float(np.median(lengths[late]))
        total = float(np.median(returns[late]))
    # Exploration may end the first episodes at once too, so the longest shows how long one can last.
    first_length = float(lengths[early].mean())
    longest = float(lengths.max())
    is_instant = length <= _INSTANT_STEPS and length <= _SHORTENED_SHARE * longest
    is_easy_way_out = length <= min(_BRIEF_STEPS, _SHORTENED_SHARE * first_length)
    is_easy_way_out &= first_length <= _EASY_END_RATIO * length
    goal = record.number("stop_at")
    has_succeeded = record.final("success") > 0.5 or (goal is not None and total >= goal)
    if not (is_instant or is_easy_way_out) or total > 0 or returns[early].mean() >= 0 or has_succeeded:
        return None
    return Finding(
        "quitting",
        "The policy has learned to end each episode at once",
        f"Its episodes last {round(length, 1):g} {'step' if length == 1 else 'steps'} and return {number(total)}, "
        f"where training's lasted up to {number(longest)}. Rewards are negative, so an early end saves costs.",
        "Unless that end is the goal, make going on worth more than stopping: add a constant to every reward so that "
        "a good step pays above 0, or charge at termination what the remaining steps would have cost. If the episode "
        "is only cut short there, return truncated in place of terminated.",
    )


def _collapse(record: RunLogs) -> Finding | None:
    stop_at = record.number("stop_at")
    # With limits, the peak is often a policy that breaks them.
    if record.limits or (stop_at is not None and record.validations.last("validation_return") >= stop_at):
        return None
    curves = {"training": record.outcomes("return")[:2], "validation": record.validations.points("validation_return")}
    for name, (steps, returns) in curves.items():
        if fall := _fall_from_peak(steps, returns):
            step, peak, end = fall
            saved_step = record.policy_step
            slower = "a lower tau" if "tau" in record.settings else "rarer syncs of the target network"
            slower = as_setting("batch_norm", False) if record.settings.get("batch_norm") else slower
            saved = "Nothing was validated, so the saved policy is the last one."
            if math.isfinite(saved_step):
                saved = f"The saved policy is the best validated one, from step {saved_step:,.0f}."
            return Finding(
                "collapse",
                "The return collapsed after a peak",
                f"The mean {name} return rose to {number(peak)} by step {step:,.0f}, and ended at {number(end)}. "
                + saved,
                f"Try a lower learning_rate, a larger replay_capacity or {slower}, or end at the peak with stop_at.",
            )
    return None


def _fall_from_peak(steps: Numbers, returns: Numbers) -> tuple[float, float, float] | None:
    """Returns the peak's step, its height and the final level, if most of a clear gain was clearly lost."""
    if len(returns) < 3 * _WINDOW_ROWS:
        return None
    ends = np.arange(_WINDOW_ROWS, len(returns) + 1)
    starts = np.minimum(np.searchsorted(steps, steps[ends - 1] - _WINDOW_SHARE * steps[-1]), ends - _WINDOW_ROWS)
    counts = ends - starts
    centre = returns.mean()

    def window_means(values: Numbers) -> Numbers:
        sums = np.append(0, np.cumsum(values))
        return np.asarray((sums[ends] - sums[starts]) / counts)

    means = window_means(returns)
    # A window may be calm by luck, so it counts as no calmer than neighbouring returns are over the whole run.
    variances = window_means((returns - centre) ** 2) - (means - centre) ** 2
    errors = np.sqrt(np.maximum(variances, np.mean(np.diff(returns) ** 2) / 2) / counts)
    peak = int(np.argmax(means - errors))
    floor = int(np.argmin((means + errors)[: peak + 1]))

    def is_clearly_below_peak(window: int) -> bool:
        error = math.hypot(errors[peak], errors[window])
        return bool(means[peak] - means[window] > max(_STANDARD_ERRORS * error, 1e-6 * abs(means[peak])))

    is_mostly_lost = means[peak] - means[-1] > _LOST_SHARE * (means[peak] - means[floor])
    if is_mostly_lost and is_clearly_below_peak(floor) and is_clearly_below_peak(-1):
        return float(steps[ends[peak] - 1]), float(means[peak]), float(means[-1])
    return None


def _slow_environment(record: RunLogs) -> Finding | None:
    progress = record.progress
    validations = record.validations
    first = int(len(progress) > 2)  # the first row also times loading and compiling
    row_steps, row_seconds = (np.diff(progress[name], prepend=0)[first:] for name in ("step", "seconds"))
    steps = row_steps.sum()
    seconds = row_seconds.sum()
    if not (progress.last("updates") > 0 and steps > 0 and seconds > 0):
        return None
    env_seconds = np.nansum(progress["env_time_share"][first:] * row_seconds)
    # Only training's steps are timed, though validation's take as long.
    played = validations["validation_length"] * validations["validation_episodes"]
    validation_steps = np.nansum(played[validations["step"] > progress.last("step") - steps])
    share = min(0.99, env_seconds * (1 + validation_steps / steps) / seconds)
    if share < _ENV_SHARE or env_seconds < max(_SLOW_TOTAL_SECONDS, _SLOW_STEP_SECONDS * steps):
        return None
    return Finding(
        "slow_environment",
        "The environment takes nearly all the time",
        f"It took about {share:.0%} of the run's time, at {1000 * env_seconds / steps:,.1f} ms a step.",
        "Profile its step and reset, and turn off any rendering, or step more copies at once in other processes, "
        f"as with actors={max(4, 2 * int(record.number('actors') or 0))}. "
        "A higher updates_per_step learns more from each step, at little cost here.",
    )
