"""What MkDocs calls while it builds the manual."""

import json
import os
import re
from pathlib import Path

from headers import ROOT, read_headers, write_c, write_cpp
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

DOCS = ROOT / "docs"
# The site's folder for the files outside docs/ that pages link to, so that those links work without the repository.
_OUTSIDE = "repository"
# A piece of code, which is left alone, or the path of a relative link.
_LINK = re.compile(r"(?s)(`+).*?\1|(?<=\]\()(?P<path>[\w./-]+)(?=[#)])")
_LANGUAGES = {".h": "cpp", ".cu": "cuda", ".pyi": "python", ".txt": "cmake"}

_generated: dict[str, str] = {}


def _uri(file: Path) -> str:
    """Its place among the site's sources. Outside docs/, a source file or a folder becomes a page."""
    if file.is_relative_to(DOCS):
        return str(file.relative_to(DOCS))
    # MkDocs leaves out names that start with a dot.
    name = f"{_OUTSIDE}/{file.relative_to(ROOT)}".replace("/.", "/_")
    return name if file.suffix == ".md" else f"{name}.md"


def _targets(page: Path, text: str) -> set[Path]:
    return {(page.parent / link["path"]).resolve() for link in _LINK.finditer(text) if link["path"]}


def _relink(page: Path, text: str) -> str:
    def replace(link: re.Match[str]) -> str:
        if not link["path"]:
            return link[0]
        return os.path.relpath(_uri((page.parent / link["path"]).resolve()), os.path.dirname(_uri(page)) or ".")

    return _LINK.sub(replace, text)


def _show(file: Path) -> str:
    """A page for a source file, or for a folder."""
    if file.is_dir():
        language, text = "text", "\n".join(sorted(each.name for each in file.iterdir() if each.name != "__pycache__"))
    else:
        language, text = _LANGUAGES.get(file.suffix, file.suffix[1:]), file.read_text()
    title = file.relative_to(ROOT)
    return f"---\nsearch: {{exclude: true}}\n---\n# `{title}`\n\n`````{language}\n{text.rstrip()}\n`````\n"


def _write_python() -> str:
    package = ROOT / "python/tensorhold"
    names = [each.stem for each in package.iterdir() if each.suffix == ".py" or (each / "__init__.py").exists()]
    modules = ["tensorhold", *(f"tensorhold.{name}" for name in sorted(names) if not name.startswith("_"))]
    return "\n\n".join(f"::: {module}\n    options: {{toc_label: {module}}}" for module in modules)


def on_files(files: Files, config: MkDocsConfig) -> None:
    headers = read_headers()
    lists = {"cpp": write_cpp(headers), "c": write_c(headers), "python": _write_python()}
    _generated.update({f"reference/{language}-names.md": text for language, text in lists.items()})

    pending = {ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"}  # The navigation has these.
    for page in files.documentation_pages():
        pending |= _targets(DOCS / page.src_uri, page.content_string + _generated.get(page.src_uri, ""))
    while pending:
        file = pending.pop()
        # MkDocs itself reports a link to a file that is missing.
        if not file.exists() or _uri(file) in files.src_uris or file.is_relative_to(DOCS):
            continue
        if file.suffix == ".md":
            pending |= _targets(file, file.read_text())
        text = _relink(file, file.read_text()) if file.suffix == ".md" else _show(file)
        files.append(File.generated(config, _uri(file), content=text, inclusion=InclusionLevel.NOT_IN_NAV))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    uri = page.file.src_uri
    return markdown if uri.startswith(_OUTSIDE) else _relink(DOCS / uri, f"{markdown}\n\n{_generated.get(uri, '')}")


def on_post_build(config: MkDocsConfig) -> None:
    """A page that is opened as a file may not start a worker from a file, so the search's worker comes as a string.

    The theme would fetch a library for this from the network, unless a script has this name.
    """
    site = Path(config.site_dir)
    (worker,) = site.glob("assets/javascripts/workers/search.*.js")
    (site / "search/iframe-worker.js").write_text(
        "window.Worker = class extends Worker {\n"
        f"  constructor() {{ super(URL.createObjectURL(new Blob([{json.dumps(worker.read_text())}]))); }}\n"
        "};\n"
    )
