"""Reports on logs that are written here, so that every figure in them is known."""

import itertools
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from browser import browsing, needs_chromium
from helpers import command
from PIL import Image

from relive.builder.config import configure
from relive.core.run_dir import RunFolder
from relive.reporting.charts.chart import COLOURS, Chart, Section, Series
from relive.reporting.contents import gather
from relive.reporting.groups import BOOKKEEPING
from relive.reporting.load_runs import read_records
from relive.reporting.notebook import Summary
from relive.reporting.page import page_html
from relive.reporting.statistics import estimate, estimate_curve
from relive.reporting.write import write_run_report
from relive.training.settings import RunSettings

MARKUP = "<b>x</b>"


def write_run(path, returns, seconds_per_step=0.01, info="", log_every=10, **settings):
    """Episodes take 10 steps. The info key, if any, is twice the return."""
    path = Path(path)
    path.mkdir(parents=True)
    (path / "config.toml").write_text(
        configure({}, {"env": "Game-v0", "steps": 10 * len(returns) or 1} | settings).toml(), encoding="utf-8"
    )
    scales = {"return": 1} | ({f"info_{info}": 2} if info else {})
    sums = [0, *itertools.accumulate(returns)]
    episodes = [["episode", "step", "length", *scales, *(f"{name}_mean100" for name in scales)]]
    progress = [["step", "episodes", "seconds", "loss", *scales]]
    for count, value in enumerate(returns, 1):
        mean100 = (sums[count] - sums[max(0, count - 100)]) / min(count, 100)
        episodes.append(
            [count, 10 * count, 10, *(one * scale for one in (value, mean100) for scale in scales.values())]
        )
        if count % log_every == 0:
            mean = (sums[count] - sums[count - log_every]) / log_every
            progress.append(
                [10 * count, count, 10 * count * seconds_per_step, "", *(mean * s for s in scales.values())]
            )
    validations = [["step", *(f"validation_{name}" for name in scales), "validation_best", "policy_step"]]
    if len(returns):
        best = max(returns)
        validations.append([10 * len(returns), *(best * scale for scale in scales.values()), best, 10 * len(returns)])
    for name, rows in dict(episodes=episodes, progress=progress, validation=validations).items():
        (path / f"{name}.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
    if len(returns):
        write_score(path, **{"return": max(returns), "policy_step": 10 * len(returns)})
    return path


def contents_of(*paths):
    return gather(read_records(paths), "title")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.attributes = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts.append(text)


def plain_iqm(values):
    cut = len(values) // 4
    return statistics.fmean(sorted(values)[cut : len(values) - cut])


def write_score(run, **changes):
    score = dict(format=4, step=200, policy_step=1200, standard_error=1.2345, episodes=40, cut_at=None)
    (run / "score.json").write_text(json.dumps(score | {"return": 12.5} | changes))


def test_the_policys_score_is_that_on_fresh_episodes():
    write_score(write_run("run", [1, 42, 3]), cut_at=5000)
    said = command("report", "run", "--json")
    assert said.json["groups"][0]["validation"]["return"]["iqm"] == 12.5 and not said.json["notes"]
    texts = Page(Path("run/report.html").read_text(encoding="utf-8")).texts
    value, remark = texts[texts.index("Saved policy's return") + 1 :][:2]
    assert value == "12.5 ± 1.2" and "step 1,200, on 40 fresh episodes cut at 5,000 steps" in remark
    assert contents_of("run").run_table()[1][-4:-1] == ["12.5", "1.2", "1,200"]


@pytest.mark.parametrize("error", [None, 0.0, float("nan")])
def test_a_score_without_a_spread_shows_no_error(error):
    write_score(write_run("run", [1, 42, 3]), standard_error=error)
    assert contents_of("run").headline()[0][1] == "12.5"


@pytest.mark.parametrize("text", [None, "{", "[]", '{"return": "high"}'])
def test_the_best_validation_is_not_passed_off_as_the_policys_score(text):
    write_run("fair", [1, 42, 3], seed=1)
    run = write_run("lucky", [1, 42, 3])
    (run / "score.json").unlink()
    if text:
        (run / "score.json").write_text(text)
    alone = contents_of("lucky")
    assert alone.headline()[0][:3] == ("Best validation return", "42", "step 30, on the episodes that chose it")
    assert ("score.json cannot be read" in alone.notes[0]) == bool(text)
    assert "Not scored on fresh episodes: lucky." in contents_of("fair", "lucky").notes[-1]


def test_the_interquartile_mean_ignores_a_lucky_and_an_unlucky_seed():
    assert estimate([1000, 2, 3, -500]).iqm == 2.5
    assert estimate([1, 2, 6]).iqm == 3
    assert str(estimate([7, np.nan])) == "7"
    assert str(estimate([])) == "-"


def test_the_interval_is_that_of_all_possible_resamples():
    scores = [3.0, 1.0, 10.0, 4.0, 8.0, 6.5]
    exact = np.percentile([plain_iqm(draw) for draw in itertools.product(scores, repeat=6)], [2.5, 97.5])
    found = estimate(scores)
    assert [found.low, found.high] == pytest.approx(exact, abs=0.3)
    assert estimate(scores[::-1]) == found


def test_the_interval_covers_the_truth_about_as_often_as_it_says():
    _, low, high = estimate_curve(np.random.default_rng(1).normal(size=(20, 1000)))
    assert 0.90 < np.mean((low < 0) & (high > 0)) < 0.98


def test_runs_are_grouped_by_the_settings_that_matter():
    for seed, (gamma, score) in enumerate([(0.9, 1), (0.9, 2), (0.9, 3), (0.9, 100), (0.5, 7)]):
        write_run(f"runs/run_{seed}", [score] * 20, gamma=gamma, seed=seed, log_every_steps=seed + 1, threads=seed + 1)
    done = command("report", "runs", "runs/run_0", "--json")
    groups = [(one["settings"], len(one["runs"]), one["training"]["return"]["iqm"]) for one in done.json["groups"]]
    assert groups == [({"gamma": 0.5}, 1, 7), ({"gamma": 0.9}, 4, 2.5)]
    assert done.json["report"] == "report.html"
    assert {"gamma=0.5", "gamma=0.9"} <= set(Page(Path("report.html").read_text(encoding="utf-8")).texts)
    with Image.open("report_return.png") as picture:
        colours = {"#{:02x}{:02x}{:02x}".format(*rgb) for _, rgb in picture.convert("RGB").getcolors(2**24)}
    assert [colour in colours for colour in COLOURS[:3]] == [True, True, False]


def test_bookkeeping_names_real_settings():
    assert RunSettings.describe().keys() >= BOOKKEEPING


def test_labels_leave_out_settings_that_follow_from_others():
    write_run("a", [1] * 10, epsilon_decay_steps=20, env_kwargs={"size": 3, "same": 1})
    write_run("b", [1] * 20, epsilon_decay_steps=40, env_kwargs={"size": 4, "same": 1}, optimizer="rmsprop")
    assert [group.label for group in contents_of("a", "b").groups] == [
        "env_kwargs.size=3, steps=100, optimizer=adam",
        "env_kwargs.size=4, steps=200, optimizer=rmsprop",
    ]


def test_long_labels_say_only_what_is_unusual():
    for name, settings in dict(a={}, b=dict(gamma=0.5, tau=1), c=dict(n_step=1, double=False)).items():
        write_run(name, [1], **settings)
    labels = {group.records[0].name: group.label for group in contents_of("a", "b", "c").groups}
    assert labels == dict(a="the commonest settings", b="gamma=0.5, tau=1.0", c="n_step=1, double=false")


def test_curves_against_steps_and_time_keep_a_run_that_ended_early():
    write_run("quick", [10] * 20, seconds_per_step=0.01, steps=400, stop_at=10, info="cost")
    write_run("slow", [2] * 40, seconds_per_step=0.1, steps=400, stop_at=10, info="cost", seed=1)
    contents = contents_of("quick", "slow")
    for section, scale in zip(contents.sections, (1, 2), strict=False):
        (by_steps,), (by_time,) = (chart.series for chart in section.charts[:2])
        assert (by_steps.x[-1], by_time.x[-1]) == (400, 40)
        for series in (by_steps, by_time):
            assert [set(part) for part in (series.y, *series.band)] == [{6 * scale}, {2 * scale}, {10 * scale}]
    assert contents.notes == []
    assert dict(zip(*contents.group_table(), strict=True))["validation cost"] == "12 [4, 20]"


def test_a_training_curve_is_the_mean_of_ten_episodes_or_more():
    for seed in (0, 1):
        write_run(f"runs/{seed}", list(range(30)), seed=seed)
    (series,) = contents_of("runs").sections[0].charts[0].series
    assert series.y.tolist() == [statistics.fmean(range(max(0, end - 10), end)) for end in range(1, 31)]


def test_environments_do_not_share_charts_and_a_repeated_seed_is_noted():
    for name, env in dict(a="v1/game.py:Game", b="Other-v0", c="Other-v0").items():
        write_run(name, [1] * 10, env=env)
    contents = contents_of("a", "b", "c")
    assert {"game.py:Game: Return", "Other-v0: Return"} <= {section.title for section in contents.sections}
    assert ["share seed 0" in note for note in contents.notes] == [True]


def test_a_point_is_drawn_where_the_axes_say():
    chart = Chart("", "", [Series("", np.array([0.0, 40, 100]), np.array([-2.0, 4, 6]))])
    svg = Summary("", sections=[Section("", "", "", [chart])]).html()
    x, y = map(float, re.search(r'class="line" d="M[^L]+L([^L]+)L', svg)[1].split())
    assert x == float(re.search(r'<text x="([\d.]+)"[^>]*>40<', svg)[1])
    assert re.search(rf'class="grid" d="M\d+ {y}H\d+"/>\s*<text [^>]*y="{y}"[^>]*>4<', svg)


@pytest.mark.parametrize("count", [30, 30_000])
def test_a_half_written_last_line_is_left_out(count):
    run = write_run("run", [1] * (count - 10) + [11] * 10, steps=10**6)
    for name in ("episodes.csv", "progress.csv"):
        with (run / name).open("a") as file:
            file.write("999999,999999,10,5,5")  # as many cells as a whole row
    (record,) = (contents := contents_of(run)).records
    assert (record.steps, record.final("return")) == (10 * count, pytest.approx(1 + 100 / min(count, 100)))
    assert contents.notes == ["Unfinished, and shown as far as the logs go: run."]


def test_a_long_run_gives_a_small_page_whose_curve_counts_every_episode():
    run = write_run("run", [0, 0, 0, 100] * 25_000, log_every=100)
    write_run_report(RunFolder(run))
    assert (run / "report.html").stat().st_size < 200_000
    assert "100,000" in Page((run / "report.html").read_text(encoding="utf-8")).texts
    shutil.copytree(run, "copy")
    assert set(contents_of(run, "copy").sections[0].charts[0].series[0].y) == {25}


@pytest.mark.parametrize("returns", [[], [0], [-5] * 3, [1e-9, 2e-9] * 10, [1e30, -1e30] * 10, [1e9, 1e9 + 1e-6] * 10])
def test_any_amount_and_size_of_returns_can_be_drawn(returns):
    write_run("a", returns)
    write_run("b", returns, seed=1)
    for paths in (["a"], ["a", "b"]):
        html = page_html(contents_of(*paths))
        assert not re.search(r"\b(nan|inf)\b", html)
        assert ("<figure>" in html) == bool(returns)


def test_logs_saved_by_a_spreadsheet_are_read_and_damage_is_named():
    run = write_run("run", [1, 2, 3])
    header, *rows = (run / "episodes.csv").read_text().splitlines()
    (run / "episodes.csv").write_bytes("\r\n".join([header, *rows[::-1], "total,6", ""]).encode("utf-8-sig"))
    (run / "validation.csv").unlink()
    contents = contents_of(run)
    assert contents.records[0].episodes["return"].tolist() == [1, 2, 3]
    assert contents.notes == [
        "validation.csv is missing.",
        "episodes.csv has rows that cannot be read, and are left out: 1.",
    ]


def test_a_report_that_cannot_be_written_does_not_fail_the_training():
    folder = RunFolder(write_run("run", [1]))
    folder.report.mkdir()
    (notice,) = write_run_report(folder)
    assert notice.startswith("The report was not written. Could not write")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "absent"], "absent does not exist"),
        (["empty"], "empty is not a run and holds none"),
        (["run/episodes.csv"], "is a file, not a folder"),
        (["run", "--out", "run/config.toml"], "ending in .html"),
        (["semicolons"], "has no column called step"),
    ],
)
def test_mistakes_name_their_cause(words, message):
    write_run("run", [1])
    Path("empty").mkdir()
    (write_run("semicolons", [1]) / "episodes.csv").write_text("episode;step\n1;10\n")
    done = command("report", *words)
    assert done.status == 2 and message in done.err


