"""The manual's Python runs, its commands and config files are valid, and its links lead somewhere."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from helpers import quick_train
from manual_tools import PAGES, ROOT, WALKED_THROUGH, blocks, commands_in, name_of, run_blocks, text_of

import relive
from relive.agents import default_rules
from relive.agents.dqn.agent import DQNAgent
from relive.agents.factory import AGENT_CLASSES
from relive.builder.config import check_names, configure
from relive.cli.main import _parse
from relive.cli.train import given_settings
from relive.experiments.sweep.plan import parse_grid
from relive.experiments.tune.space import USUAL
from relive.settings.foreign_names import STABLE_BASELINES3

ARCHITECTURE = ROOT / "docs/dev/architecture.md"
SOURCE = ROOT / "src/relive"


def pages_with(*languages):
    return pytest.mark.parametrize("page", [one for one in PAGES if blocks(text_of(one), *languages)], ids=name_of)


@pages_with("python")
def test_its_code_runs(page):
    languages = ("python", "sh") if name_of(page) in WALKED_THROUGH else ("python",)
    assert run_blocks(name_of(page), blocks(text_of(page), *languages))


@pages_with("sh", "")
def test_its_commands_have_real_flags_and_settings(page):
    for words in (words for _, code in blocks(text_of(page), "sh", "") for words in commands_in(code)):
        arguments = _parse([word for word in words if word != "--help"])
        if words[0] in ("train", "sweep", "tune") and ".py:" not in (arguments.agent or ""):
            given = {name: value for name, value in given_settings(arguments).items() if name != "out"}
            config = configure({}, given)
            check_names(dict.fromkeys(parse_grid(getattr(arguments, "over", []))), type(config.agent))


@pages_with("toml")
def test_its_config_files_are_valid(page):
    for _, code in blocks(text_of(page), "toml"):
        settings = tomllib.loads(code)
        if "edges" in settings:
            Path("task.toml").write_text(code, encoding="utf-8")
            relive.Automaton.read("task.toml")
        else:
            check_names(settings, relive.DQN)


def links_in(page):
    """Returns the file and anchor of each link within the repository."""
    found = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def anchors_in(page):
    prose = re.sub(r"(?ms)^```.*?^```$", "", text_of(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose)}


def test_every_link_leads_somewhere():
    broken = [
        (name_of(page), target.name, anchor)
        for page in [*PAGES, ROOT / "CHANGELOG.md"]
        for target, anchor in links_in(page)
        if not target.exists() or (anchor and anchor not in anchors_in(target))
    ]
    assert broken == []


def test_the_contents_list_every_page():
    contents = ROOT / "docs/index.md"
    listed = {target for target, _ in links_in(contents)} | {contents, ROOT / "README.md"}
    assert [name_of(page) for page in PAGES if page not in listed] == []


def test_the_site_has_what_its_pages_link_to_and_loads_nothing_from_another_host(tmp_path):
    pytest.importorskip("material")
    site = tmp_path / "site"
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", site], cwd=ROOT, check=True)
    for page in set(site.rglob("*.html")) - {site / "404.html"}:
        for tag, target in re.findall(r'<(\w+) [^>]*?(?:href|src)="([^"#]+)', text_of(page)):
            is_a_link_out = tag == "a" and target.startswith("https://")
            assert is_a_link_out or (page.parent / target).exists(), (page.name, target)
    assert "replay buffer" in text_of(site / "search/search_index.json")


def test_the_lists_that_the_source_holds_are_up_to_date():
    translations = text_of(ROOT / "docs/start/from-stable-baselines3.md")
    assert [name for name in STABLE_BASELINES3 if f"`{name}`" not in translations] == []
    tuning = text_of(ROOT / "docs/guides/sweeps-and-tuning.md")
    assert [one for one in USUAL if "| `{}` | `{}` |".format(*one.split("=")) not in tuning] == []


def test_the_architecture_names_real_files_and_what_they_define():
    text = text_of(ARCHITECTURE)
    paths = re.findall(r"`([\w/]+/(?:\w+\.py)?)`", text)
    assert [path for path in paths if not (SOURCE / path).exists() and not (ROOT / path).exists()] == []
    for path, names in re.findall(r"`([\w/]+\.py)`(?::| \|) ((?:`[\w.]+`(?:, )?)+)", text):
        for name in re.findall(r"\w+", names):
            assert re.search(rf"(?m)^\s*(class |def )?{name}\b", text_of(SOURCE / path)), (path, name)


def test_the_architecture_has_the_layers_in_their_order():
    contract = tomllib.loads(text_of(ROOT / "pyproject.toml"))["tool"]["importlinter"]["contracts"][0]
    rows = re.findall(r"(?m)^\| (`\w+/`.*?) \|", text_of(ARCHITECTURE).partition("## Layers")[2].partition("\n## ")[0])
    assert [" | ".join(re.findall(r"\w+", row)) for row in rows] == contract["layers"][::-1]


def test_one_update_is_four_files_and_under_700_lines():
    section = text_of(ARCHITECTURE).partition("## One update")[2].partition("\n## ")[0]
    files = set(re.findall(r"(?m)^\| \d \| `(\S+\.py)`", section))
    assert len(files) == 4
    assert sum(text_of(SOURCE / name).count("\n") for name in files) < 700


def trained_with(agent_class, monkeypatch, **settings):
    """Returns the last progress row of a short CartPole run, in which every reward is 1."""
    monkeypatch.setitem(AGENT_CLASSES, relive.DQN, agent_class)
    quick_train("CartPole-v1", "run", on_event=(events := []).append, validation=False, report=False, **settings)
    return [event.metrics for event in events if event.kind == "progress"][-1]


@pytest.fixture
def recipes():
    return run_blocks(name_of(ARCHITECTURE), blocks(text_of(ARCHITECTURE), "python"))


def test_the_recipe_for_an_exploration_rule_works(recipes, monkeypatch):
    class Agent(DQNAgent):
        def explorer(self, streams, seed):
            return recipes["RunnerUp"](0.5, seed)

    # With two actions, that is a random policy, which holds the pole for 22 steps on average.
    assert 15 < trained_with(Agent, monkeypatch)["return_mean100"] < 35


def test_the_recipe_for_an_extra_column_works(recipes, monkeypatch):
    class Frozen(recipes["DriftLoggingDQN"]):
        def prepare(self):
            """Keeps the scales as they were."""

    assert trained_with(Frozen, monkeypatch, learning_rate=1e-12)["value_drift"] == pytest.approx(0, abs=1e-5)


def test_the_recipe_for_a_transform_works(recipes, monkeypatch):
    class Agent(DQNAgent):
        def sampler(self, factory):
            sampler = factory.sampler()
            sampler.transforms.append(recipes["RewardOffset"](2.0))
            return sampler

    assert trained_with(Agent, monkeypatch, gamma=1e-9)["target"] == pytest.approx(3, abs=1e-4)


@pytest.mark.parametrize(("limit", "stated", "gamma"), [(20, {}, 0.95), (21, {}, 0.99), (20, {"gamma": 0.5}, 0.5)])
def test_the_recipe_for_a_default_rule_works(recipes, monkeypatch, limit, stated, gamma):
    monkeypatch.setattr(default_rules, "RULES", (recipes["rule"], *default_rules.RULES))
    wrappers = [{"name": "TimeLimit", "max_episode_steps": limit}]
    quick_train("CartPole-v1", "run", steps=1, wrappers=wrappers, validation=False, report=False, **stated)
    assert tomllib.loads(text_of(Path("run/config.toml")))["gamma"] == gamma
