"""Writes reports: the page at the end of a training, and the page with its PNG files on request."""

import os
import textwrap
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from relive.core.errors import ReliveError, as_option
from relive.core.files import write_atomically
from relive.core.run_dir import RunFolder, as_path
from relive.reporting.charts.curves import all_scores
from relive.reporting.contents import Contents, gather
from relive.reporting.formatting import counted
from relive.reporting.load_runs import read_record, read_records
from relive.reporting.notebook import report_summary
from relive.reporting.page import page_html
from relive.reporting.sweep_index import SweepFolder

_PAGE_NAME = "report.html"


@dataclass(frozen=True, repr=False)
class Report:
    """A report that has been written. Print it for its table and warnings; a notebook shows its curves too."""

    page: Path  # the HTML file
    pictures: list[Path]  # the PNG files beside it
    _contents: Contents

    @property
    def runs(self) -> list[Path]:
        """The folders of the runs in the report."""
        return [record.folder.given_path for record in self._contents.records]

    @property
    def groups(self) -> list[dict[str, Any]]:
        """For each set of runs that differ only in their seed: `label`, `settings`, `runs`, `validation`, `training`.

        The last two map each score, such as "return", to its `iqm` and its 95% bootstrap interval, `low` and `high`.
        """
        scores = all_scores(self._contents.groups)
        return [
            {
                "label": group.label,
                "settings": group.settings,
                "runs": [record.folder.given_path for record in group.records],
                "validation": {score: asdict(group.validated(score)) for score in scores},
                "training": {score: asdict(group.final(score)) for score in scores},
            }
            for group in self._contents.groups
        ]

    @property
    def warnings(self) -> list[dict[str, Any]]:
        """What looks wrong, each with its `run`, `kind` and `message`."""
        return [
            {"run": record.folder.given_path, "kind": finding.kind, "message": str(finding)}
            for record, finding in self._contents.findings
        ]

    @property
    def notes(self) -> list[str]:
        """Caveats on the figures, such as a run that is unfinished."""
        return self._contents.notes

    @property
    def failures(self) -> dict[str, str]:
        """The cause of each failed run of a sweep, by the run's name."""
        return self._contents.failures

    def __str__(self) -> str:
        contents = self._contents
        rows = contents.run_table() if contents.is_single_run else contents.group_table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if not contents.is_single_run:
            lines += textwrap.wrap(contents.table_caption, 100)
        lines += contents.notes
        explained: set[str] = set()
        for record, finding in contents.findings:  # each kind is explained once; the page has them all in full
            lines.append(f"Warning for {record.name}: {f'{finding.title}.' if finding.kind in explained else finding}")
            explained.add(finding.kind)
        pictures = f", with {', '.join(picture.name for picture in self.pictures)} beside it" if self.pictures else ""
        return "\n".join([*lines, f"The report is {self.page}{pictures}"])

    def __repr__(self) -> str:
        runs = counted(len(self.runs), "run")
        return f"<relive.Report of {runs} in {self.page}: {counted(len(self.warnings), 'warning')}>"

    def _repr_html_(self) -> str:
        return report_summary(self._contents, f"The whole report is {self.page}.").html()


def write_run_report(folder: RunFolder) -> list[str]:
    """Writes the run's report.html, and returns its warnings."""
    try:
        record = read_record(folder)
        contents = gather([record], record.name)
        write_atomically(folder.report, page_html(contents).encode())
    except ReliveError as error:  # the run itself is saved, and its result should still reach the caller
        return [f"The report was not written. {error}"]
    return [f"Warning: {finding}" for _, finding in contents.findings]


def write_report(paths: Sequence[str | os.PathLike[str]], out: str | os.PathLike[str] | None = None) -> Report:
    """Writes one page and its PNG files for `paths`, each of which is a run, a sweep or a folder of runs.

    Without `out`, the page goes in the one folder given, or in the working folder if several are.
    """
    folders = [as_path(path, "The run") for path in paths]
    default_page = Path(folders[0] if len(folders) == 1 else "", _PAGE_NAME)
    page = default_page if out is None else as_path(out, as_option("out"))
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise ReliveError(
            f"{as_option('out')} names the page, so it must be a file ending in .html, not {page}. "
            f"Try {as_option('out', _PAGE_NAME)}."
        )
    records = read_records(folders)
    if len(records) == 1:
        title = records[0].name
    elif len(folders) <= 3:
        title = ", ".join(folder.resolve().name for folder in folders)
    else:
        title = f"{len(records)} runs"

    parents = dict.fromkeys(record.folder.path.resolve().parent for record in records)
    sweeps = [sweep for sweep in map(SweepFolder, parents) if sweep.is_sweep]
    varied = {name for sweep in sweeps for name in sweep.read_plan().varied}
    named_sweeps = [sweep for sweep in map(SweepFolder, folders) if sweep.is_sweep]
    failures = {name: cause for sweep in named_sweeps for name, cause in sweep.failures().items()}

    contents = gather(records, title, varied=varied, failures=failures)
    write_atomically(page, page_html(contents).encode())
    return Report(page, _write_pictures(page, contents), contents)


def _write_pictures(page: Path, contents: Contents) -> list[Path]:
    from relive.reporting.charts.png import section_png

    pictures: dict[str, Path] = {}  # by lower-case key, since some file systems ignore case
    for index, section in enumerate(contents.sections, 1):
        key = section.key if section.key.lower() not in pictures else f"{section.key}_{index}"
        path = page.with_name(f"{page.stem}_{key}.png")
        write_atomically(path, section_png(section, contents.title.encode(errors="replace").decode()))
        pictures[key.lower()] = path
    return list(pictures.values())
