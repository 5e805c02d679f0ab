"""`relive.report`: charts runs, compares them, and says what looks wrong. It needs no torch."""

import os
from collections.abc import Iterable

from relive.core.errors import ReliveError
from relive.reporting.write import Report, write_report

PathLike = str | os.PathLike[str]


def report(run: PathLike | Iterable[PathLike], *more: PathLike, out: PathLike | None = None) -> Report:
    """Writes an HTML page that charts one run or compares several, with PNG files of the charts beside it.

    run, more: each is a Result, a run's folder, a sweep's folder or a folder of runs. `run` may be a list of them.
    out: the page, ending in .html. By default it is report.html in the one folder given, or else in the working folder.

    It reads only the runs' logs, and imports none of the code that they name.
    """
    first = list(run) if isinstance(run, Iterable) and not isinstance(run, str | bytes) else [run]
    runs = [*first, *more]
    for given in runs:
        if not isinstance(given, str | os.PathLike):
            raise ReliveError(f"A report is made from a run's logs, so give a Result or a folder, not {given!r}.")
    if not runs:
        raise ReliveError("There is no run to report on. Give at least one Result or folder.")
    if more and out is None and os.fspath(runs[-1]).lower().endswith((".html", ".htm")):
        raise ReliveError(f"{os.fspath(runs[-1])} is a page, not a run. Give it as out=...")
    return write_report(runs, out)
