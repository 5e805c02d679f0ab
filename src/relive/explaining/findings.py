"""What someone who signs a policy off should look at, in order of weight."""

from collections.abc import Iterator

from relive.core.verdicts import RANDOM
from relive.explaining.figures import WORST_RETURN, Figures, Quantity, Verdict
from relive.explaining.scenarios import Excursion, Novelty
from relive.explaining.visits import BadEpisodes
from relive.reporting.contents import Alert
from relive.reporting.formatting import counted, number
from relive.reporting.verdicts import baseline_title, comparison_words, interval_words, limit_words

_FAR = 0.15  # of a baseline's span, beyond its end
_MOST_LISTED = 4
_UNFAMILIAR_SHARE = 0.02  # of the steps
_CHANCE_SHARE = 0.001  # for each input, as new extremes turn up by chance too


def findings_of(figures: Figures) -> list[Alert]:
    """Returns one alert for each kind of thing that looks wrong, with the failures first."""
    merged: dict[str, Alert] = {}
    for alert in (alert for verdict in (figures.verdict, *figures.scenarios) for alert in _of_verdict(verdict)):
        merged.setdefault(alert.title, alert._replace(paragraphs=[])).paragraphs.extend(alert.paragraphs)
    alerts = list(merged.values())
    limited = {check.figure for check in figures.verdict.limits}  # the user has said how far those may go
    far: dict[str, list[str]] = {}  # an observation is often in the info too
    for one in sorted(figures.quantities, key=lambda one: -reach(one)[0]):
        size, words = reach(one)
        if size > _FAR and one.name not in limited:
            far.setdefault(words, []).append(one.name)
    if lines := [(", ".join(dict.fromkeys(names)), words) for words, names in far.items()][:_MOST_LISTED]:
        alerts.append(Alert("The policy goes where its baseline never does", lines))
    if not any(figures.inputs.changes.values()):
        words = "No input changed its action in any state that was tried. It may have learned nothing."
        alerts.append(Alert("The policy ignores its inputs", [("", words)]))
    return sorted(alerts, key=lambda alert: not alert.is_failure)


def _of_verdict(verdict: Verdict) -> Iterator[Alert]:
    def alert(title: str, lines: list[str], is_failure: bool = False) -> Iterator[Alert]:
        if lines:
            yield Alert(title, [(verdict.name and f"In the scenario {verdict.name}", " ".join(lines))], is_failure)

    yield from alert("A limit is broken", [limit_words(one) for one in verdict.limits if not one.is_met], True)
    doubted = [limit_words(one) for one in verdict.limits if one.is_met and not one.is_within]
    yield from alert("The policy is not shown to keep a limit", doubted)
    rivals = [one for one in verdict.baselines if not (one.name == RANDOM and one.broken_limits)]
    losses = [one for one in rivals if one.is_clear_loss]
    yield from alert("The policy loses to its baseline", list(map(comparison_words, losses)), True)
    unclear = [one for one in rivals if not (one.is_clear_win or one.is_clear_loss)]
    yield from alert("The policy is not shown to beat its baseline", list(map(comparison_words, unclear)))
    worst = verdict.figures[WORST_RETURN]
    lines = [
        f"Its worst 5% return {number(worst.policy.mean)} on average, and those of {baseline_title(name)} "
        f"{number(worst.baselines[name])}: a difference of {number(mean)}{interval_words(interval)}."
        for name, (mean, interval) in worst.differences.items()
        if interval and interval[1] < 0 and name in [one.name for one in rivals if not one.is_clear_loss]
    ]
    yield from alert("The policy's bad episodes are worse than its baseline's", lines)
    if verdict.novelty and is_unfamiliar(verdict.novelty):
        lines = list(map(excursion_words, verdict.novelty.inputs[:_MOST_LISTED]))
        yield from alert("The policy meets inputs that training never saw", lines)


def bad_episode_words(bad: BadEpisodes) -> str:
    """Returns a sentence on what the bad episodes have in common."""
    episodes = counted(bad.count, "episode")
    which = (
        f"{episodes} that it loses by most to {baseline_title(bad.baseline)}" if bad.baseline else f"worst {episodes}"
    )
    means = (f"{name} {number(own)} ({number(rest)})" for name, (own, rest) in bad.inputs.items())
    return f"The {which} differ from the rest (in brackets) in their mean {', '.join(means)}."


def is_unfamiliar(novelty: Novelty) -> bool:
    """Returns whether more steps lie outside training's ranges than chance would put there."""
    return novelty.share > _UNFAMILIAR_SHARE + _CHANCE_SHARE * len(novelty.inputs)


def excursion_words(one: Excursion) -> str:
    """Returns a sentence on how often and how far an input leaves its range."""
    if not (one.seen and one.reached):
        return f"{one.input} has a value that training never saw in {one.share:.1%} of the steps."
    (low, high), (lowest, highest) = one.seen, one.reached
    extreme = lowest if low - lowest > highest - high else highest
    return (
        f"{one.input} reaches {number(extreme)}, where training saw {number(low)} to {number(high)}, "
        f"and is outside that in {one.share:.1%} of the steps."
    )


def reach(quantity: Quantity) -> tuple[float, str]:
    """Returns how far the policy takes a quantity past all its baselines, as a share of their span, and in words.

    Random play goes everywhere and nowhere, so it is no measure. Nor are actions, which a baseline may hold fixed.
    """
    theirs = {name: span for name, span in quantity.baselines.items() if name.lower() != RANDOM}
    if not theirs or quantity.side == "action":
        return 0.0, ""
    ours = quantity.policy
    low, high = min(span.lowest for span in theirs.values()), max(span.highest for span in theirs.values())
    width = high - low or ours.highest - ours.lowest or 1.0
    whose = baseline_title(next(iter(theirs))) if len(theirs) == 1 else "the baselines"
    ends = {"falls to": (low - ours.lowest, ours.lowest), "rises to": (ours.highest - high, ours.highest)}
    moves = " and ".join(f"{verb} {number(end)}" for verb, (excess, end) in ends.items() if excess > _FAR * width)
    size = max(excess for excess, _ in ends.values()) / width
    span = f"between {number(low)} and {number(high)}" if high > low else f"at {number(low)}"
    return size, f"in a single step it {moves}. Under {whose} it stays {span}."
