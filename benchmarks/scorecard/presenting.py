"""The scorecard's tables and figures, from saved outcomes."""

import math
import statistics
import sys
from pathlib import Path

import numpy as np
from tasks import ENTRANTS, LIMIT_SECONDS, MARKED_ENTRANTS, MARKED_GROUPS, RACERS, TASKS

sys.path.append(str(Path(__file__).resolve().parents[1]))
from marks import GROUPS

PROBLEMS = [name for group in MARKED_GROUPS for name in GROUPS[group]]
RACES = [name for name, task in TASKS.items() if not task.steps]
OUTSIDE = [name for name, task in TASKS.items() if task.steps]
COLOURS = ("#0072b2", "#d55e00", "#e69f00", "#009e73", "#cc79a7")
RESAMPLES, Z = 2000, 1.96


def outcomes(rows, task, entrant):
    return sorted(
        (row for row in rows if (row["task"], row["entrant"]) == (task, entrant)), key=lambda row: row["seed"]
    )


def times(found):
    """A run that never solved its task counts as the limit, which flatters it."""
    return [min(row["seconds"], LIMIT_SECONDS) if row["solved"] else LIMIT_SECONDS for row in found]


def resampled_log_means(found, rng):
    return rng.choice(np.log(times(found)), (RESAMPLES, len(found))).mean(1)


def wilson(hits, count):
    """A 95% interval for a share."""
    middle, half = hits + Z**2 / 2, Z * math.sqrt(hits * (count - hits) / count + Z**2 / 4)
    return max(0, middle - half) / (count + Z**2), (middle + half) / (count + Z**2)


def rounded(seconds):
    return f"{seconds:.{int(seconds < 9.95)}f}"


def race_cell(found):
    if not found:
        return ""
    solved = sum(row["solved"] for row in found)
    seconds = f"{'over ' * (solved < len(found))}{rounded(statistics.geometric_mean(times(found)))} s"
    if solved and len(found) > 1:
        low, high = np.exp(np.percentile(resampled_log_means(found, np.random.default_rng(0)), (2.5, 97.5)))
        seconds += f" ({rounded(low)}–{rounded(high)})"
    return f"{solved}/{len(found)}, {seconds}"


def share_cell(found):
    solved = sum(row["solved"] for row in found)
    return "{}/{} ({:.0%}–{:.0%})".format(solved, len(found), *wilson(solved, len(found))) if found else ""


def ratio_cell(rows, entrant):
    """The geometric mean over the tasks that both ran, with seeds resampled within each."""
    pairs = [(outcomes(rows, task, entrant), outcomes(rows, task, "relive")) for task in RACES]
    pairs, rng = [pair for pair in pairs if all(pair)], np.random.default_rng(0)
    if entrant == "relive" or not pairs:
        return ""
    mean = np.mean([np.log(times(theirs)).mean() - np.log(times(ours)).mean() for theirs, ours in pairs])
    text = f"**{math.exp(mean):.1f}×**"
    if min(len(theirs) for theirs, _ in pairs) > 1:
        draws = np.mean([resampled_log_means(a, rng) - resampled_log_means(b, rng) for a, b in pairs], 0)
        text += " ({:.1f}–{:.1f})".format(*np.exp(np.percentile(draws, (2.5, 97.5))))
    return text + f", on {len(pairs)} of the tasks" * (len(pairs) < len(RACES))


def score_cell(found, key="score"):
    if not (scores := [row[key] for row in found]):
        return "not run"
    return f"**{statistics.fmean(scores):.2f}** ({min(scores):.2f} to {max(scores):.2f})".replace("-", "−")


def scores_table(rows, tasks):
    def line(task):
        ours, *others = (outcomes(rows, task, one) for one in TASKS[task].entrants)
        sizes = [f"{TASKS[task].steps:,}", str(min(map(len, (ours, *others))))]
        return [
            f"`{TASKS[task].env_id}`",
            *sizes,
            score_cell(ours),
            score_cell(ours, "last_score"),
            *map(score_cell, others),
        ]

    peers = map(ENTRANTS.get, TASKS[tasks[0]].entrants[1:])
    return table(
        ["mean return, and its range", "steps", "seeds", "relive", "its last weights", *peers], map(line, tasks)
    )


def mean_marks(rows, group, entrant):
    """For each seed that every problem has run. A mark below 0 counts as 0, since a user would keep the rule."""
    marks = [{row["seed"]: row["mark"] for row in outcomes(rows, name, entrant)} for name in GROUPS[group]]
    seeds = set.intersection(*map(set, marks))
    return [{"mark": statistics.fmean(max(0, by_seed[seed]) for by_seed in marks)} for seed in seeds]


