"""What a report shows of noisy layers, priorities, Boltzmann exploration, a categorical head and presets."""

from pathlib import Path

import pytest
from helpers import read_rows
from run_tools import train

from relive.reporting.charts.curves import run_sections
from relive.reporting.groups import group_runs
from relive.reporting.load_runs import read_records

BRIEF = dict(steps=120, warmup_steps=40, log_every_steps=30, executor="eager", validation=False, tensorboard=False)


def test_each_new_column_is_charted_under_a_title():
    train("run", agent="rainbow", **BRIEF, exploration="boltzmann", hidden=(8, 8), report=True)
    rows, sections = read_rows("run/progress.csv"), {one.key: one for one in run_sections(*read_records(["run"]))}
    (ratios,) = sections["noise"].charts
    columns = [name for name in rows[-1] if name.startswith("snr_layer_")]
    assert len(columns) >= 3
    for number, (series, column) in enumerate(zip(ratios.series, columns, strict=True), 1):
        assert series.label == f"layer {number}"
        assert series.y.tolist() == pytest.approx([row[column] for row in rows])

    drawn = {chart.title: chart.series[0].y[-1] for chart in sections["learning"].charts}
    assert not drawn.keys() & rows[-1].keys()  # no column's bare name
    titles = {
        "temperature": "Exploration, temperature",
        "priority": "Mean priority of sampled transitions",
        "priority_beta": "Importance weights, β",
        "value_max": "Highest atom of the value distribution",
    }
    assert [drawn[title] for title in titles.values()] == pytest.approx([rows[-1][name] for name in titles])
    assert "Signal-to-noise ratio" in Path("run/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "name, values, labels",
    [
        ("agent", ("dqn", "nature-dqn", "rainbow"), ["agent=dqn", "agent=nature-dqn", "agent=rainbow"]),
        ("noisy", (False, True), ["noisy=false", "noisy=true"]),
    ],
)
def test_groups_are_labelled_by_what_was_chosen_and_not_by_what_follows(name, values, labels):
    for value in values:
        train(f"runs/{value}", **BRIEF | {name: value, "steps": 1})
    assert [group.label for group in group_runs(read_records(["runs"]))] == labels
