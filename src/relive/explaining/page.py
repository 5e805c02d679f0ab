"""An explanation as one HTML page. templates/explain.html lays it out."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from relive.core.errors import as_option
from relive.core.types import Arrays
from relive.envs.names import whole_name
from relive.evaluation.result import Evaluation
from relive.explaining import charts
from relive.explaining.columns import Columns
from relive.explaining.episodes import ShownEpisode
from relive.explaining.figures import RETURN, WORST_RETURN, Figures, Quantity, Verdict
from relive.explaining.findings import bad_episode_words, excursion_words, findings_of, is_unfamiliar
from relive.explaining.importance import Importance
from relive.explaining.pictures import picture
from relive.reporting.charts.chart import COLOURS, Chart
from relive.reporting.contents import Alert, Card, baseline_card, limit_card
from relive.reporting.formatting import UNKNOWN, Rows, counted, number, setting_text, with_interval
from relive.reporting.render import render
from relive.reporting.verdicts import baseline_title, comparison_words, interval_words, limit_words

PAGE_NAME = "explain.html"
_LISTED_INPUTS, _PRINTED_INPUTS = 12, 5
_LISTED_EXCURSIONS = 3


class Bar(NamedTuple):
    """A player's span of a quantity, in percent of the width."""

    player: str
    colour: str
    start: float
    end: float
    mean: float
    text: str


@dataclass(frozen=True)
class Page:
    """What the template asks for, beyond the figures themselves."""

    figures: Figures
    evaluation: Evaluation
    columns: Columns
    states: Arrays
    has_lost_baseline: bool = False  # the run had one that cannot be made again

    def html(self, title: str, subtitle: str) -> str:
        """Returns the page, which runs no script and fetches nothing."""
        return render("explain.html", title=title, subtitle=subtitle, page=self, figures=self.figures)

    def sentences(self) -> list[str]:
        """Returns the verdict in words."""
        verdict = self.figures.verdict
        bad = [bad_episode_words(self.figures.bad_episodes)] if self.figures.bad_episodes else []
        return [*map(comparison_words, verdict.baselines), *map(limit_words, verdict.limits), *bad]

    def headline(self) -> list[Card]:
        """Returns the main figures."""
        verdict = self.figures.verdict
        worst = verdict.figures[WORST_RETURN]
        theirs = "; ".join(f"{name}: {number(mean)}" for name, mean in worst.baselines.items())
        return [
            Card("Mean return", number(verdict.mean_return), interval_words(verdict.interval).strip(" ()")),
            *map(baseline_card, verdict.baselines),
            Card("Worst 5% of episodes", number(worst.policy.mean), theirs),
            *map(limit_card, verdict.limits),
        ]

    def alerts(self) -> list[Alert]:
        """Returns what looks wrong."""
        words = f"It was given in Python, with no name to rebuild it from. Give it as {as_option('baseline')}."
        lost = [Alert("The run's own baseline is left out", [("", words)])] if self.has_lost_baseline else []
        return [*lost, *findings_of(self.figures)]

    def figure_table(self) -> Rows:
        """Returns each figure of an episode, beside each baseline's."""
        verdict = self.figures.verdict
        names = [one.name for one in verdict.baselines]
        rows = [["mean for an episode", "policy", *(text for name in names for text in (name, "difference"))]]
        for key, figure in verdict.figures.items():
            pairs = ((number(figure.baselines[name]), with_interval(*figure.differences[name])) for name in names)
            rows.append([key, number(figure.policy.mean), *(cell for pair in pairs for cell in pair)])
        return rows

    def outcome_charts(self) -> list[Chart]:
        """Returns the spread of each figure over the episodes."""
        return charts.outcome_charts(self.evaluation)

    def bars(self, quantity: Quantity) -> list[Bar]:
        """Returns each player's span of a quantity, on one scale."""
        styles = {name: charts.baseline_style(i) for i, name in enumerate(self.evaluation.baselines)}
        spans = [
            ("policy", 0, quantity.policy),
            *((name, styles[name], one) for name, one in quantity.baselines.items()),
        ]
        low = min(span.lowest for _, _, span in spans)
        width = max(span.highest for _, _, span in spans) - low or math.inf
        bars = []
        for name, style, span in spans:
            start, end, mean = (round(100 * (one - low) / width, 1) for one in (span.lowest, span.highest, span.mean))
            text = f"{_short(span.lowest)} to {_short(span.highest)}, mean {_short(span.mean)}"
            bars.append(Bar(name, COLOURS[style % len(COLOURS)], start, end, mean, text))
        return bars

    def inputs(self) -> list[tuple[str, float, float | None]]:
        """Returns the name, the share and the rate of changed actions of the main inputs, and then of the rest."""
        return listed_inputs(self.figures.inputs)

    def heat_maps(self) -> list[tuple[str, str, str]]:
        """Returns each image's name, one frame, and the same with the patches that matter."""
        latest = self.columns.obs_spec.latest(self.states)
        names = {whole_name("observation", field): latest[field.name][0] for field in self.columns.image_fields}
        maps = self.figures.inputs.maps
        return [(name, picture(frame), picture(frame, np.array(maps[name]))) for name, frame in names.items()]

    def effect_charts(self) -> list[Chart]:
        """Returns a chart for each effect."""
        names = list(self.evaluation.baselines)
        return [chart for one in self.figures.effects for chart in charts.effect_charts(one, self.columns, names)]

    def shown_episodes(self) -> list[ShownEpisode]:
        """Returns the episodes as given, and then each scenario's worst."""
        return [*self.figures.episodes, *(one.worst for one in self.figures.scenarios if one.worst)]

    def tree_words(self) -> str:
        """Returns how well the tree does."""
        tree = self.figures.tree
        assert tree
        words = (
            f"Played in the policy's place, the tree returns {number(tree.mean_return)}, a difference of "
            f"{number(tree.difference.mean)}{interval_words(tree.difference.interval)}."
        )
        if tree.reference and tree.gain_share is not None:
            share = f"{tree.gain_share:.0%}" if tree.gain_share > 0 else "none"
            words += f" It keeps {share} of the policy's gain over {baseline_title(tree.reference)}."
        if tree.agreement is not None:
            words += f" It makes the policy's choice in {tree.agreement:.0%} of the steps."
        if self.columns.action_spec.continuous:
            words += f" It accounts for {tree.fidelity:.0%} of the variance in the policy's actions."
        if self.columns.obs_spec.remembers:
            words += " The policy also remembers earlier steps, which the tree cannot see."
        return " ".join([words, *(f"For the tree: {limit_words(one)}" for one in tree.limits if not one.is_met)])

    def episode_words(self, episode: ShownEpisode) -> str:
        """Returns an episode's number and everyone's return in it."""
        theirs = "".join(f"; {name} {number(one.total_reward)}" for name, one in episode.baselines.items())
        return f"episode {episode.episode}: return {number(episode.total_reward)}{theirs}"

    def episode_charts(self, episode: ShownEpisode) -> list[Chart]:
        """Returns an episode's traces."""
        return list(charts.episode_charts(episode, self.columns))

    def film_strips(self, episode: ShownEpisode) -> list[tuple[str, list[tuple[int, str]]]]:
        """Returns each player's frames, by step, if the policy sees an image."""
        traces = [("policy", episode.policy), *episode.baselines.items()]
        return [
            (name, [(step, picture(one)) for step, one in own.frames.items()]) for name, own in traces if own.frames
        ]

    def scenario_table(self) -> Rows:
        """Returns a column for each scenario."""
        verdicts = [self.figures.verdict, *self.figures.scenarios]
        columns = [_scenario_cells(verdict) for verdict in verdicts]
        heading = ["", *(verdict.name or "as given" for verdict in verdicts)]
        return [heading, *([name, *(column.get(name, UNKNOWN) for column in columns)] for name in columns[0])]

    def scenario_notes(self) -> list[str]:
        """Returns each scenario's arguments, and how far it lies outside what training saw."""
        notes = []
        for verdict in (self.figures.verdict, *self.figures.scenarios):
            arguments = ", ".join(f"{key} = {setting_text(value)}" for key, value in verdict.arguments.items())
            name = f"{verdict.name} ({arguments})" if verdict.name else "As given"
            if verdict.novelty is None:
                words = "training's ranges are not known for these inputs."
            elif verdict.novelty.inputs and not (verdict.name or is_unfamiliar(verdict.novelty)):
                words = f"{verdict.novelty.share:.1%} of the steps lie outside training's ranges, as chance allows."
            elif verdict.novelty.inputs:
                words = " ".join(map(excursion_words, verdict.novelty.inputs[:_LISTED_EXCURSIONS]))
            else:
                words = "every input stays within the range that training saw."
            notes.append(f"{name}: {words}")
        return notes

    @property
    def count(self) -> str:
        """How many episodes were played, in words."""
        return counted(self.figures.verdict.episodes, "fresh episode")


