"""What a release has offered stays. surface.txt lists it; `python tests/compat/test_surface.py` adds what is new."""

import dataclasses
import inspect
import re
from pathlib import Path

import relive
import relive.lightning
from relive.agents.auxiliary.pretrain_settings import ModelTraining, VaeTraining
from relive.agents.registry import AGENTS
from relive.cli.main import _parser
from relive.settings.base import Settings
from relive.training.settings import RunSettings

PINNED = Path(__file__).with_name("surface.txt")
FOR_AN_ALGORITHM = ("continuous", "networks", "losses", "act", "dense")
MADE_BY_RELIVE = (
    "Evaluation",
    "Event",
    "Policy",
    "Pretrained",
    "Recording",
    "Result",
    "Ticket",
    "Batch",
    "CheckResult",
    "ExportResult",
    "LogEstimate",
    "LogExplanation",
    "Problem",
    "Report",
)


def arguments_of(name, function):
    """One line each, so that adding an argument changes none of the others."""
    yield name
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        if one.name != "self" and not one.name.startswith("_"):
            stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "")
            default = "" if one.default is one.empty else f"={one.default!r}"
            yield f"{name}({stars}{one.name}{default})" + f" at {place}" * (one.kind == one.POSITIONAL_OR_KEYWORD)


def members_of(name, kind):
    if issubclass(kind, Settings):  # its settings are listed below
        yield name
        members = {one: vars(kind)[one] for one in FOR_AN_ALGORITHM if one in vars(kind)}
    else:
        is_made_by_users = name not in MADE_BY_RELIVE and inspect.isfunction(kind.__init__)
        yield from arguments_of(name, kind.__init__) if is_made_by_users else [name]
        members = dict.fromkeys(one.name for one in dataclasses.fields(kind)) if dataclasses.is_dataclass(kind) else {}
        members |= dict.fromkeys(getattr(kind, "_fields", ()))
        # Lightning's own hooks are for Lightning to call.
        hooks = {one for base in kind.__mro__[1:] if not base.__module__.startswith("relive") for one in vars(base)}
        members |= {one: member for one, member in vars(kind).items() if one not in hooks}
    for one, member in members.items():
        if not one.startswith("_"):
            yield from arguments_of(f"{name}.{one}", member) if inspect.isfunction(member) else [f"{name}.{one}"]


def surface():
    for module in (relive, relive.lightning):
        for name in module.__all__:
            public = getattr(module, name)
            yield from members_of(name, public) if inspect.isclass(public) else arguments_of(name, public)
    (commands,) = (action.choices for action in _parser()._actions if action.choices)
    for name, command in commands.items():
        yield from (f"relive {name} {flag}" for flag in command._option_string_actions if flag not in ("-h", "--help"))
    yield from (f"--agent {name}" for name in AGENTS)
    kinds = [RunSettings, ModelTraining, VaeTraining, relive.Algorithm, *dict.fromkeys(AGENTS.values())]
    for name in dict.fromkeys(name for kind in kinds for name in kind.describe()):
        owners = [kind.__name__ for kind in kinds if kind.accepts(name)]
        yield f"setting {name} of {' '.join(owners)}"


def promises(lines):
    """A setting is one promise for each class that has it."""
    parts = [line.partition(" of ") if line.startswith("setting ") else (line, "", "") for line in lines]
    return {f"{name}{of}{owner}" for name, of, owners in parts for owner in owners.split(" ")}


def test_the_public_surface_is_the_pinned_one():
    pinned, found = promises(PINNED.read_text(encoding="utf-8").splitlines()), promises(surface())
    assert sorted(pinned - found) == [], "these were promised"
    assert sorted(found - pinned) == [], "these would be promised from now on: pin them, or make them private"


def test_the_manual_lists_every_public_name():
    page = (Path(__file__).parents[2] / "docs/reference/python.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"`(?:[\w.]+\.)?(\w+)`", "".join(re.findall(r"(?m)^\| `.*?\|", page.split("\n## ")[0]))))
    assert listed == {*relive.__all__, *relive.lightning.__all__}


if __name__ == "__main__":
    earlier = PINNED.read_text(encoding="utf-8").splitlines() if PINNED.exists() else []
    kept = promises(surface())
    broken = [line for line in earlier if not promises([line]) <= kept]
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*broken, *surface()})), encoding="utf-8")