def marks_table(rows, group):
    lines = [
        [f"`{Path(name).name}`", *(score_cell(outcomes(rows, name, one), "mark") for one in MARKED_ENTRANTS)]
        for name in GROUPS[group]
    ]
    means = (score_cell(mean_marks(rows, group, one), "mark") for one in MARKED_ENTRANTS)
    lines.append(["the mean, with marks below 0 counted as 0", *means])
    return table(["mean mark, and its range", *map(ENTRANTS.get, MARKED_ENTRANTS)], lines)


def table(heading, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])


def racers_in(rows):
    return [one for one in RACERS if any(outcomes(rows, task, one) for task in RACES)]


def races_table(rows):
    racers = racers_in(rows)
    races = [
        [f"{task}, to {TASKS[task].threshold:g}".replace("-", "−")]
        + [race_cell(outcomes(rows, task, one)) for one in racers]
        for task in RACES
    ]
    everything = ([row for task in RACES for row in outcomes(rows, task, one)] for one in racers)
    races.append(["all runs solved", *map(share_cell, everything)])
    races.append(["relive is sooner by", *(ratio_cell(rows, one) for one in racers)])
    return table(["seeds solved, and seconds", *map(ENTRANTS.get, racers)], races)


def tables(rows):
    marks = {group: marks_table(rows, group) for group in MARKED_GROUPS}
    return marks | {"races": races_table(rows), "outside": scores_table(rows, OUTSIDE)}


def with_tables(page, rows):
    """Each goes between a comment that names it and the next comment."""
    for name, text in tables(rows).items():
        before, mark, rest = page.partition(f"<!-- {name} -->\n")
        page = f"{before}{mark}\n{text}\n\n{rest[rest.index('<!--') :]}"
    return page


def draw_races(rows, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 5), layout="constrained")
    racers = racers_in(rows)
    span = 0.8 * min((row["seconds"] for row in rows if row.get("solved")), default=5), 1.3 * LIMIT_SECONDS
    for axes, task in zip(figure.subplots(2, 3, sharex=True, sharey=True).flat, RACES, strict=True):
        for place, (entrant, colour) in enumerate(zip(racers, COLOURS, strict=False)):
            found = outcomes(rows, task, entrant)
            for order, (row, seconds) in enumerate(zip(found, times(found), strict=True)):
                height = place + 0.12 * (order - (len(found) - 1) / 2)
                axes.plot(seconds, height, "o" if row["solved"] else "x", color=colour, markersize=5)
        axes.set(title=task, xscale="log", xlim=span, ylim=(len(racers) - 0.5, -0.5))
        axes.set_xticks([3, 15, 60, 300], ["3 s", "15 s", "1 min", "5 min"])
        axes.set_yticks(range(len(racers)), [ENTRANTS[one] for one in racers])
        axes.minorticks_off()
        axes.grid(axis="x", color="0.9")
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(
        "Time to solve, on one core. Each mark is a seed, and × is one that did not solve it.", fontsize=10
    )
    figure.savefig(path, dpi=110)


def draw_marks(rows, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    sizes, lowest = [len(GROUPS[group]) for group in MARKED_GROUPS], -0.5
    panels = figure.subplots(1, 2, sharey=True, width_ratios=sizes)
    titles = ("The defaults were developed on these", "and not on these")
    for axes, group, title in zip(panels, MARKED_GROUPS, titles, strict=True):
        for shift, entrant, colour in zip((-0.15, 0.15), MARKED_ENTRANTS, COLOURS, strict=False):
            found = [(i, row["mark"]) for i, name in enumerate(GROUPS[group]) for row in outcomes(rows, name, entrant)]
            places, marks = np.reshape(found, (-1, 2)).T
            axes.plot(places + shift, marks.clip(lowest), "o", color=colour, markersize=5, label=ENTRANTS[entrant])
        axes.set_xticks(range(len(GROUPS[group])), [Path(name).name for name in GROUPS[group]], rotation=60)
        axes.set_yticks([lowest, 0, 1], ["far worse", "the obvious rule", "the best policy"])
        axes.set_title(title, fontsize=10)
        axes.grid(axis="y", color="0.85")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper left", ncols=2, frameon=False)
    figure.supxlabel("After 50,000 steps, with no tuning. Each dot is a seed.", fontsize=10)
    figure.savefig(path, dpi=110)
