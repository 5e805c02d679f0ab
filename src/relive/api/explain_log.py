"""`relive.explain` for a policy that is judged from a log."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relive.builder.config import Given
from relive.core.errors import as_option
from relive.core.log_estimate import LogEstimate
from relive.core.output_paths import atomic_output, output_path, reporting_write_errors
from relive.core.run_dir import as_path
from relive.evaluation.from_log import open_log
from relive.explaining.figures import as_json
from relive.explaining.log_page import LogFigures, LogPage, LogTree
from relive.explaining.page import PAGE_NAME, alert_words, main_inputs
from relive.policy.policy import Policy
from relive.reporting.contents import estimate_alerts


@dataclass(frozen=True, repr=False)
class LogExplanation:
    """What a policy does in a log's states. Print it for the verdict; `page` and `to_dict` have everything."""

    page: Path
    figures: LogFigures

    @property
    def estimate(self) -> LogEstimate:
        """What `relive.evaluate` gives for the same log."""
        return self.figures.estimate

    @property
    def importance(self) -> dict[str, float]:
        """Each input's share of the effect on the action, the largest first."""
        return self.figures.inputs.shares

    @property
    def tree(self) -> LogTree | None:
        """The decision tree that imitates the policy: its `text`, `root` and own `estimate`."""
        return self.figures.tree

    @property
    def warnings(self) -> list[str]:
        """What looks wrong."""
        return list(map(alert_words, estimate_alerts(self.estimate)))

    def to_dict(self) -> dict[str, Any]:
        """Returns the figures as JSON values."""
        figures: dict[str, Any] = as_json(self.figures)
        return {"page": os.fspath(self.page), "importance": self.importance, "warnings": self.warnings} | figures

    def __repr__(self) -> str:
        return "\n".join([repr(self.estimate), main_inputs(self.importance), f"The page is {self.page}"])


def explain_by_log(
    run: str | os.PathLike[str] | Policy, data: Any, which: str | int, out: str | os.PathLike[str] | None, given: Given
) -> LogExplanation:
    """Writes the page, and returns its figures. Without `data`, the log is the run's own."""
    log = open_log(run, data, which, given)
    default = log.folder.given_path / PAGE_NAME if log.folder else Path(PAGE_NAME)
    path = output_path(default if out is None else out, as_option("out"), ".html", ".htm")
    page = LogPage(log)
    with atomic_output(path) as partial, reporting_write_errors(path):
        partial.write_bytes(page.html(log.folder.path.resolve().name if log.folder else "A policy").encode())
    return LogExplanation(default if out is None else as_path(out, "out"), page.figures)
