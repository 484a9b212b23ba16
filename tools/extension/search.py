"""Cut the book into passages, and index them with Pagefind for book/_static/search.js.

A passage is a section, an exercise, a figure's caption, or an entry of the glossary or the
references. Code and solutions are left out.
"""

import base64
import json
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory

from docutils import nodes
from sphinx.addnodes import pending_xref

from tools.extension.book import GLOSSARY, INDEX, Book, in_solution, label, plain, sections

_OWN_PASSAGE = re.compile(r"(exercise|figure|term|work)-")
_PAGEFIND_FILES = ["pagefind.js", "pagefind-entry.json", "wasm.en.pagefind", "**/*.pf_*"]


@dataclass
class Passage:
    url: str
    page: str
    title: str
    names: list[str]
    """The queries for which it comes first."""
    paragraphs: list[str] = field(default_factory=list)


def write(book: Book) -> None:
    """Write one script with the whole index, so that the search also works from a disk."""
    # Of passages that share a name, a term's comes first, and then the book's in their order.
    pages = dict.fromkeys([GLOSSARY, *book.pages, *sorted(book.app.env.found_docs)])
    del pages[INDEX]
    passages = [passage for name in pages for passage in _passages(book, name)]
    index = {
        "files": _pagefind(passages),
        "passages": [_listed(passage) for passage in passages],
    }
    script = book.app.outdir / "_static" / "search-index.js"
    script.write_text(f"const SEARCH = {json.dumps(index)};\n", encoding="utf-8")


def _passages(book: Book, name: str) -> list[Passage]:
    doctree, page = book.app.env.get_doctree(name), book.app.env.titles[name].astext()
    found: dict[str, Passage] = {}
    for block in doctree.findall(_is_prose):
        section = sections(block)[0]
        anchor = next(_own_anchors(block), None)
        if anchor is None:
            anchor, title = section["ids"][0], plain(section[0])
            passage = Passage(f"{name}.html#{anchor}", page if title != page else "", title, [])
            passage.names += _names(book, name, section)
        else:
            passage = _entry(book, name, anchor, block)
        words = "".join(plain(part) for part in block.children if not _leads_to_definition(part))
        found.setdefault(anchor, passage).paragraphs.append(words)
    return list(found.values())


def _is_prose(node: nodes.Node) -> bool:
    return isinstance(node, nodes.paragraph | nodes.caption | nodes.term) and not (
        in_solution(node) or "trail" in node.parent["classes"]
    )


def _leads_to_definition(node: nodes.Node) -> bool:
    return isinstance(node, pending_xref) and node["reftarget"].startswith("definition-")


def _own_anchors(block: nodes.Element) -> Iterator[str]:
    holders = [block.parent] if isinstance(block, nodes.caption) else block.findall(nodes.target)
    return (anchor for node in holders for anchor in node["ids"] if _OWN_PASSAGE.match(anchor))


def _entry(book: Book, name: str, anchor: str, block: nodes.Element) -> Passage:
    """Start the passage of an exercise, a figure, a term or a work."""
    url, page = f"{name}.html#{anchor}", book.app.env.titles[name].astext()
    for term in book.glossary.terms:
        if label("term", term.name) == anchor:
            if place := book.places.get(label("definition", term.name)):
                url = f"{place.page}.html#{place.anchor}"
                page = f"Defined in {book.app.env.titles[place.page].astext()}"
            return Passage(url, page, term.name, [term.name, *term.aliases])
    for work in book.bibliography.works:
        if label("work", work) == anchor:
            return Passage(url, page, str(work), [f"{names} {work.year}" for names in work.names])
    kind, chapter, number = anchor.split("-")
    title = f"{kind.title()} {chapter}.{number}"
    return Passage(url, page, title, [title])


def _names(book: Book, name: str, section: nodes.section) -> Iterator[str]:
    """Give a section's heading, its equations, and its chapter if it opens one."""
    heading = plain(section[0])
    yield from (
        heading,
        heading.rpartition(".")[2],
    )  # without a chapter's number or a method's class
    if name not in book.pages:
        yield f"cp.{heading}"
    if book.chapter(name) and len(sections(section)) == 1:
        yield f"chapter {book.chapter(name)}"
    for equation in section.children:
        if isinstance(equation, nodes.math_block) and equation.get("number"):
            yield from (equation["number"], f"equation {equation['number']}")


def _listed(passage: Passage) -> dict[str, object]:
    opening = textwrap.shorten(" ".join(passage.paragraphs), 240, placeholder=" …")
    shown = {name: getattr(passage, name) for name in ("url", "page", "title", "names")}
    return shown | {"excerpt": escape(opening)}


def _pagefind(passages: list[Passage]) -> dict[str, str]:
    """Give the files that Pagefind searches with, in base 64."""
    with TemporaryDirectory() as folder:
        for number, passage in enumerate(passages):
            text = "".join(f"<p>{escape(paragraph)}</p>" for paragraph in passage.paragraphs)
            if not passage.paragraphs[0].startswith(passage.title):
                text = f"<h1>{escape(passage.title)}</h1>{text}"
            Path(folder, f"{number}.html").write_text(
                f'<html lang="en"><body data-pagefind-meta="number:{number}">{text}</body></html>',
                encoding="utf-8",
            )
        subprocess.run([sys.executable, "-m", "pagefind", "--silent", "--site", folder], check=True)
        made = Path(folder, "pagefind")
        return {
            path.relative_to(made).as_posix(): base64.b64encode(path.read_bytes()).decode()
            for pattern in _PAGEFIND_FILES
            for path in sorted(made.glob(pattern))
        }
