"""What pyproject.toml declares, against the source and the docs."""

import ast
import re
import shlex
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from relive.core.errors import missing_extra

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]


def wanted(requirements, **machine):
    """Without their markers."""
    return [
        text.split(";")[0] for text in requirements if not (one := Requirement(text).marker) or one.evaluate(machine)
    ]


@pytest.mark.parametrize("extra", sorted(EXTRAS.keys() - {"dev", "benchmarks", "docs"}))
def test_the_offered_install_line_gives_what_the_extra_does(extra):
    assert shlex.split(str(missing_extra("This", extra)).partition("pip install")[2]) == wanted(EXTRAS[extra])


def test_nothing_says_to_install_this_package_by_its_name_on_pypi():
    files = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*"), *ROOT.glob("src/**/*.py")]
    texts = {file.name: file.read_text(encoding="utf-8") for file in files if file.is_file()}
    assert [name for name, text in texts.items() if re.search(r"""pip install (-\S+ )*["']?relive""", text)] == []


@pytest.mark.parametrize(
    ("python", "cpu", "has_wheel"), [("3.11", "x86_64", True), ("3.14", "x86_64", False), ("3.11", "aarch64", False)]
)
def test_box2d_is_asked_for_only_where_it_has_a_wheel(python, cpu, has_wheel):
    machine = dict(python_version=python, sys_platform="linux", platform_machine=cpu)
    assert any("box2d" in text for text in wanted(EXTRAS["dev"], **machine)) == has_wheel
    assert Requirement(wanted(EXTRAS["box2d"], **machine)[0]).name == ("box2d" if has_wheel else "box2d-py")


def test_every_core_dependency_has_a_floor():
    assert [text for text in PROJECT["dependencies"] if ">=" not in text] == []


def test_every_library_that_a_module_starts_by_importing_is_declared():
    declared = {canonicalize_name(Requirement(text).name) for text in PROJECT["dependencies"]}
    statements = [one for file in ROOT.glob("src/**/*.py") for one in ast.parse(file.read_bytes()).body]
    modules = {name.name for one in statements if isinstance(one, ast.Import) for name in one.names}
    modules |= {one.module for one in statements if isinstance(one, ast.ImportFrom)}
    owners = packages_distributions()
    exempt = {*sys.stdlib_module_names, "relive", "lightning", "pygame"}  # the last two are for modules of extras
    for module in {module.partition(".")[0] for module in modules} - exempt:
        assert declared & set(map(canonicalize_name, owners.get(module, [module]))), module
