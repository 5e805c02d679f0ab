"""score.json: the saved policy's mean return, on episodes that took no part in choosing it."""

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING

from relive.core.files import FORMAT, reporting_save_errors, write_atomically
from relive.core.types import State

if TYPE_CHECKING:
    from relive.training.validation.selection import Score


def save_score(path: Path, step: int, score: "Score | None") -> None:
    """Removes the file if there is no such score."""
    if not (score and score.episodes):
        with reporting_save_errors(path), contextlib.suppress(PermissionError):  # held by another program
            path.unlink(missing_ok=True)
        return
    fields: State = {"format": FORMAT, "step": step, "policy_step": score.policy_step, "return": score.mean}
    fields |= {
        "standard_error": score.standard_error,
        "episodes": score.episodes,
        "cut_at": score.cut_at,
        "info": score.info,
    }
    fields |= {name: list(map(dataclasses.asdict, getattr(score, name))) for name in ("baselines", "limits")}
    write_atomically(path, f"{json.dumps(fields, indent=2)}\n".encode())
