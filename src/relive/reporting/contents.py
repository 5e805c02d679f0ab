"""What a report says about one run or several, before a template lays it out."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

from relive.core.choices import Choices
from relive.core.errors import as_command
from relive.core.log_estimate import LogEstimate
from relive.core.verdicts import Comparison, LimitCheck
from relive.reporting.charts.chart import Section
from relive.reporting.charts.curves import all_scores, group_sections, run_sections
from relive.reporting.diagnosis import Finding, diagnose
from relive.reporting.figures.load import ReportFigure, read_figures
from relive.reporting.formatting import UNKNOWN, Rows, counted, duration, number, rounded_error, score_name
from relive.reporting.groups import Group, group_runs, shown_setting
from relive.reporting.load_runs import RunLogs, Score
from relive.reporting.verdicts import baseline_title, bound_words, interval_words

_FEW_RUNS = 5
_TONES: dict[str, Literal["", "good", "bad"]] = {"better": "good", "worse": "bad", "unclear": ""}


class Card(NamedTuple):
    """One of the main figures at the top of a page."""

    name: str
    value: str
    remark: str = ""
    tone: Literal["", "good", "bad"] = ""


class Alert(NamedTuple):
    """A box that warns of something."""

    title: str
    paragraphs: list[tuple[str, str]]  # each is a name to show in bold, or "", and the text
    is_failure: bool = False


@dataclass(frozen=True)
class Contents:
    """Everything that a report shows. `gather` makes one."""

    title: str
    records: Sequence[RunLogs]
    groups: list[Group]
    findings: list[tuple[RunLogs, Finding]]
    sections: list[Section]
    notes: list[str]
    failures: dict[str, str]  # the cause, for each of a sweep's runs that failed
    figures: list[ReportFigure]

    @property
    def is_single_run(self) -> bool:
        """Whether the report is on one run, and so is no comparison."""
        return len(self.records) == 1

    @property
    def subtitle(self) -> str:
        """The agents, the environments, and the seed or the number of runs."""
        subtitle = runs_subtitle(self.records)
        return subtitle if self.is_single_run else f"{subtitle} in {counted(len(self.groups), 'group')}"

    @property
    def table_caption(self) -> str:
        """How to read `group_table`."""
        caption = (
            "Interquartile mean over runs [95% bootstrap interval]. "
            "Training figures are of each run's last 100 episodes, and the others of its saved policy."
        )
        if any(1 < len(group.records) < _FEW_RUNS for group in self.groups):
            caption += f" With fewer than {_FEW_RUNS} runs, an interval understates the uncertainty."
        return caption

    @property
    def no_alerts_text(self) -> str:
        """What to say when `alerts` is empty."""
        if not self.sections:
            return "Nothing is logged yet."
        if all(record.estimate and record.estimate.verdict == "better" for record in self.records):
            return "No warnings. The gain is an estimate from the log, so go live by degrees."
        compared = [record.score.baselines if record.score else () for record in self.records]
        if not all(compared):
            return "No warnings, but nothing here shows that the policy beats a baseline."
        if unclear := dict.fromkeys(
            baseline_title(one.name) for own in compared for one in own if not one.is_clear_win
        ):
            return f"No warnings, but the policy is not shown to beat {' or '.join(unclear)}."
        return "No warnings."

    @property
    def run_styles(self) -> list[int]:
        """For each run in `run_table`, the style of its group's line."""
        return [style for style, group in enumerate(self.groups) for _ in group.records]

    @property
    def choices(self) -> Choices:
        """What a single run chose for itself."""
        return Choices.read(self.records[0].folder.choices) if self.is_single_run else Choices({}, [])

    def headline(self) -> list[Card]:
        """Returns a single run's main figures."""
        (record,) = self.records
        episodes = record.episodes.last("episode")
        limits = record.score.limits if record.score else ()
        cards = []
        for score in () if record.is_offline else record.scores:
            if score == "return" and record.score:
                cards += [score_card(record.score), *map(baseline_card, record.score.baselines)]
            elif checks := [one for one in limits if f"info_{one.figure}" == score]:
                cards += map(limit_card, checks)
            elif record.score and score in record.score.info:
                name = f"Saved policy's {score_name(score)}"
                cards.append(Card(name, number(record.validated(score)), "on the same fresh episodes"))
            elif len(record.validations):
                name = "Best validation return" if score == "return" else f"Validation {score_name(score)}"
                remark = f"step {number(record.policy_step)}, on the episodes that chose it"
                cards.append(Card(name, number(record.validated(score)), remark))
            window = f"last {min(100, episodes):.0f}, while exploring" if episodes > 0 else "no episode has ended"
            cards.append(Card(f"Training {score_name(score)}", number(record.final(score)), window))
        limit = record.number("steps")
        is_timed = record.seconds > 0
        speed = f"{number(round(record.steps / record.seconds, 1))} steps a second" if is_timed else ""
        if record.is_offline:
            cards = estimate_cards(record.estimate) if record.estimate else []
            return [*cards, Card("Updates", f"{record.steps:,}"), Card("Time", duration(record.seconds))]
        return [
            *cards,
            Card("Steps", f"{record.steps:,}", f"of {limit:,.0f}" if limit and record.steps < limit else ""),
            Card("Episodes", number(episodes), f"{number(record.progress.last('updates'))} updates" if speed else ""),
            Card("Time", duration(record.seconds), speed),
        ]

    def alerts(self) -> list[Alert]:
        """Returns one alert for all the failed runs, and one for each kind of finding."""
        alerts = finding_alerts(self.findings, with_names=not self.is_single_run)
        if self.is_single_run and (estimate := self.records[0].estimate):
            alerts[:0] = estimate_alerts(estimate)
        if self.failures:
            title = f"{counted(len(self.failures), 'run')} failed"
            alerts.insert(0, Alert(title, list(self.failures.items()), is_failure=True))
        return alerts

    def group_table(self) -> Rows:
        """Returns a row of scores for each group."""
        scores = all_scores(self.groups)
        rows = [["settings", "runs", *self._score_headings(scores)]]
        for group in self.groups:
            estimates = [str(one) for score in scores for one in (group.validated(score), group.final(score))]
            rows.append([group.label, str(len(group.records)), *estimates])
        return without_empty_columns(rows)

    def run_table(self) -> Rows:
        """Returns a row of scores for each run."""
        scores = all_scores(self.groups)
        first, *others = self._score_headings(scores)
        rows = [["run", "seed", "steps", "time", first, "standard error", "policy's step", *others]]
        for record in (record for group in self.groups for record in group.records):
            values = [number(one) for score in scores for one in (record.validated(score), record.final(score))]
            error = rounded_error(record.score.standard_error) if record.score else UNKNOWN
            values[1:1] = [error, number(record.policy_step)]
            seed = str(record.settings.get("seed", UNKNOWN))
            rows.append([record.name, seed, f"{record.steps:,}", duration(record.seconds), *values])
        return without_empty_columns(rows)

    def settings_by_group(self) -> dict[str, dict[str, Any]]:
        """Returns each group's own settings by its label, and then those that all runs share."""
        shared = {
            name: value
            for name, value in self.records[0].settings.items()
            if all(record.settings.get(name) == value for record in self.records)
        }
        own = {group.label: group.settings for group in self.groups if len(self.groups) > 1}
        return own | {"Of this run" if self.is_single_run else "Shared by all runs": shared}

    def _score_headings(self, scores: list[str]) -> list[str]:
        is_biased = not any(record.score for record in self.records)  # if only some are, a note names them
        headings = [f"{phase} {score_name(score)}" for score in scores for phase in ("validation", "training")]
        if any(record.estimate for record in self.records):
            return ["estimated return", *headings[1:]]
        return ["best validation return" if is_biased else "policy's return", *headings[1:]]


