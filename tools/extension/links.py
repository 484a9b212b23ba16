"""Turn each mention of a number, a work, a term or a public name into a link."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby

from docutils import nodes
from sphinx import addnodes

from tools import numbering, public_names, reference
from tools.extension.book import (
    INDEX,
    Book,
    Place,
    heading_of,
    in_solution,
    label,
)

Found = Iterator[tuple[int, int, list[nodes.Node]]]
"""The start and end of each mention in a text, and what takes its place."""

_NOT_PROSE = (
    nodes.FixedTextElement,
    nodes.literal,
    nodes.math,
    nodes.reference,
    nodes.rubric,
    nodes.title,
    addnodes.desc_signature,
    addnodes.pending_xref,
)
# "BDA3's chapter 8", "(2015, chapter 6)" and "chapter 3 of ..." are in other books.
_CHAPTERS = re.compile(
    r"(?<!’s )(?<!its )(?<!\d, )(?<!BDA3 )\b[Cc]hapters?\s+"
    r"\d+(?:(?:,\s+|,?\s+(?:and|or|to)\s+|[-–])\d+)*\b(?!\s+of\b|\.\d)"
)


def make(book: Book, doctree: nodes.document) -> None:
    _link_names(book, doctree)
    if book.current == INDEX:
        return
    _replace(doctree, partial(_numbers, book))
    _replace(doctree, partial(_citations, book))
    if book.current in book.pages and book.pages[book.current].is_notebook:
        _replace(doctree, partial(_terms, book, _defined_in(doctree)))


def _replace(doctree: nodes.document, find: Callable[[str, nodes.Element], Found]) -> None:
    def visit(parent: nodes.Element) -> None:
        children: list[nodes.Node] = []
        # The parser breaks a text at the end of each line.
        for is_text, run in groupby(parent.children, lambda child: isinstance(child, nodes.Text)):
            if is_text:
                text, reached = "".join(child.astext() for child in run), 0
                for start, end, replacement in sorted(find(text, parent), key=lambda at: at[0]):
                    children += [nodes.Text(text[reached:start]), *replacement]
                    reached = end
                children.append(nodes.Text(text[reached:]))
                continue
            for child in run:
                children.append(child)
                if not isinstance(child, _NOT_PROSE) and not _is_work(child):
                    visit(child)
        parent[:] = children

    visit(doctree)


def _is_work(node: nodes.Element) -> bool:
    """Say whether a paragraph is an entry of the references, whose chapters are not ours."""
    anchor = node.next_node()
    return isinstance(anchor, nodes.target) and anchor["ids"][0].startswith("work-")


def _numbers(book: Book, text: str, parent: nodes.Element) -> Found:
    if isinstance(parent, nodes.strong):  # where a figure or an exercise is given its number
        return
    for kind, pattern in {**numbering.REFERENCES, "chapter": _CHAPTERS}.items():
        for mention in pattern.finditer(text):
            numbers = list(re.compile(r"\d+(?:\.\d+)?").finditer(text, *mention.span()))
            for number in numbers:
                start, end = mention.span() if len(numbers) == 1 else number.span()
                yield start, end, [book.link(label(kind, number[0]), text[start:end])]


def _citations(book: Book, text: str, parent: nodes.Element) -> Found:
    for start, end, work in book.bibliography.citations(text):
        named = [name for name in work.surnames if name.split()[-1] in text[start:end]]
        anchors = [a for name in named for a in _note(book, label("author", name), parent)]
        yield start, end, [*anchors, book.link(label("work", work), text[start:end])]


def _terms(book: Book, seen: set[str], text: str, parent: nodes.Element) -> Found:
    """Link a term to the glossary once on a page, unless that page defines it."""
    for start, end, term in book.glossary.mentions(text):
        name, words = label("term", term.name), text[start:end]
        is_linked = book.is_web and name not in seen and not in_solution(parent)
        if is_linked:
            seen.add(name)
        shown = book.link(name, words) if is_linked else nodes.Text(words)
        yield start, end, [*_note(book, name, parent), shown]


def _defined_in(doctree: nodes.document) -> set[str]:
    return {
        name.replace("definition", "term", 1)
        for anchor in doctree.findall(nodes.target)
        for name in anchor["ids"]
        if name.startswith("definition-")
    }


def _note(book: Book, name: str, parent: nodes.Element) -> list[nodes.Node]:
    """Keep a chapter's first mention of a term or an author for the index, and give its anchor."""
    if not book.chapter(book.current) or book.current in book.mentions[name]:
        return []
    # LaTeX cannot label a word of a caption, and an index must not give an answer away.
    if isinstance(parent, nodes.caption) or in_solution(parent):
        return []
    mention = label(f"mention-{book.chapter(book.current)}", name)
    anchor = book.mark(mention, heading_of(parent))
    book.mentions[name][book.current] = book.places[mention]
    return [anchor]


def _link_names(book: Book, doctree: nodes.document) -> None:
    folder, _, within = book.current.rpartition("/")
    within = within if folder == reference.FOLDER else ""
    page = book.pages.get(book.current)
    code = "\n".join(c.source for c in page.cells if c.cell_type == "code") if page else ""
    its_own = set(re.findall(r"^(?:def )?(\w+)(?:(?<=\w)\(.*:$|\($| = )", code, re.MULTILINE))
    if within:
        its_own = set(public_names.entries()[within].parameters)
    for literal in list(doctree.findall(nodes.literal)):
        # numpydoc's own links would miss a method whose page is that of its base class.
        is_numpydocs = literal.parent.get("refdomain") == "py"
        mention = literal.parent if is_numpydocs else literal
        entry = public_names.find(mention.get("reftarget", literal.astext()), within)
        is_free = is_numpydocs or not (
            isinstance(literal.parent, _NOT_PROSE) or literal.astext() in its_own
        )
        if entry and entry.name != within and is_free:
            name = f"name-{entry.name}"
            book.places[name] = Place(f"{reference.FOLDER}/{entry.name}", "", entry.summary)
            mention.replace_self(book.link(name, literal.deepcopy()))
