"""Config files: read as people save them, and written so that they repeat a run."""

import datetime
import json
import re
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from relive.core.errors import ReliveError
from relive.core.import_paths import UNNAMED
from relive.core.migrations import UNSAID, upgraded_config
from relive.settings.convert import parse_literal

FORMAT = 4

# Strings and comments come first, so that the words are matched only outside them.
_PYTHON_WORDS = re.compile(
    r'''"""[\s\S]*?"""|\'\'\'[\s\S]*?\'\'\'|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|#.*'''
    r"|(?<![\w.-])(?P<word>(?i:true|false|none))(?![\w.-]|\s*=)"
)
_NONE = "\uffff"  # TOML has no None, so it is parsed as this non-character
_CONTROL_CODE = re.compile(r"[\b\t\n\f\r]")
_PATH = re.compile(r"[A-Za-z]:[\b\t\n\f\r\\].*|.*\w\.[A-Za-z]\w{0,10}(:\w+)?", re.DOTALL)


def setting_name(key: str) -> str:
    """Returns a key as settings spell it: lower case, with underscores."""
    return key.strip().lower().replace("-", "_")


def read_toml(path: Path) -> dict[str, Any]:
    """Returns the file's settings under their proper names, not yet checked."""
    try:
        content = path.read_bytes()
        text = content.decode(json.detect_encoding(content))
    except OSError as error:
        raise ReliveError(f"Could not read the config file {path}: {error.strerror}. Check its path.") from None
    except UnicodeError:
        raise ReliveError(f"{path} is not UTF-8 or UTF-16 text. Save it again as UTF-8.") from None
    if not text.strip():
        raise ReliveError(f"{path} is empty. Save it again with its settings, or restore it from a backup.")
    text = re.sub(r"\r\n?", "\n", text)
    try:
        table = tomllib.loads(_PYTHON_WORDS.sub(_as_toml_word, text))
    except tomllib.TOMLDecodeError as error:
        raise ReliveError(f"{path} is not valid TOML: {error}.{_advice(text, error)}") from None

    settings: dict[str, Any] = {}
    for key, value in table.items():
        if setting_name(key) in settings:
            raise ReliveError(f"{path} sets {setting_name(key)} twice. Keep one.")
        settings[setting_name(key)] = _as_meant(value, f"In {path}, a backslash in {key}", is_nested=False)
    is_from_a_run = "format" in settings
    version = settings.pop("format", FORMAT)
    if version not in list(UNSAID):
        raise ReliveError(f"{path} has format {version}, and this relive reads up to format {FORMAT}. Upgrade relive.")
    return upgraded_config(version, settings) if is_from_a_run else settings


def _as_toml_word(match: re.Match[str]) -> str:
    word = (match["word"] or "").lower()
    return f'"{_NONE}"' if word == "none" else word or match[0]


def _as_meant(value: Any, where: str, is_nested: bool) -> Any:
    """TOML reads the backslash and n of a Windows path as a new line. An environment's argument may really hold one."""
    if isinstance(value, dict):
        return {key: _as_meant(child, where, True) for key, child in value.items()}
    if isinstance(value, list):
        return [_as_meant(child, where, is_nested) for child in value]
    if isinstance(value, str) and _CONTROL_CODE.search(value) and (not is_nested or _PATH.fullmatch(value)):
        raise ReliveError(f"{where} reads as a control code. Put the path in 'single quotes'.")
    return None if value == _NONE else value


def _advice(text: str, error: Exception) -> str:
    place = re.search(r"line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
    advice = 'Write each setting as name = value, with text in "straight quotes" and a point in decimals.'
    if "\\" in line:
        advice = "Put a path with backslashes in 'single quotes'."
    elif "overwrite" in str(error):
        advice = "That setting is there twice. Keep one."
    elif not line.isascii() and not line.strip().isprintable():
        advice = "The line holds an invisible character, such as a no-break space. Type it again."
    return f"\n  {line.strip()[:200]}\n{advice}"


def toml_text(sections: dict[str, dict[str, Any]], notes: dict[str, str]) -> str:
    """Returns one flat table under commented headings. A setting in `notes` is written as a comment."""
    lines = [f"format = {FORMAT}"]
    for heading, settings in sections.items():
        lines += ["", f"# {heading}"]
        for name, value in settings.items():
            lines.append(f"# {name}: {notes[name]}" if name in notes else f"{name} = {_toml_value(value)}")
    return "\n".join(lines) + "\n"


def storable(value: Any) -> Any:
    """Returns `value` if TOML can hold it, else as Python text that reads back the same, else UNNAMED."""
    if not _is_plain(value):
        return UNNAMED
    if _is_plain(value, toml_only=True):
        return value
    return repr(value) if parse_literal(repr(value)) == value else UNNAMED


def _is_plain(value: Any, toml_only: bool = False) -> bool:
    if type(value) is dict:
        keys_fit = all(type(key) is str if toml_only else _is_plain(key) for key in value)
        return keys_fit and all(_is_plain(child, toml_only) for child in value.values())
    if type(value) is list or (type(value) is tuple and not toml_only):
        return all(_is_plain(child, toml_only) for child in value)
    scalars = (bool, int, float, str, datetime.date, datetime.datetime, datetime.time)
    return type(value) in scalars or (value is None and not toml_only)


def _toml_value(value: Any) -> str:
    """On one line, which tomli_w does not offer for lists and tables."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml_key(key)} = {_toml_value(child)}" for key, child in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml_value, value))}]"
    return tomli_w.dumps({"x": "none" if value is None else value}).removeprefix("x = ").strip()


def _toml_key(key: str) -> str:
    return tomli_w.dumps({key: 0}).strip().removesuffix(" = 0")
