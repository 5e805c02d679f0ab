"""Writes reference/settings.md and reference/defaults.md from the source: python docs/make_settings.py"""

import itertools
from pathlib import Path

from relive.agents.auxiliary.pretrain_settings import ModelTraining, VaeTraining
from relive.agents.default_rules import RULES
from relive.cli.help import Entry, entries, plain_agents, shown
from relive.settings.resolve import Computed

GENERATED = "<!-- make_settings.py writes this page. Change the source, and run it. -->"
SETTINGS_OPENING = f"""\
# Settings and hyperparameters

{GENERATED}

A setting has one name in `--set`, in a [config file](files.md#config-files) and in Python.
`relive settings WORD` searches this list by name, meaning and the usual synonyms, and `--agent NAME` narrows it.

The defaults below are the plain ones. [Presets](../algorithms/dqn.md#presets) and [default rules](defaults.md) change
some of them to suit the environment, and `relive train ENV --dry-run` shows what a run would use.
"""
DEFAULTS_OPENING = f"""\
# How defaults are chosen

{GENERATED}

A setting takes its value from the first of these that has one:

1. the call or the flags;
2. the config file;
3. the [preset](../algorithms/dqn.md#presets);
4. the run that `warm_start` names, for the network, the discount and the normalisation;
5. a loaded dynamics model or VAE, for what it was made with (a higher layer that disagrees is an error);
6. the first rule below that applies;
7. the agent's [plain default](settings.md).

A lower value that clashes with a higher one is dropped. If you set `tau`, for example, the rule for images does not
set `target_sync_updates`.

## Seeing what a run would use

```sh
relive train CartPole-v1 --agent rainbow --dry-run
```

This makes the environment and prints each value that differs from the plain default, with its source and reason, and
the values that were dropped. It trains nothing and makes no folder. With `--json` it prints `agent`, `agent_source`,
`settings` (each with its `value`, `default`, `source` and `reason`), `dropped` and `notices`.

A run saves the same record as `sources.json`, beside its `config.toml`. `--config run/config.toml` keeps every value,
so it repeats the run. But a value that the run only inherited, from a preset, a rule or a plain default, gives way if
a flag clashes with it. A value that you edit in the file counts as yours. Without `sources.json`, relive guesses what
was inherited from the values.

## The rules

They apply in this order. Each passes over the settings that the agent lacks. The table is `RULES` in
`src/relive/agents/default_rules.py`, and a new default is one entry there.
"""


def row(*cells):
    """Returns a row of a Markdown table."""
    return "| " + " | ".join(cell.replace("|", r"\|").replace("<", r"\<") for cell in cells) + " |"


def settings_page():
    """Returns the page that lists every setting, by topic."""
    agents = plain_agents()
    groups = {title: list(group) for title, group in itertools.groupby(entries(agents), lambda entry: entry.title)}
    for command, kind in (("model", ModelTraining), ("vae", VaeTraining)):
        groups[f"Pretraining with `relive {command}`"] = [Entry(name, {"": kind}) for name in kind.describe()]
    lines = [SETTINGS_OPENING]
    for title, group in groups.items():
        lines += [f"## {title}", "", row("setting", "default", "unit", "meaning"), "|---|---|---|---|"]
        for entry in group:
            lines.append(
                row(f"`{entry.name}`", f"`{entry.default}`", entry.description.unit, entry.explanation(agents))
            )
        lines.append("")
    return "\n".join(lines)


def defaults_page():
    """Returns the page that lists every default rule, in order."""
    lines = [DEFAULTS_OPENING, row("rule", "applies when", "sets", "why"), "|---|---|---|---|"]
    for rule in RULES:
        values = [
            f"`{name}`: {value.text}" if isinstance(value, Computed) else f"`{name} = {shown(value)}`"
            for name, value in rule.values.items()
        ]
        lines.append(row(f"`{rule.name}`", rule.condition, "; ".join(values), rule.reason))
    return "\n".join([*lines, ""])


PAGES = {"reference/settings.md": settings_page, "reference/defaults.md": defaults_page}

if __name__ == "__main__":
    for path, page in PAGES.items():
        (Path(__file__).parent / path).write_text(page(), encoding="utf-8")
