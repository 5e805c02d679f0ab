"""Writes settings.md from the settings' declarations: python docs/make_settings.py"""

from pathlib import Path

from relive.agents.auxiliary.pretrain_settings import ModelTraining, VaeTraining
from relive.cli.help import explained, setting_groups, shown_default

OPENING = """\
# Settings

<!-- make_settings.py writes this page. Change the source, and run it. -->

Each has one name in `--set`, in a [config file](runs.md#config-files) and in Python. `relive train --help` prints the
same list. [Presets](presets.md), [images](pixels.md#defaults) and [goals](goals.md) change some defaults, and a run's
`config.toml` has the values that it really used.
"""


def page():
    groups = {f"Of {title}": owners for title, owners in setting_groups().items()}
    for command, kind in (("model", ModelTraining), ("vae", VaeTraining)):
        groups[f"Of `relive {command}`"] = {name: {"": kind} for name in kind.describe()}
    lines = [OPENING]
    for title, owners in groups.items():
        lines += [f"## {title}", "", "| setting | default | unit | meaning |", "|---|---|---|---|"]
        for name, kinds in owners.items():
            description = next(iter(kinds.values())).describe()[name]
            meaning = explained(kinds, name).replace("|", r"\|").replace("<", r"\<")
            lines.append(f"| `{name}` | `{shown_default(description)}` | {description.unit} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    (Path(__file__).parent / "reference/settings.md").write_text(page(), encoding="utf-8")
