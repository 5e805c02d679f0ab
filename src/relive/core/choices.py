"""choices.json: what a run found out for itself, such as its discount, and the evidence."""

import json
from dataclasses import dataclass
from pathlib import Path

from relive.core.files import FORMAT, MALFORMED, write_atomically


@dataclass(frozen=True)
class Choices:
    """`settings` has the values that the saved policy was trained with. `evidence` has a sentence for each choice."""

    settings: dict[str, float | str | list[float]]
    evidence: list[str]

    def summary(self) -> str:
        """Returns the settings in words; empty if there are none."""
        return ", ".join(f"{name}={str(value).replace(' ', '')}" for name, value in self.settings.items())

    def save(self, path: Path) -> None:
        """Writes the file, unless nothing was chosen."""
        if self.settings or self.evidence:
            fields = {"format": FORMAT, "settings": self.settings, "evidence": self.evidence}
            write_atomically(path, f"{json.dumps(fields, indent=2)}\n".encode())

    @classmethod
    def read(cls, path: Path) -> "Choices":
        """Returns the file's choices, or none if it is missing or damaged."""
        try:
            saved = json.loads(path.read_bytes())
            return cls(dict(saved["settings"]), [str(line) for line in saved["evidence"]])
        except (OSError, *MALFORMED):
            return cls({}, [])


def rounded(value: float, sign: str = "") -> str:
    """Returns a figure for a sentence of evidence. With `sign="+"` it always has one."""
    return f"{value:{sign},.0f}" if abs(value) >= 100 else f"{value:{sign}.3g}"
