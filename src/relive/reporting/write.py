"""Writes reports: the page at the end of a training, and the page with its PNG files on request."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from relive.core.errors import ReliveError
from relive.core.files import write_atomically
from relive.core.run_dir import RunFolder
from relive.reporting.contents import Contents, gather
from relive.reporting.load_runs import read_record, read_records
from relive.reporting.page import page_html
from relive.reporting.sweep_index import SweepFolder

_PAGE = "report.html"


@dataclass(frozen=True)
class Report:
    page: Path
    pictures: list[Path]
    contents: Contents


def write_run_report(folder: RunFolder) -> list[str]:
    """Writes the run's report.html, and returns its warnings."""
    try:
        record = read_record(folder)
        contents = gather([record], record.name)
        _write_page(folder.report, contents)
    except ReliveError as error:  # the run itself is saved, and its result should still reach the caller
        return [f"The report was not written. {error}"]
    return [f"Warning: {finding}" for _, finding in contents.findings]


def write_report(paths: Sequence[str | os.PathLike[str]], out: str | os.PathLike[str] | None = None) -> Report:
    """Each path is a run, a sweep or a folder of runs. The page goes in a lone path, or else the working folder."""
    page = Path(paths[0] if len(paths) == 1 else "", _PAGE) if out is None else Path(out)
    page = page.expanduser()
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise ReliveError(f"--out names the page, so it must be a file ending in .html, not {page}. Try {_PAGE}.")
    records = read_records(paths)
    names = [Path(path).expanduser().resolve().name for path in paths]
    title = records[0].name if len(records) == 1 else ", ".join(names) if len(names) <= 3 else f"{len(records)} runs"

    parents = dict.fromkeys(record.folder.path.resolve().parent for record in records)
    sweeps = [sweep for sweep in map(SweepFolder, parents) if sweep.is_sweep]
    varied = {name for sweep in sweeps for name in sweep.read_plan().varied}
    named_sweeps = [sweep for sweep in map(SweepFolder, paths) if sweep.is_sweep]
    failures = {name: cause for sweep in named_sweeps for name, cause in sweep.failures().items()}

    contents = gather(records, title, varied, failures)
    _write_page(page, contents)
    return Report(page, _write_pictures(page, contents), contents)


def _write_page(path: Path, contents: Contents) -> None:
    write_atomically(path, page_html(contents).encode(errors="replace"))


def _write_pictures(page: Path, contents: Contents) -> list[Path]:
    from relive.reporting.charts.png import section_png

    pictures: dict[str, Path] = {}
    for index, section in enumerate(contents.sections, 1):
        key = section.key if section.key.lower() not in pictures else f"{section.key}_{index}"
        pictures[key.lower()] = path = page.with_name(f"{page.stem}_{key}.png")
        write_atomically(path, section_png(section, contents.title.encode(errors="replace").decode()))
    return list(pictures.values())
