"""The charts of an explanation."""

from collections.abc import Iterator, Sequence

import numpy as np

from relive.evaluation.result import Evaluation
from relive.explaining.columns import Column, Columns
from relive.explaining.effects import Curve, Effect
from relive.explaining.episodes import ShownEpisode, Trace
from relive.reporting.charts.chart import Chart, Series

_MOST_TICK_LABELS = 8
_MOST_OF_A_KIND = 6  # charts of actions, or of info, for one episode
_PERCENTILES = 101
_ALONE_STYLE = 2
_CHOICE_STYLES = (9, 2, 4, 3, 5, 7)  # unlike the players' colours


def baseline_style(number: int) -> int:
    """Returns the style of the baseline of that number, from 0. The policy's is 0."""
    return 1 if number == 0 else 2 + number


def outcome_charts(evaluation: Evaluation) -> list[Chart]:
    """Returns the spread of the returns, of the gains, and of each figure."""
    others = [(name, baseline_style(i), one) for i, (name, one) in enumerate(evaluation.baselines.items())]
    players = [("policy", 0, evaluation), *others]
    returns = np.array(evaluation.returns)
    level = Series("", np.array([0.0, 100]), np.zeros(2), kind="rule")
    gains = [_sorted("", returns - one.returns, style if len(others) > 1 else 0) for _, style, one in others]
    charts = [
        Chart("Return", "episodes, sorted (%)", [_sorted(name, one.returns, style) for name, style, one in players]),
        Chart("The policy's gain in each episode", "episodes, sorted (%)", [*gains, level]),
    ]
    for key in evaluation.info:
        known = [(name, style, one.info[key]) for name, style, one in players if np.isfinite(one.info[key]).any()]
        if series := [_sorted(name, values, style) for name, style, values in known]:
            charts.append(Chart(key, "episodes, sorted (%)", series))
    return charts if len(returns) > 1 else []


def _sorted(label: str, values: Sequence[float] | np.ndarray, style: int) -> Series:
    finite = np.array(values)[np.isfinite(values)]
    percentiles = np.linspace(0, 100, min(len(finite), _PERCENTILES))
    return Series(label, percentiles, np.percentile(finite, percentiles), style)


def effect_charts(effect: Effect, columns: Columns, baselines: Sequence[str]) -> list[Chart]:
    """Returns the chart of how one element of the action follows one input. Many choices get one for each player."""
    column = next(one for one in columns.inputs if one.name == effect.input)

    def chart(title: str, series: list[Series]) -> Chart:
        return Chart(title, effect.input, series, starts_at_zero=False, x_ticks=_ticks(column))

    first, *others = effect.responses
    if others:
        players = {"policy": [one.observed for one in effect.responses]}
        players |= {name: [one.baselines[name] for one in effect.responses] for name in list(first.baselines)[:1]}
        choices = [(one.choice or "", _CHOICE_STYLES[i]) for i, one in enumerate(effect.responses)]
        return [
            chart(
                f"{name}: share of steps with each {effect.action}, by {effect.input}",
                [_line(label, curve, style) for (label, style), curve in zip(choices, curves, strict=True)],
            )
            for name, curves in players.items()
        ]
    series = [Series("", np.array(effect.states.x), np.array(effect.states.y), 0, "dots")] if effect.states.x else []
    series += [_line(name, curve, baseline_style(baselines.index(name))) for name, curve in first.baselines.items()]
    alone = Series("this input alone", np.array(first.alone.x), np.array(first.alone.y), _ALONE_STYLE, "reference")
    shown = f"Share of steps with {effect.action} = {first.choice}" if first.choice else effect.action
    return [chart(f"{shown}, by {effect.input}", [*series, alone, _line("policy", first.observed, 0)])]


def _line(label: str, curve: Curve, style: int) -> Series:
    return Series(label, np.array(curve.x), np.array(curve.y), style)


def _ticks(column: Column) -> dict[float, str] | None:
    if not column.values or len(column.values) > _MOST_TICK_LABELS:
        return None
    return {float(value): column.text(value) for value in column.values}


def episode_charts(episode: ShownEpisode, columns: Columns) -> Iterator[Chart]:
    """Yields an episode's actions, reward, info and observations, each with the baselines' behind the policy's."""
    traces = [(name, baseline_style(i), one) for i, (name, one) in enumerate(episode.baselines.items())]
    traces.append(("policy", 0, episode.policy))

    def chart(title: str, side: str, name: str, column: Column | None = None) -> Chart:
        is_held = side == "actions" or bool(column and column.values)
        curves = [(label, style, _curve(trace, side, name)) for label, style, trace in traces]
        series = [_line(label, _stairs(one) if is_held else one, style) for label, style, one in curves if one]
        return Chart(title, "step", series, y_ticks=_ticks(column) if column else None)

    for column in columns.actions[:_MOST_OF_A_KIND]:
        yield chart(
            column.name if column.name.startswith("action") else f"action: {column.name}",
            "actions",
            column.name,
            column,
        )
    yield chart("reward", "rewards", "")
    for name in list(episode.policy.info)[:_MOST_OF_A_KIND]:
        yield chart(f"info: {name}", "info", name)
    for column in (one for one in columns.inputs if one.name in episode.policy.observations):
        yield chart(column.name, "observations", column.name, column)


def _curve(trace: Trace, side: str, name: str) -> Curve | None:
    curve: Curve | None = trace.rewards if side == "rewards" else getattr(trace, side).get(name)
    return curve


def _stairs(curve: Curve) -> Curve:
    """Returns a value that holds over its step, and does not slope to the next."""
    edges = np.repeat([curve.x[0] - 1, *curve.x], 2)[1:-1]
    return Curve(edges.tolist(), np.repeat(curve.y, 2).tolist())
