"""MkDocs hooks that bring into the site whatever the manual links to outside docs/.

The pages' links are relative paths, so they work in the repository. On the site, each such file gets a page under
repository/: Markdown as it is, a folder as a list of links, and any other file as its highlighted source.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).resolve().parents[1]
OUTSIDE = "repository"
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")  # the path of a relative link, without its anchor
CODE_BLOCK = re.compile(r"(?ms)(^```.*?^```$)")
UNSEARCHED = "---\nsearch:\n  exclude: true\n---\n"


def on_files(files, config):
    """Rewrites each page's links for the site, and adds a page for each path outside docs/ that they reach."""
    linked = []
    for file in files.documentation_pages():
        file.content_string = _with_site_links(file.content_string, f"docs/{file.src_uri}", linked)
    for path in linked:  # which grows, as these pages have links too
        if files.get_file_from_path(_site_path(path)) is None:
            content = _with_site_links(_markdown_of(path), path, linked)
            inclusion = InclusionLevel.INCLUDED if path.endswith(".md") else InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, _site_path(path), content=content, inclusion=inclusion))
    return files


def on_page_markdown(markdown, **_):
    """Unescapes the bars in a table's code. Git hosts need the backslash there, and MkDocs would show it."""

    def unescaped(row):
        return re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0])

    return re.sub(r"(?m)^\|.*", unescaped, markdown)


def _site_path(path):
    """Returns where a path of the repository lies among the site's sources."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return f"{OUTSIDE}/{path.removesuffix('.md')}.md"


def _with_site_links(markdown, path, linked):
    """Returns the page at `path` with the site's links, and appends to `linked` the targets outside docs/."""

    def site_link(link):
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), link[0]))
        if not target.startswith("docs/"):
            if target.startswith("..") or not (ROOT / target).exists():
                raise PluginError(f"{path} links to {link[0]}, which is not in the repository.")
            linked.append(target)
        return posixpath.relpath(_site_path(target), posixpath.dirname(_site_path(path)) or ".")

    parts = CODE_BLOCK.split(markdown)
    parts[::2] = [LINK.sub(site_link, prose) for prose in parts[::2]]
    return "".join(parts)


def _markdown_of(path):
    """Returns the page that stands for a file or folder of the repository."""
    source = ROOT / path
    if source.is_dir():
        names = sorted(one.name for one in source.iterdir() if one.is_file() and not one.name.startswith("."))
        return f"{UNSEARCHED}# {path}\n\n" + "".join(f"- [`{name}`]({source.name}/{name})\n" for name in names)
    text = source.read_text(encoding="utf-8")
    if source.suffix == ".md":
        return text
    language = {".py": "python", ".toml": "toml"}.get(source.suffix, "text")
    return f"{UNSEARCHED}# {path}\n\n```{language}\n{text.rstrip()}\n```\n"
