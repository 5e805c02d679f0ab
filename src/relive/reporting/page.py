"""The report as one HTML page."""

from relive.reporting.contents import Contents
from relive.reporting.render import render


def page_html(contents: Contents) -> str:
    """Returns the page, which runs no script and fetches nothing."""
    return render("report.html", title=contents.title, subtitle=contents.subtitle, contents=contents)
