"""Reads the code blocks of the manual's pages, and runs them with fewer steps."""

import re
import shlex
from pathlib import Path

from helpers import command, quick_train

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), ROOT / "benchmarks/README.md"]
# Their commands run too. The others' are too long for a test, or need a cluster or the reader's own files.
WALKED_THROUGH = {
    "README.md",
    "docs/start/quickstart.md",
    "docs/start/environments.md",
    "docs/guides/extending.md",
    "docs/guides/evaluate-and-deploy.md",
}


def text_of(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(text, *languages):
    """Returns the language and code of each fenced block that is in one of `languages`."""
    found = re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", text)
    return [(language, code) for language, code in found if language in languages]


def commands_in(code):
    """Returns the arguments of each `relive` command."""
    lines = code.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("relive ")]


def run_blocks(name, page_blocks):
    """Runs a page's blocks in order, in the working folder, and returns the names that its Python defined."""
    everything = "".join(code for _, code in page_blocks)
    if "runs/pole" in everything and not re.search(r'out[= ]"?runs/pole', everything):
        quick_train("CartPole-v1", "runs/pole")
    if "runs/pong" in everything:
        quick_train("PongNoFrameskip-v4", "runs/pong", steps=2, envs=1, validation=False, report=False)

    namespace = {"__name__": "page"}
    for language, written in page_blocks:
        code = re.sub(r"(?<!\w)(steps=|steps |range\()(\d[\d_]{3,})", _shorter, written)
        if language == "python":
            if file := re.match(r"# (\w+\.py)\n", code):
                Path(file[1]).write_text(code, encoding="utf-8")
            exec(compile(code, name, "exec"), namespace)
            continue
        for words in commands_in(code):
            limit = ["--steps", "100"] if words[0] == "train" and "--steps" not in words else []
            done = command(*words, *limit)
            assert done.status == 0, done.err
    return {key: value for key, value in namespace.items() if not key.startswith("__")}


def _shorter(found):
    """A longer run stays the longer."""
    return f"{found[1]}{100 + int(found[2]) // 500}"
