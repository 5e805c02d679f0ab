"""Chooses a report's charts, and works out their curves."""

import dataclasses
import re
from collections.abc import Callable, Sequence

import numpy as np

from relive.reporting.charts.chart import Chart, Section, Series
from relive.reporting.csv_logs import Numbers
from relive.reporting.formatting import number, safe_name, score_name, time_unit
from relive.reporting.groups import Group, shown_setting
from relive.reporting.load_runs import RunLogs
from relive.reporting.statistics import estimate_curve
from relive.reporting.verdicts import baseline_title
from relive.training.logging.running_stats import SUMMARIES

Points = tuple[Numbers, Numbers]

_MAX_DOTS = 1500
_LINE_POINTS = 250
_EPISODE_BINS = 50
_GRID_POINTS = 101
_MIN_EPISODES = 10
_MAX_ACTORS = 6
_TITLES = {
    "length": "Episode length",
    "value": "Mean value of fixed probe states",
    "target": "Mean TD target",
    "loss": "Loss",
    "td_error": "TD error, signed",
    "gradient_norm": "Gradient norm",
    "actor_loss": "Actor's loss",
    "actor_gradient_norm": "Actor's gradient norm",
    "entropy": "Policy's entropy",
    "approx_kl": "KL divergence from the rollout's policy",
    "importance_ratio": "Importance ratio, for the actors' lag",
    "conservative_gap": "Conservative gap: Q over the dataset action's",
    "imitation_error": "Actor's distance from the dataset's actions",
    "users": "Users",
    "waiting_steps": "Steps waiting",
    "dropped_steps": "Steps dropped so far",
    "late_rewards": "Rewards that came too late so far",
    "epsilon": "Exploration, ε",
    "temperature": "Exploration, temperature",
    "learning_rate": "Learning rate",
    "priority": "Mean priority of sampled transitions",
    "priority_beta": "Importance weights, β",
    "value_min": "Lowest atom of the value distribution",
    "value_max": "Highest atom of the value distribution",
    "replay_fill": "Share of the replay buffer in use",
    "steps_per_second": "Steps per second",
    "env_time_share": "Share of time in the environment",
}
# Each auxiliary module's metrics get a section of their own, by its key and heading.
_AUXILIARY_TITLES = {
    ("model", "The dynamics model"): {
        "model_loss": "Loss",
        "model_observation_loss": "Next-observation loss",
        "model_reward_loss": "Reward loss",
        "model_ending_loss": "Termination loss",
        "model_gradient_norm": "Gradient norm",
    },
    ("vae", "The VAE"): {
        "vae_loss": "Loss",
        "vae_reconstruction": "Reconstruction error",
        "vae_kl": "KL divergence, nats",
        "vae_gradient_norm": "Gradient norm",
    },
    ("predictor", "Predicting the next machine state"): {
        "logic_loss": "Loss",
        "logic_accuracy": "Accuracy",
        "logic_change_share": "Share of steps that change it",
        "logic_change_loss": "Loss on those steps",
        "logic_change_accuracy": "Accuracy on those steps",
        "logic_gradient_norm": "Gradient norm",
    },
    ("heuristic", "The policy's copy of the heuristic"): {
        "heuristic_copy_loss": "Loss",
        "heuristic_copy_gradient_norm": "Gradient norm",
    },
}
_NOT_CHARTED = {"step", "episodes", "updates", "seconds", "reward_min", "reward_max", "actions"}
_COMPARED = ("length", "value", "loss", "gradient_norm", "epsilon", "temperature", "steps_per_second")
_SNR_PREFIX = "snr_layer_"