def gather(
    records: Sequence[RunLogs], title: str, *, varied: Collection[str] = (), failures: dict[str, str] | None = None
) -> Contents:
    """Returns a report's contents. `varied` names the settings that a sweep compared; `failures`, its failed runs."""
    groups = group_runs(records, varied)
    is_single_run = len(records) == 1
    notes = [note if is_single_run else f"{record.name}: {note}" for record in records for note in record.notes]
    if unfinished := [record.name for record in records if not record.is_finished]:
        notes.append(f"Unfinished, and shown as far as the logs go: {', '.join(unfinished)}.")
    if biased := [record.name for record in records if record.is_score_biased]:
        notes.append(
            f"Not scored on fresh episodes: {', '.join(biased)}. The best validation return stands in, and is biased "
            f"upwards, since it chose the policy. `{as_command('eval')}` gives an unbiased score."
        )
    for group in groups:
        seeds = Counter(str(record.settings.get("seed")) for record in group.records)
        if repeated := [seed for seed, count in seeds.items() if count > 1]:
            notes.append(f"Runs share seed {', '.join(repeated)} ({group.label}), so their interval is too narrow.")
    figures, figure_notes = read_figures(records[0].folder) if is_single_run else ([], [])
    return Contents(
        title=title,
        records=records,
        groups=groups,
        findings=[(record, finding) for record in records for finding in diagnose(record)],
        sections=run_sections(records[0]) if is_single_run else group_sections(groups),
        notes=notes + figure_notes,
        failures=failures or {},
        figures=figures,
    )


