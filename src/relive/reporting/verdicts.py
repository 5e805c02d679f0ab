"""A policy's standing against its baselines and its limits, in words."""

from relive.core.verdicts import RANDOM, Comparison, Interval, LimitCheck
from relive.reporting.formatting import counted, number


def baseline_title(name: str) -> str:
    """Returns how a sentence calls a baseline."""
    return "random play" if name.lower() == RANDOM else f"the baseline {name}"


def interval_words(interval: Interval) -> str:
    """Returns a bracket to follow a mean, with a space before it; or nothing if there is no interval."""
    return f" (95% interval {number(interval[0])} to {number(interval[1])})" if interval else ""


def comparison_words(one: Comparison) -> str:
    """Returns a sentence on whether the policy beats a baseline."""
    title = baseline_title(one.name)
    evidence = f"{interval_words(one.interval)}, and wins {one.won:.0%} of {counted(one.episodes, 'episode')}"
    if one.is_clear_win:
        words = f"The policy beats {title} by {number(one.gain)}{evidence}."
    elif one.is_clear_loss:
        words = f"The policy loses to {title}: it gains {number(one.gain)}{evidence}."
    else:
        words = f"The policy is not shown to beat {title}: it gains {number(one.gain)}{evidence}."
    if one.broken_limits and not (one.name == RANDOM and one.is_clear_win):
        who = "Random play" if one.name == RANDOM else "That baseline"
        words += f" {who} breaks the limit on {' and '.join(one.broken_limits)}."
    return words


def is_behind(one: Comparison) -> bool:
    """Returns whether the policy's mean is below a baseline's, or not clearly above that of random play.

    Random play that breaks a limit is no rival: it may earn more for that reason alone.
    """
    return not (one.is_clear_win or one.broken_limits) if one.name == RANDOM else one.gain < 0


def bound_words(check: LimitCheck) -> str:
    """Returns words such as "at most 2"."""
    return f"at {'most' if check.is_upper else 'least'} {number(check.bound)}"


def limit_words(check: LimitCheck) -> str:
    """Returns a sentence on whether the policy keeps a limit."""
    standing = "is met" if check.is_within else "is met only within the noise" if check.is_met else "is not met"
    mean = f"{number(check.mean)}{interval_words(check.interval)}"
    return f"The limit on {check.figure}, {bound_words(check)}, {standing}: the mean is {mean}."