def test_a_report_needs_no_torch_and_runs_no_code_and_a_trainings_needs_no_matplotlib():
    Path("game.py").write_text("open('imported', 'w')")
    write_run("run", [1, 2], env="game.py:Game")
    script = """if True:
        import sys
        sys.modules["torch"] = None
        from relive.reporting.write import write_run_report
        from relive.cli.main import main
        from relive.core.run_dir import RunFolder
        assert write_run_report(RunFolder("run")) == [] and "matplotlib" not in sys.modules
        assert main(["report", "run", "--out", "new/page.html"]) == 0 and "matplotlib.pyplot" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)
    assert sorted(os.listdir("new")) == ["page.html", "page_learning.png", "page_return.png"]
    assert not Path("imported").exists()


@pytest.fixture
def marked_up_pages():
    """A run's page and a comparison, with markup and broken mathtext wherever a user's text can go."""
    if os.name == "nt":
        pytest.skip("Windows allows no < in a folder's name")
    for seed, folder in enumerate([MARKUP, "other/b>"]):  # a name with a slash is two folders
        note = f"{MARKUP}$\\frac{{$日本{seed}"
        write_run(folder, [0, 1] * 10, info=MARKUP, env=f"{MARKUP}-v0", env_kwargs={"_<i>": note})
    Path("one.html").write_text(page_html(gather(read_records([MARKUP]), MARKUP)), encoding="utf-8")
    assert command("report", MARKUP, "other", "--out", "two.html").status == 0
    return ["one.html", "two.html"]


def check_is_text(html):
    page = Page(html)
    assert not page.tags & {"b", "i", "script", "img", "iframe"}
    assert MARKUP in page.texts and f"{MARKUP}-v0" in page.texts
    assert [value for name, value in page.attributes if name in ("src", "href")] == ["data:,"]


def test_users_text_stays_text(marked_up_pages):
    for name in marked_up_pages:
        check_is_text(Path(name).read_text(encoding="utf-8"))
    assert len(list(Path().glob("two_*.png"))) == 3


@needs_chromium
def test_a_browser_logs_no_error_and_fetches_nothing(marked_up_pages, tmp_path):
    # The page's policy turns any attempt to fetch into a console error. The spoiled page shows that one is noticed.
    Path("spoiled.html").write_bytes(Path("one.html").read_bytes().replace(b"<main>", b'<main><img src="x.png">'))
    with browsing(tmp_path) as visit:
        assert visit("spoiled.html")[1]
        for name in marked_up_pages:
            document, console, requests = visit(name)
            assert (console, requests) == ([], [f"/{name}"])
            check_is_text(document)


def test_help_loads_no_template_engine():
    script = "import sys; sys.modules['jinja2'] = None; from relive.cli.main import main; main(['--help'])"
    assert "report" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_a_name_that_is_not_utf8_still_gives_a_page():
    write_run("run", [1, 2])
    assert "caf?" in Page(page_html(gather(read_records(["run"]), "caf\udce9"))).texts
