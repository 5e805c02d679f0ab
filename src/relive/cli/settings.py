"""`relive settings`: lists and searches the settings."""

import argparse
import itertools
from typing import Any

from relive.cli.output import Output
from relive.core.errors import ReliveError, suggestion


def add_commands(commands: Any) -> None:
    """Adds `relive settings`."""
    parser = commands.add_parser("settings", help="list the settings, or search them")
    parser.add_argument(
        "words", nargs="*", metavar="WORD", help="a name or a term, such as gamma, discount or 'replay buffer'"
    )
    parser.add_argument("--agent", metavar="NAME", help="only this agent's settings, with its defaults")
    parser.set_defaults(command=_settings)


def _settings(arguments: argparse.Namespace, output: Output) -> None:
    from relive.agents.dqn.presets import PRESETS
    from relive.agents.registry import find_agent, preset_name
    from relive.cli import help

    agents = help.plain_agents()
    if arguments.agent is not None:
        agents = {arguments.agent: find_agent(arguments.agent)}
    preset = preset_name(arguments.agent or "")
    preset_values = PRESETS[preset].settings if preset else {}
    entries = help.entries(agents)
    text = " ".join(arguments.words)
    found = help.search(text, entries) if text else entries
    if not found:
        if others := help.search(text, help.entries(help.plain_agents())):
            owners = ", ".join(others[0].owners)
            raise ReliveError(f"No setting of {arguments.agent} matches {text!r}. {others[0].name} is for {owners}.")
        nearest = suggestion(text, [entry.name for entry in entries])
        raise ReliveError(f"No setting matches {text!r}.{nearest} `relive settings` lists them all.")

    for title, group in itertools.groupby(found, lambda entry: "" if text else entry.title or "Its own"):
        output.lines += ["", f"{title}:"] if title else []
        for entry in group:
            output.lines += help.entry_lines(entry, agents)
            if entry.name in preset_values:
                output.lines.append(f"      The preset {preset} sets it to {help.shown(preset_values[entry.name])}.")
    if not (text or arguments.agent):
        output.lines += ["", *help.presets_lines()]
    output.data = {
        "settings": [
            {
                "name": entry.name,
                "default": preset_values.get(entry.name, entry.description.default),
                "automatic": entry.description.auto or None,
                "unit": entry.description.unit or None,
                "group": entry.title,
                "agents": list(agents if "" in entry.owners else entry.owners),
                "help": entry.explanation(),
            }
            for entry in found
        ]
    }
    if arguments.json:  # or the whole list would follow on stderr
        output.lines = []
