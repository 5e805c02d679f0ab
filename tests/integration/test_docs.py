"""The manual's Python runs, its commands and config files are valid, and its links lead somewhere."""

import re
import runpy
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
from helpers import command, quick_train

import relive
from relive.builder.config import check_names, configure
from relive.cli.main import _parse
from relive.cli.train import given_settings
from relive.experiments.sweep.plan import parse_grid
from relive.experiments.tune.space import USUAL
from relive.settings.foreign_names import STABLE_BASELINES3

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), ROOT / "benchmarks/README.md"]
# Their commands run too. The others' are too long for a test, or need a cluster or the reader's own files.
WALKED_THROUGH = ("README.md", "environments.md", "extending.md", "evaluate-and-deploy.md")


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks(page, *languages):
    found = re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", text_of(page))
    return [(language, code) for language, code in found if language in languages]


def commands_in(code):
    lines = code.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("relive ")]


def pages_with(*languages):
    return pytest.mark.parametrize("page", [one for one in PAGES if blocks(one, *languages)], ids=lambda one: one.name)


@pytest.fixture(scope="module")
def pole(tmp_path_factory):
    return quick_train("CartPole-v1", tmp_path_factory.mktemp("docs") / "pole").run


@pages_with("python")
def test_its_code_runs(page, pole):
    text = text_of(page)
    if "runs/pole" in text and not re.search(r'out[= ]"?runs/pole', text):
        shutil.copytree(pole, "runs/pole")
    if "runs/pong" in text:
        quick_train("PongNoFrameskip-v4", "runs/pong", steps=2, envs=1, validation=False, report=False)
    namespace = {"__name__": "page"}
    for language, code in blocks(page, "python", *["sh"] * (page.name in WALKED_THROUGH)):
        code = re.sub(r"(?<![\w])(steps=|steps |range\()(\d[\d_]{3,})", lambda found: shorter(*found.groups()), code)
        for words in commands_in(code) if language == "sh" else ():
            limit = ["--steps", "100"] if words[0] == "train" and "--steps" not in words else []
            done = command(*words, *limit)
            assert done.status == 0, done.err
        if language == "python" and (name := re.match(r"# (\w+\.py)\n", code)):
            Path(name[1]).write_text(code, encoding="utf-8")
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
    assert len(namespace) > 2


def shorter(start, number):
    """A longer run stays the longer."""
    return f"{start}{100 + int(number) // 500}"


@pages_with("sh", "")
def test_its_commands_have_real_flags_and_settings(page):
    for words in (words for _, code in blocks(page, "sh", "") for words in commands_in(code)):
        arguments = _parse(words)
        if words[0] in ("train", "sweep", "tune") and ".py:" not in (arguments.agent or ""):
            given = {name: value for name, value in given_settings(arguments).items() if name != "out"}
            config = configure({}, given)
            check_names(dict.fromkeys(parse_grid(getattr(arguments, "over", []))), type(config.agent))


@pages_with("toml")
def test_its_config_files_are_valid(page):
    for _, code in blocks(page, "toml"):
        settings = tomllib.loads(code)
        if "edges" in settings:
            Path("task.toml").write_text(code, encoding="utf-8")
            relive.Automaton.read("task.toml")
        else:
            check_names(settings, relive.DQN)


def test_every_link_leads_somewhere():
    def anchors(page):
        return {
            re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            for title in re.findall(r"(?m)^#+ (.*)", text_of(page))
        }

    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, file, anchor))
    assert broken == []


def test_the_lists_that_the_source_holds_are_up_to_date():
    assert text_of(ROOT / "docs/settings.md") == runpy.run_path(str(ROOT / "docs/make_settings.py"))["page"]()
    assert [
        name for name in STABLE_BASELINES3 if f"`{name}`" not in text_of(ROOT / "docs/start/from-stable-baselines3.md")
    ] == []
    assert [
        one
        for one in USUAL
        if "| `{}` | `{}` |".format(*one.split("=")) not in text_of(ROOT / "docs/guides/sweeps-and-tuning.md")
    ] == []


def test_one_update_is_three_files_and_under_600_lines():
    files = re.findall(r"(?m)^\| `(\S+\.py)`", text_of(ROOT / "docs/dev/architecture.md").partition("## One update")[2])
    assert len(files) == 3
    assert sum(text_of(ROOT / "src/relive" / name).count("\n") for name in files) < 600
