"""The explanation of a policy by a log: its estimated worth, and where it departs from the logged decisions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from relive.core.errors import ReliveError
from relive.core.log_estimate import LogEstimate, interval_words
from relive.core.types import Array
from relive.estimation.features import actions_in, logged_states
from relive.evaluation.from_log import JudgedLog
from relive.explaining import charts
from relive.explaining.columns import Columns
from relive.explaining.effects import Effect, effects_of
from relive.explaining.importance import Importance, input_importance
from relive.explaining.page import listed_inputs
from relive.explaining.states import SAMPLE_SIZE
from relive.explaining.tree import Node, TreeFitter
from relive.policy.batch import BatchPolicy
from relive.reporting.charts.chart import Chart
from relive.reporting.contents import Alert, Card, estimate_alerts, estimate_cards
from relive.reporting.formatting import Rows, number, with_interval
from relive.reporting.render import render

_LOG = "the log"
_CHARTED_INPUTS, _TREE_INPUTS, _LISTED_CHANGES = 6, 12, 8
_LEAST_IMPORTANCE, _LEAST_CHARTED = 0.005, 0.02


class Change(NamedTuple):
    """Where the log did one thing, the policy does another."""

    action: str
    logged: str
    policy: str
    share: float  # of the logged steps


@dataclass(frozen=True)
class LogTree:
    """A decision tree that imitates the policy, and what the log says that the tree itself would earn."""

    root: Node
    text: str
    fidelity: float
    agreement: float | None
    estimate: LogEstimate


@dataclass(frozen=True)
class LogFigures:
    """All that a log tells of a policy."""

    step: int
    estimate: LogEstimate
    changes: list[Change]
    inputs: Importance
    effects: list[Effect]
    tree: LogTree | None
    notes: list[str]


class LogPage:
    """Works the figures out, and gives the template what it asks for."""

    def __init__(self, log: JudgedLog) -> None:
        policy, dataset = log.policy, log.estimator.dataset
        self.reading = log.reading
        self.columns = columns = Columns(log.spaces, policy._obs_spec, policy._actions)
        everywhere, actions = logged_states(policy, dataset), actions_in(policy, dataset)
        steps = np.flatnonzero(dataset.is_step)
        sample = np.random.default_rng(0).permutation(steps)[:SAMPLE_SIZE]
        states = {name: values[sample - 1] for name, values in everywhere.items()}
        in_order = {name: values[:SAMPLE_SIZE] for name, values in everywhere.items()}
        inputs = input_importance(policy, columns, in_order if policy._obs_spec.memory_fields else states, states)
        shares = np.array([inputs.share_of(column) for column in columns.inputs])
        ranked = [int(i) for i in np.argsort(-shares, kind="stable") if shares[i] >= _LEAST_IMPORTANCE]
        seen, network = columns.of_seen(states), BatchPolicy(policy)
        ours, theirs = (columns.of_stored_actions(one) for one in (actions[sample - 1], dataset.action[""][sample]))
        effects = [
            effect
            for index in ranked[:_CHARTED_INPUTS]
            if shares[index] >= _LEAST_CHARTED
            for effect in effects_of(index, columns, network, states, (seen, ours), {_LOG: (seen, theirs)})
        ]
        estimate, notes, tree = log.estimate(actions), list(log.notes), None
        try:
            if ranked:
                fitter = TreeFitter(columns, network, ranked[:_TREE_INPUTS])
                fitter.fit(states, None)
                root = fitter.described(seen)
                own = log.estimate(fitter.actions_in(everywhere))
                tree = LogTree(root, "\n".join(root.lines()), *fitter.fidelity(states), own)
        except ReliveError as lack:
            notes.append(str(lack))
        self.figures = LogFigures(policy.step, estimate, self._changes(ours, theirs), inputs, effects, tree, notes)

    def _changes(self, ours: Array, theirs: Array) -> list[Change]:
        changes = []
        for column, own, logged in zip(self.columns.actions, ours.T, theirs.T, strict=True):
            if column.values is None:
                means = [f"{number(one.mean())} on average" for one in (logged, own)]
                changes.append(Change(column.name, means[0], means[1], 1.0))
                continue
            pairs, counts = np.unique(np.column_stack([logged, own])[own != logged], axis=0, return_counts=True)
            for (before, after), count in zip(pairs, counts.tolist(), strict=True):
                changes.append(Change(column.name, column.text(before), column.text(after), count / len(own)))
        return sorted(changes, key=lambda one: -one.share)[:_LISTED_CHANGES]

    def html(self, title: str) -> str:
        """Returns the page, which runs no script and fetches nothing."""
        subtitle = f"What the policy does, judged by {self.figures.estimate.steps:,} logged steps"
        return render("explain_log.html", title=title, subtitle=subtitle, page=self, figures=self.figures)

    def sentences(self) -> list[str]:
        """Returns the verdict in words."""
        return [self.figures.estimate.verdict_words()]

    def headline(self) -> list[Card]:
        """Returns the main figures."""
        return estimate_cards(self.figures.estimate)

    def alerts(self) -> list[Alert]:
        """Returns what looks wrong."""
        return estimate_alerts(self.figures.estimate)

    def estimate_table(self) -> Rows:
        """Returns each method's estimate."""
        rows = [[name, with_interval(one[0], one[1:])] for name, one in self.figures.estimate.estimates.items()]
        return [["method", "return"], *rows, ["the log itself", number(self.figures.estimate.logged_return)]]

    def change_table(self) -> Rows:
        """Returns the commonest departures from the log."""
        rows = [[one.action, one.logged, one.policy, f"{one.share:.1%}"] for one in self.figures.changes]
        return [["", "the log did", "the policy does", "share of steps"], *rows]

    def inputs(self) -> list[tuple[str, float, float | None]]:
        """Returns the main inputs, as `Page.inputs` does."""
        return listed_inputs(self.figures.inputs)

    def effect_charts(self) -> list[Chart]:
        """Returns a chart for each effect."""
        return [chart for one in self.figures.effects for chart in charts.effect_charts(one, self.columns, [_LOG])]

    def tree_words(self) -> str:
        """Returns how well the tree does."""
        tree = self.figures.tree
        assert tree
        words = f"It accounts for {tree.fidelity:.0%} of the variance in the policy's actions."
        if tree.agreement is not None:
            words = f"It makes the policy's choice in {tree.agreement:.0%} of the logged steps."
        if tree.estimate.verdict is None:
            return f"{words} The log cannot judge the tree itself."
        gain = f"{number(tree.estimate.gain)}{interval_words(tree.estimate.gain_interval)}"
        return f"{words} By the log, the tree itself gains {gain}."
