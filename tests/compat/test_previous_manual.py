"""The Python in the last release's manual still runs.

previous_manual.toml holds its code blocks. At a release, record them again:

    PYTHONPATH=tests/support python tests/compat/test_previous_manual.py REVISION
"""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import tomli_w
from manual_tools import PAGES, ROOT, WALKED_THROUGH, blocks, run_blocks, text_of

RECORDED = Path(__file__).with_name("previous_manual.toml")


def syntax_of(code):
    return ast.dump(ast.parse(code))


def changed_pages():
    """Returns the recorded pages with Python that today's manual lacks. test_docs.py runs the rest already."""
    today = {syntax_of(code) for page in PAGES for _, code in blocks(text_of(page), "python")}
    changed = {}
    for name, tables in tomllib.loads(text_of(RECORDED)).items():
        page = [(table["language"], table["code"]) for table in tables]
        if any(language == "python" and syntax_of(code) not in today for language, code in page):
            changed[name] = page  # all of it, as a block uses what the earlier ones define
    return changed


def pytest_generate_tests(metafunc):
    metafunc.parametrize("name, page", [pytest.param(*item, id=item[0]) for item in changed_pages().items()])


def test_its_code_runs(name, page):
    assert run_blocks(name, page)


def record(revision, walked_through):
    """Writes the Python of that revision's manual, with the commands of the pages that are walked through."""

    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=ROOT, check=True, capture_output=True, encoding="utf-8").stdout

    pages = {}
    for name in git("ls-tree", "-r", "--name-only", revision, "README.md", "docs").splitlines():
        if not name.endswith(".md") or name.startswith("docs/dev/"):  # contributors' pages use inner modules
            continue
        text = git("show", f"{revision}:{name}")
        if blocks(text, "python"):
            languages = ("python", "sh") if name in walked_through else ("python",)
            pages[name] = [{"language": language, "code": code} for language, code in blocks(text, *languages)]
    heading = "# The code of the last release's manual. test_previous_manual.py writes this file.\n\n"
    RECORDED.write_text(heading + tomli_w.dumps(pages, multiline_strings=True), encoding="utf-8")


if __name__ == "__main__":
    record(sys.argv[1], WALKED_THROUGH)