def listed_inputs(inputs: Importance) -> list[tuple[str, float, float | None]]:
    """Returns the rows of `Page.inputs`."""
    rows: list[tuple[str, float, float | None]] = [
        (name, one, inputs.changes[name]) for name, one in inputs.shares.items()
    ]
    if len(rest := rows[_LISTED_INPUTS:]) > 1:
        rows[_LISTED_INPUTS:] = [(f"the other {len(rest):,} together", sum(row[1] for row in rest), None)]
    return rows


def main_inputs(importance: dict[str, float]) -> str:
    """Returns a sentence that names the inputs which matter most."""
    main = [f"{name} ({share:.0%})" for name, share in importance.items() if share >= 0.01]
    return f"The inputs that matter most: {', '.join(main[:_PRINTED_INPUTS]) or 'none'}."


def alert_words(alert: Alert) -> str:
    """Returns an alert as one line."""
    return f"{alert.title}. " + " ".join(f"{name}: {text}" if name else text for name, text in alert.paragraphs)


def _short(value: float) -> str:
    return number(value if abs(value) >= 1000 else float(f"{value:.3g}"))


def _scenario_cells(verdict: Verdict) -> dict[str, str]:
    cells = {RETURN: with_interval(verdict.mean_return, verdict.interval)}
    for one in verdict.baselines:
        cells[f"gain over {one.name}"] = with_interval(one.gain, one.interval)
        cells[f"episodes won against {one.name}"] = f"{one.won:.0%}"
    for key, figure in verdict.figures.items():
        if key != RETURN:
            theirs = "; ".join(map(number, figure.baselines.values()))
            cells[key] = f"{number(figure.policy.mean)} ({theirs})"
    cells["steps outside training's ranges"] = f"{verdict.novelty.share:.1%}" if verdict.novelty else UNKNOWN
    return cells