def run_sections(record: RunLogs) -> list[Section]:
    """Returns all the charts of one run: its scores, and then what it logged while learning."""
    sections = score_sections(record)
    scores = {f"{score}{end}" for score in record.scores for end in ("", *(f"_{name}" for name in SUMMARIES))}
    layers = [name for name in record.progress.by_name if re.fullmatch(rf"{_SNR_PREFIX}\d+", name)]
    actors = [name for name in record.progress.by_name if re.fullmatch(r"actor_\d+_(return|epsilon)", name)]
    elsewhere = {
        *_TITLES,
        *_NOT_CHARTED,
        *scores,
        *layers,
        *actors,
        *(name for titles in _AUXILIARY_TITLES.values() for name in titles),
    }
    others = [name for name in record.progress.by_name if name not in elsewhere]
    lines = {name: Series("", *_logged(record, name)) for name in (*_TITLES, *others)}
    if not lines["epsilon"].y.any():  # the agent explores in another way
        del lines["epsilon"]
    if record.settings.get("fresh") or record.settings.get("agent") in ("ppo", "a3c"):
        del lines["replay_fill"]
    charts = [Chart(_TITLES.get(name, name), "steps", [line]) for name, line in lines.items() if len(line.x)]
    sections += [Section("learning", "Learning", "", charts, columns=3), _noise_section(record, layers)]
    for (key, heading), titles in _AUXILIARY_TITLES.items():
        lines = {title: Series("", *_logged(record, name)) for name, title in titles.items()}
        charts = [Chart(title, "steps", [line]) for title, line in lines.items() if len(line.x)]
        sections.append(Section(key, heading, "", charts, columns=3))
    return _without_empty([*sections, _actors_section(record, len(actors) // 2)])


def score_sections(record: RunLogs) -> list[Section]:
    """Returns one run's learning curves: of the return, of success and of each chosen info key."""
    return _without_empty([_score_section(record, score) for score in record.scores])


def _actors_section(record: RunLogs, count: int) -> Section:
    shown = np.linspace(0, count - 1, min(count, _MAX_ACTORS) if count > 1 else 0).round().astype(int).tolist()
    charts = []
    for name, title in (("return", "Mean training return"), ("epsilon", _TITLES["epsilon"])):
        lines = [
            Series(f"actor {actor}", *_logged(record, f"actor_{actor}_{name}"), style=style)
            for style, actor in enumerate(shown)
        ]
        charts.append(Chart(title, "steps", [line for line in lines if len(line.x)]))
    note = f"{len(shown)} of the {count} actors, evenly spaced." if count > _MAX_ACTORS else ""
    return Section("actors", "Actors", note, [chart for chart in charts if chart.series])


def group_sections(groups: Sequence[Group]) -> list[Section]:
    """Returns the charts that compare groups of runs. Each environment has its own, as returns differ in scale."""
    records = [record for group in groups for record in group.records]
    by_env: dict[str, dict[int, Group]] = {}
    for style, group in enumerate(groups):
        by_env.setdefault(shown_setting(group.records[0], "env", records), {})[style] = group
    return _without_empty(
        [
            dataclasses.replace(section, key=f"{safe_name(env, 40)}_{section.key}", title=f"{env}: {section.title}")
            if len(by_env) > 1
            else section
            for env, styled in by_env.items()
            for section in _compared_sections(styled)
        ]
    )


def all_scores(groups: Sequence[Group]) -> list[str]:
    """Returns the score columns that any run in the groups has."""
    return list(dict.fromkeys(score for group in groups for record in group.records for score in record.scores))


def _score_section(record: RunLogs, score: str) -> Section:
    steps, values = record.episodes.points(score)
    is_sampled = record.episodes.is_sampled or len(steps) > _MAX_DOTS
    series = [
        Series(
            f"{'sample of ' if is_sampled else ''}training episodes", *_thinned(steps, values, _MAX_DOTS), 0, "dots"
        ),
        Series("mean of the last 100", *_thinned(*record.episodes.points(f"{score}_mean100"), _MAX_DOTS)),
        Series("validation", *_binned(*record.validations.points(f"validation_{score}"), _LINE_POINTS), 1),
    ]
    if score == "return":
        points = _binned(*record.validations.points("validation_baseline"), _LINE_POINTS)
        series.append(Series(_baseline_label(record), *points, style=3, kind="reference"))
    series = [one for one in series if len(one.x)]
    rules = {f"limit = {number(one.bound)}": one.bound for one in record.limits if one.column == score}
    if score == "return" and (goal := record.number("stop_at")) is not None:
        rules[f"stop_at = {number(goal)}"] = goal
    if series:
        ends = np.array([0.0, record.steps])
        series += [Series(label, ends, np.full(2, level), kind="rule") for label, level in rules.items()]
    unit, size = time_unit(record.seconds)
    timed = [dataclasses.replace(one, x=record.seconds_at(one.x) / size) for one in series]
    charts = [Chart("Against steps", "steps", series)]
    charts += [Chart("Against time", unit, timed)] if np.isfinite(record.seconds) else []
    return Section(safe_name(score, 40), _heading(score), "", charts)


def _baseline_label(record: RunLogs) -> str:
    names = [one.name for one in record.score.baselines] if record.score else []
    return baseline_title(names[0]).removeprefix("the ") if len(names) == 1 else "best baseline"


def _noise_section(record: RunLogs, layers: list[str]) -> Section:
    lines = [
        Series(f"layer {name.removeprefix(_SNR_PREFIX)}", *_logged(record, name), i) for i, name in enumerate(layers)
    ]
    caption = "The RMS of each layer's mean weights over the RMS of their σ. As it rises, that layer explores less."
    chart = Chart("Signal-to-noise ratio", "steps", [line for line in lines if len(line.x)])
    return Section("noise", "Noisy layers", caption, [chart])


def _compared_sections(groups: dict[int, Group]) -> list[Section]:
    records = [record for group in groups.values() for record in group.records]
    unit, size = time_unit(max((record.seconds for record in records if record.seconds > 0), default=0))

    def chart(title: str, read: Callable[[RunLogs, str], Points], column: str, is_timed: bool = False) -> Chart:
        series = []
        for style, group in groups.items():
            curves = [(record, *read(record, column)) for record in group.records]
            points = [(record.seconds_at(x) / size if is_timed else x, y) for record, x, y in curves]
            if known := [(x, y) for x, y in points if len(x) and np.isfinite(x).all()]:
                series.append(_aggregated(group.label, style, known))
        return Chart(title, unit if is_timed else "steps", series)

    caption = (
        "Lines are interquartile means over runs, and bands their 95% bootstrap intervals. "
        "A run that ended before others in its group keeps its last value."
    )
    sections = []
    for score in all_scores(list(groups.values())):
        charts = [
            chart(f"{phase}, against {'time' if is_timed else 'steps'}", read, score, is_timed)
            for phase, read in (("Training", _trained), ("Validation", _validated))
            for is_timed in (False, True)
        ]
        sections.append(Section(safe_name(score, 40), _heading(score), caption, charts))
    charts = [chart(_TITLES[name], _logged, name) for name in _COMPARED]
    return [*sections, Section("learning", "Learning", "", charts, columns=3)]


def _aggregated(label: str, style: int, curves: list[Points]) -> Series:
    """Returns the runs' interquartile mean and its interval, with a run that ended early held at its last value.

    Dropping it instead would leave only the slow learners, since stop_at ends the quick ones.
    """
    start = max(x[0] for x, _ in curves)
    end = max(x[-1] for x, _ in curves)
    grid = np.unique(np.concatenate([x[x >= start] for x, _ in curves]))
    grid = grid if len(grid) <= _GRID_POINTS else np.linspace(start, end, _GRID_POINTS)
    iqm, low, high = estimate_curve(np.array([np.interp(grid, x, y) for x, y in curves]))
    return Series(label, grid, iqm, style, band=(low, high) if len(curves) > 1 else None)


def _trained(record: RunLogs, column: str) -> Points:
    steps, values, counts = record.outcomes(column)
    return _binned(steps, values, _EPISODE_BINS, counts, _MIN_EPISODES)


def _validated(record: RunLogs, column: str) -> Points:
    return _binned(*record.validations.points(f"validation_{column}"), _LINE_POINTS)


def _logged(record: RunLogs, column: str) -> Points:
    return _trained(record, column) if column == "length" else _binned(*record.progress.points(column), _LINE_POINTS)


def _binned(steps: Numbers, values: Numbers, bins: int, counts: Numbers | None = None, min_count: int = 1) -> Points:
    """Returns means over equal ranges of steps, each at its last step and widened back to hold `min_count` values."""
    if not len(steps):
        return steps, values
    counts = np.ones(len(steps)) if counts is None else counts
    stretches = np.ceil(steps * bins / max(steps[-1], 1)) if len(steps) > bins else steps
    starts = np.unique(stretches, return_index=True)[1]
    ends = np.append(starts[1:], len(steps))
    totals = np.append(0, np.cumsum(counts))
    starts = np.clip(np.searchsorted(totals, totals[ends] - min_count, side="right") - 1, 0, starts)
    # Summed apart, as a running sum would lose every later value to one huge loss.
    sums = np.add.reduceat(np.append(values * counts, 0), np.column_stack([starts, ends]).ravel())[::2]
    return steps[ends - 1], sums / (totals[ends] - totals[starts])


def _thinned(steps: Numbers, values: Numbers, max_points: int) -> Points:
    kept = np.linspace(0, len(steps) - 1, min(max_points, len(steps))).round().astype(int)
    return steps[kept], values[kept]


def _heading(score: str) -> str:
    return {"return": "Return", "success": "Success at the last step"}.get(score, score_name(score))


def _without_empty(sections: list[Section]) -> list[Section]:
    """Returns the sections without the charts that have nothing to show."""
    sections = [dataclasses.replace(one, charts=[chart for chart in one.charts if chart.series]) for one in sections]
    return [section for section in sections if section.charts]
