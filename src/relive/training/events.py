"""What a run tells its caller."""

from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["start", "episode", "progress", "validation", "checkpoint", "notice", "end"]


@dataclass(frozen=True, slots=True)
class Event:
    """Something that happened at `step`. `metrics` holds only finite numbers, so it can go to any tracker."""

    kind: Kind
    step: int
    metrics: dict[str, float] = field(default_factory=dict)
    message: str = ""
