"""What a report says about one run or several, before it is laid out."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from relive.reporting.charts.chart import Section
from relive.reporting.charts.curves import all_scores, group_sections, run_sections
from relive.reporting.diagnosis import Finding, diagnose
from relive.reporting.figures.load import ReportFigure, read_figures
from relive.reporting.formatting import UNKNOWN, counted, duration, number, rounded_error, score_name
from relive.reporting.groups import Group, group_runs, shown_setting
from relive.reporting.load_runs import Record, Score

_FEW_RUNS = 5

Rows = list[list[str]]  # the first holds the headings


@dataclass(frozen=True)
class Contents:
    title: str
    records: Sequence[Record]
    groups: list[Group]
    findings: list[tuple[Record, Finding]]
    sections: list[Section]
    notes: list[str]
    failures: dict[str, str]  # the cause, for each of a sweep's runs that failed
    exhibits: list[ReportFigure]

    @property
    def subtitle(self) -> str:
        def listed(name: str) -> str:
            return ", ".join(dict.fromkeys(shown_setting(record, name, self.records) for record in self.records))

        what = f"{listed('agent')} on {listed('env')}"
        if len(self.records) == 1:
            return f"{what}, seed {listed('seed')}"
        return f"{what}: {counted(len(self.records), 'run')} in {counted(len(self.groups), 'group')}"

    def headline(self) -> list[tuple[str, str, str]]:
        """A lone run's main figures, each with its name and a remark."""
        (record,) = self.records
        episodes, limit = record.episodes.last("episode"), record.number("steps")
        figures = []
        for score in record.scores:
            if score == "return" and record.score:
                figures.append(_score_figure(record.score))
            elif len(record.validations):
                name = "Best validation return" if score == "return" else f"Validation {score_name(score)}"
                remark = f"step {number(record.policy_step)}, on the episodes that chose it"
                figures.append((name, number(record.validated(score)), remark))
            window = f"last {min(100, episodes):.0f}, while exploring" if episodes > 0 else "no episode has ended"
            figures.append((f"Training {score_name(score)}", number(record.final(score)), window))
        speed = f"{number(round(record.steps / record.seconds, 1))} steps a second" if record.seconds > 0 else ""
        return [
            *figures,
            ("Steps", f"{record.steps:,}", f"of {limit:,.0f}" if limit and record.steps < limit else ""),
            ("Episodes", number(episodes), f"{number(record.progress.last('updates'))} updates" * bool(speed)),
            ("Time", duration(record.seconds), speed),
        ]

    def group_table(self) -> Rows:
        scores = all_scores(self.groups)
        rows = [["settings", "runs", *self._score_headings(scores)]]
        for group in self.groups:
            estimates = [str(one) for score in scores for one in (group.validated(score), group.final(score))]
            rows.append([group.label, str(len(group.records)), *estimates])
        return _without_empty_columns(rows)

    def run_table(self) -> Rows:
        scores = all_scores(self.groups)
        first, *others = self._score_headings(scores)
        rows = [["run", "seed", "steps", "time", first, "standard error", "policy's step", *others]]
        for record in (record for group in self.groups for record in group.records):
            values = [number(one) for score in scores for one in (record.validated(score), record.final(score))]
            error = rounded_error(record.score.standard_error) if record.score else UNKNOWN
            values[1:1] = [error, number(record.policy_step)]
            seed = str(record.settings.get("seed", UNKNOWN))
            rows.append([record.name, seed, f"{record.steps:,}", duration(record.seconds), *values])
        return _without_empty_columns(rows)

    def _score_headings(self, scores: list[str]) -> list[str]:
        is_biased = not any(record.score for record in self.records)  # of a mixture, a note names the biased
        headings = [f"{phase} {score_name(score)}" for score in scores for phase in ("validation", "training")]
        return ["best validation return" if is_biased else "policy's return", *headings[1:]]


def _score_figure(score: Score) -> tuple[str, str, str]:
    has_error = score.standard_error > 0
    value = number(score.mean) + (f" ± {rounded_error(score.standard_error)}" if has_error else "")
    remark = f"step {score.policy_step:,}, on {counted(score.episodes, 'fresh episode')}"
    remark += f" cut at {score.cut_at:,} steps" if score.cut_at else ""
    return "Saved policy's return", value, remark + ("; ± is one standard error" if has_error else "")


def gather(
    records: Sequence[Record], title: str, varied: Collection[str] = (), failures: dict[str, str] | None = None
) -> Contents:
    groups, is_lone = group_runs(records, varied), len(records) == 1
    findings = [(record, finding) for record in records for finding in diagnose(record)]
    notes = [note if is_lone else f"{record.name}: {note}" for record in records for note in record.notes]
    if unfinished := [record.name for record in records if not record.is_finished]:
        notes.append(f"Unfinished, and shown as far as the logs go: {', '.join(unfinished)}.")
    if biased := [record.name for record in records if record.is_score_biased]:
        notes.append(
            f"Not scored on fresh episodes: {', '.join(biased)}. The best validation return stands in, and includes "
            "the luck that chose it. `relive eval` gives a fair score."
        )
    for group in groups:
        seeds = Counter(str(record.settings.get("seed")) for record in group.records)
        if repeated := [seed for seed, count in seeds.items() if count > 1]:
            notes.append(f"Runs share seed {', '.join(repeated)} ({group.label}), so their interval is too narrow.")
    sections = run_sections(records[0]) if is_lone else group_sections(groups)
    exhibits, faults = read_figures(records[0].folder) if is_lone else ([], [])
    return Contents(title, records, groups, findings, sections, notes + faults, failures or {}, exhibits)


def table_caption(groups: Sequence[Group]) -> str:
    caption = (
        "Interquartile mean over runs [95% bootstrap interval]. "
        "Training figures are of each run's last 100 episodes, and the others of its saved policy."
    )
    if any(1 < len(group.records) < _FEW_RUNS for group in groups):
        caption += f" With fewer than {_FEW_RUNS} runs, an interval understates the uncertainty."
    return caption


def _without_empty_columns(rows: Rows) -> Rows:
    kept = [index for index in range(len(rows[0])) if not index or any(row[index] != UNKNOWN for row in rows[1:])]
    return [[row[index] for index in kept] for row in rows]