def runs_subtitle(records: Sequence[RunLogs]) -> str:
    """Returns words such as "dqn on CartPole-v1, seed 0", or "dqn on CartPole-v1: 5 runs"."""

    def listed(name: str) -> str:
        return ", ".join(dict.fromkeys(shown_setting(record, name, records) for record in records))

    logs = dict.fromkeys(PurePath(str(record.settings.get("data"))).name for record in records)
    what = f"{listed('agent')} on {', '.join(logs) if all(one.is_offline for one in records) else listed('env')}"
    return f"{what}, seed {listed('seed')}" if len(records) == 1 else f"{what}: {counted(len(records), 'run')}"


def score_card(score: Score) -> Card:
    """Returns the card for the saved policy's mean return."""
    value = number(score.mean)
    remark = f"step {score.policy_step:,}, "
    remark += f"on {counted(score.episodes, 'fresh episode')}" if score.episodes else "in validation"
    if score.cut_at:
        remark += f" cut at {score.cut_at:,} steps"
    if score.standard_error > 0:
        value += f" ± {rounded_error(score.standard_error)}"
        remark += "; ± is one standard error"
    return Card("Saved policy's return", value, remark)


def baseline_card(one: Comparison) -> Card:
    """Returns the card for the gain over a baseline."""
    remark = f"{interval_words(one.interval).strip(' ()')}; wins {one.won:.0%} of {counted(one.episodes, 'episode')}"
    value = f"{'+' if one.gain > 0 else ''}{number(one.gain)}"
    name = f"Gain over {baseline_title(one.name).removeprefix('the baseline ')}"
    return Card(name, value, remark.removeprefix("; "), "good" if one.is_clear_win else "bad" if one.gain < 0 else "")


def estimate_cards(estimate: LogEstimate) -> list[Card]:
    """Returns the cards for a policy that is judged from a log."""
    gain = Card("Gain over the log", "no verdict", estimate.doubt, "bad")
    if estimate.verdict:
        value = f"{'+' if estimate.gain > 0 else ''}{number(estimate.gain)}"
        gain = Card(gain.name, value, interval_words(estimate.gain_interval).strip(" ()"), _TONES[estimate.verdict])
    return [
        Card("Estimated return", number(estimate.estimated_return), interval_words(estimate.interval).strip(" ()")),
        Card("Logged return", number(estimate.logged_return), "the mean of the log's episodes"),
        gain,
        Card("Agreement", f"{estimate.agreement:.0%}", "of the logged actions are the policy's too"),
    ]


def estimate_alerts(estimate: LogEstimate) -> list[Alert]:
    """Returns a warning unless the log shows a gain."""
    lines = [estimate.verdict_words(), *estimate.notes, *([] if estimate.verdict else estimate.unsupported_where)]
    titles = {None: "The log cannot judge this policy", "worse": "The policy loses to the logged behaviour"}
    title = titles.get(estimate.verdict, "No gain over the logged behaviour is shown")
    return [] if estimate.verdict == "better" else [Alert(title, [("", line) for line in lines])]


def limit_card(check: LimitCheck) -> Card:
    """Returns the card for a figure that has a limit."""
    remark = f"limit: {bound_words(check)}{interval_words(check.interval)}"
    return Card(
        check.figure, number(check.mean), remark, "bad" if not check.is_met else "good" if check.is_within else ""
    )


def finding_alerts(findings: Sequence[tuple[RunLogs, Finding]], *, with_names: bool) -> list[Alert]:
    """Returns an alert for each kind of finding, with each run's evidence and then the remedies."""
    by_kind: dict[str, list[tuple[RunLogs, Finding]]] = {}
    for record, finding in findings:
        by_kind.setdefault(finding.kind, []).append((record, finding))
    alerts = []
    for found in by_kind.values():
        evidence = [(record.name if with_names else "", finding.evidence) for record, finding in found]
        remedies = dict.fromkeys(("", finding.remedy) for _, finding in found)
        alerts.append(Alert(found[0][1].title, [*evidence, *remedies]))
    return alerts


def without_empty_columns(rows: Rows) -> Rows:
    """Returns the table without the columns in which nothing is known."""
    kept = [index for index in range(len(rows[0])) if not index or any(row[index] != UNKNOWN for row in rows[1:])]
    return [[row[index] for index in kept] for row in rows]
