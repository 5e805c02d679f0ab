"""Reads the command line, and turns the user's mistakes into a few lines and exit status 2."""

import argparse
import contextlib
import difflib
import gc
import io
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import relive
from relive.cli import check, evaluate, explain, export, play, pretrain, record, report, settings, sweep, train, tune
from relive.cli.output import Output, seal_stdout, stdout_to_stderr
from relive.core.errors import ReliveError, using_command_line
from relive.settings.foreign_names import STABLE_BASELINES3, SYNONYMS

_COMMANDS = (train, evaluate, explain, play, report, export, record, sweep, tune, check, settings, pretrain)
_SINGLE_INPUTS = ("--config", "--data", "--env", "--policy", "--which")  # a second would silently replace the first


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that --stop-at -1e2 is a value, not a flag

    def format_help(self) -> str:
        if callable(self.epilog):  # settings are slow to import, so only the help that is shown loads them
            self.epilog = self.epilog()
        return super().format_help()

    def error(self, message: str) -> NoReturn:
        raise ReliveError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="relive",
        description="Deep reinforcement learning. Start with: relive train CartPole-v1",
        epilog="`relive COMMAND --help` describes a command, and `relive settings WORD` finds a setting.",
    )
    parser.add_argument("--version", action="version", version=f"relive {relive.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _COMMANDS:
        module.add_commands(commands)
    for command in commands.choices.values():
        command.add_argument("--json", action="store_true", help="print one JSON object, and all else to stderr")
        command.set_defaults(flags=list(command._option_string_actions))
    return parser


def _parse(words: Sequence[str] | None) -> argparse.Namespace:
    arguments, extras = _parser().parse_known_args(words)
    typed = [word.partition("=")[0] for word in (sys.argv[1:] if words is None else words)]
    if twice := [flag for flag in _SINGLE_INPUTS if typed.count(flag) > 1]:
        raise ReliveError(f"{twice[0]} is given twice, and takes one value. Keep one.")
    if extras and getattr(arguments, "env", "") is None and not extras[0].startswith("-"):
        arguments.env = extras.pop(0)  # argparse misses an optional positional that follows a flag
    if extras:
        raise _unexpected(extras, arguments.flags)
    return arguments


def _unexpected(extras: list[str], flags: list[str]) -> ReliveError:
    typed = extras[0].partition("=")[0]
    name = typed.lstrip("-").replace("-", "_")
    if name in STABLE_BASELINES3:
        return ReliveError(f"{name} is Stable-Baselines3's name. Use {STABLE_BASELINES3[name]}.")
    from relive.cli.help import entries, plain_agents

    # A flag comes last, so that it wins over the setting of the same name.
    known = {entry.name: "" for entry in entries(plain_agents())} if "--set" in flags else {}
    known |= {flag.lstrip("-").replace("-", "_"): flag for flag in flags}
    is_named = typed.startswith("-") or "=" in extras[0]
    for nearest in difflib.get_close_matches(SYNONYMS.get(name, name), known, n=1, cutoff=0.75) if is_named else ():
        advice = f"Did you mean {known[nearest]}?" if known[nearest] else f"Give a setting as --set {nearest}=VALUE."
        return ReliveError(f"{extras[0]} is not a flag here. {advice}")
    return ReliveError(f"Did not expect {' '.join(extras)}. Add --help to see what this command takes.")


@using_command_line()
def main(words: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a narrow encoding should not fail on a path's accents
            stream.reconfigure(errors="backslashreplace")
    output = Output()
    as_json = False
    try:
        arguments = _parse(words)
        as_json = arguments.json
        with stdout_to_stderr() if as_json else contextlib.nullcontext():
            status: int | None = arguments.command(arguments, output)
        return status or 0
    except ReliveError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        output.lines += getattr(interrupt, "__notes__", [])
        return 130
    finally:
        output.show(as_json)
        if words is None:  # the process is ours, and about to end
            gc.freeze()  # or Python would collect PyTorch's objects several times on its way out
            if as_json:
                seal_stdout()
