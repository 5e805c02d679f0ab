"""The scorecard's tables and figure, from saved outcomes."""

import math
import statistics

import numpy as np
from tasks import ENTRANTS, LIMIT_SECONDS, TASKS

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


def race_cell(found):
    if not found:
        return "not run"
    solved = sum(row["solved"] for row in found)
    seconds = f"{'over ' * (solved < len(found))}{statistics.geometric_mean(times(found)):.0f} s"
    if solved and len(found) > 1:
        low, high = np.exp(np.percentile(resampled_log_means(found, np.random.default_rng(0)), (2.5, 97.5)))
        seconds += f" ({low:.0f}–{high:.0f})"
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


def table(heading, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])


def tables(rows):
    racers = TASKS[RACES[0]].entrants
    races = [
        [f"{task}, to {TASKS[task].threshold:g}".replace("-", "−")]
        + [race_cell(outcomes(rows, task, one)) for one in racers]
        for task in RACES
    ]
    everything = ([row for task in RACES for row in outcomes(rows, task, one)] for one in racers)
    races.append(["all runs solved", *map(share_cell, everything)])
    races.append(["relive is sooner by", *(ratio_cell(rows, one) for one in racers)])
    return {
        "races": table(["seeds solved, and seconds", *map(ENTRANTS.get, racers)], races),
        "outside": scores_table(rows, [task for task in OUTSIDE if TASKS[task].is_untouched]),
        "mended": scores_table(rows, [task for task in OUTSIDE if not TASKS[task].is_untouched]),
    }


def with_tables(page, rows):
    """Each goes between a comment that names it and the next comment."""
    for name, text in tables(rows).items():
        before, mark, rest = page.partition(f"<!-- {name} -->\n")
        page = f"{before}{mark}\n{text}\n\n{rest[rest.index('<!--') :]}"
    return page


def draw(rows, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 5), layout="constrained")
    span = 0.8 * min((row["seconds"] for row in rows if row.get("solved")), default=5), 1.3 * LIMIT_SECONDS
    racers = TASKS[RACES[0]].entrants
    for axes, task in zip(figure.subplots(2, 3, sharex=True, sharey=True).flat, RACES, strict=True):
        for place, (entrant, colour) in enumerate(zip(racers, COLOURS, strict=True)):
            found = outcomes(rows, task, entrant)
            for order, (row, seconds) in enumerate(zip(found, times(found), strict=True)):
                height = place + 0.12 * (order - (len(found) - 1) / 2)
                axes.plot(seconds, height, "o" if row["solved"] else "x", color=colour, markersize=5)
        axes.set(title=task, xscale="log", xlim=span, ylim=(len(racers) - 0.5, -0.5))
        axes.set_xticks([5, 20, 60, 180, 600], ["5 s", "20 s", "1 min", "3 min", "10 min"])
        axes.set_yticks(range(len(racers)), [ENTRANTS[one] for one in racers])
        axes.minorticks_off()
        axes.grid(axis="x", color="0.9")
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(
        "Time to solve, on one core. Each mark is a seed, and × is one that did not solve it.", fontsize=10
    )
    figure.savefig(path, dpi=110)
