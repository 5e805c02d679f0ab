"""What results and a training's progress look like in a notebook."""

import itertools
import re
import shutil
import sys
import types
from html.parser import HTMLParser

import pytest
from helpers import QUICK, quick_train, read_rows

import relive
from relive.api import progress

MARKUP = '<b onclick="x">$1$'


class Output(HTMLParser):
    """The tags, texts and dots of an object's HTML."""

    def __init__(self, shown):
        super().__init__()
        self.tags = set()
        self.texts = []
        self.dots = []
        self.html = shown._repr_html_()
        self.feed(self.html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if dict(attributes).get("class") == "dots":
            self.dots.append(dict(attributes)["d"].count("M"))

    def handle_data(self, text):
        self.texts.append(text)

    def after(self, text):
        return self.texts[self.texts.index(text) + 1]


def test_a_result_shows_its_score_and_its_own_episodes_whatever_happens_to_its_folder():
    result = quick_train("CartPole-v1", "run")
    episodes = len(read_rows("run/episodes.csv"))
    shown = Output(result)
    assert float(shown.after("Saved policy's return").split()[0]) == pytest.approx(result.validation_return, rel=1e-3)
    assert (shown.after("Steps"), max(shown.dots)) == ("400", episodes)

    assert max(Output(relive.resume(result, steps=800, progress=False)).dots) > episodes
    assert max(Output(result).dots) == episodes

    shutil.rmtree("run")
    without_logs = Output(result)
    assert without_logs.after("Saved policy's return") == shown.after("Saved policy's return")
    assert not without_logs.dots and "There is no learning curve to show." in without_logs.html


def test_an_evaluation_shows_the_paired_difference():
    def evaluation(returns, **more):
        return relive.Evaluation(returns, [1] * 3, {}, [True] * 3, max_steps=9, distinct_episodes=3, **more)

    shown = Output(evaluation([4.0, 6.0, 11.0], baselines={MARKUP: evaluation([3.0, 4.0, 8.0])}))
    assert "2 [-0.4841, 4.484]" in shown.texts  # the differences are 1, 2 and 3, and t(2) is 4.303
    assert f"baseline {MARKUP}" in shown.texts and "b" not in shown.tags


def test_a_check_shows_the_users_text_as_text():
    shown = Output(relive.CheckResult([relive.Problem("kind", MARKUP, "Fix it.")], notes=[MARKUP]))
    assert {MARKUP, f"Note: {MARKUP}", ": Fix it."} <= set(shown.texts) and "b" not in shown.tags
    assert "No problems found." in Output(relive.CheckResult([])).texts


def test_a_report_shows_its_groups_and_styles_nothing_else_in_the_notebook():
    runs = [quick_train("CartPole-v1", f"run{gamma}", steps=100, gamma=gamma) for gamma in (0.5, 0.9)]
    shown = Output(relive.report(runs))
    assert {"gamma=0.5", "gamma=0.9", "The whole report is report.html."} <= set(shown.texts)
    assert not shown.tags & {"html", "body", "script"}
    style = re.sub(r"/\*.*?\*/|@media[^{]*\{", "", re.search(r"(?s)<style>(.*)</style>", shown.html)[1])
    selectors = [one.strip() for rule in re.findall(r"([^{}]+)\{", style) for one in rule.split(",")]
    assert len(selectors) > 50 and [one for one in selectors if not re.match(r"(div|body)?\.relive\b", one)] == []


@pytest.fixture
def outputs(monkeypatch):
    """Stands in for a Jupyter kernel. Each of the cell's outputs is the list of what it has held."""
    outputs = []

    def display(bundle, raw, display_id):
        outputs.append(history := [bundle])
        return types.SimpleNamespace(update=lambda bundle, raw: history.append(bundle))

    shell = types.SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=display))
    return outputs


def test_progress_is_one_output_that_is_updated_in_place(capsys, outputs, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(progress, "perf_counter", lambda: next(ticks) / 8)
    events = []
    relive.train("CartPole-v1", on_event=events.append, **QUICK)
    (history,) = outputs
    assert 2 < len(history) < len(events) / 2
    assert history[-1]["text/plain"].startswith("step 400/400") and 'value="1.0"' in history[-1]["text/html"]
    printed = capsys.readouterr()
    assert "steps/s" not in printed.out + printed.err
    assert "Training dqn on CartPole-v1" in printed.out and "Finished at step 400" in printed.out


def test_nothing_is_shown_without_progress(capsys, outputs):
    quick_train("CartPole-v1", "run", steps=50)
    assert (outputs, capsys.readouterr().out) == ([], "")
