"""Mark a page's equations, figures, exercises, definitions and entries, for links to lead to."""

import re

from docutils import nodes

from tools.citations import Work
from tools.extension.book import GLOSSARY, REFERENCES, Book, heading_of, in_solution, label, plain
from tools.numbering import TAG

_OPENING = re.compile(r"(Figure|Exercise) (\d+\.\d+)")


def mark(book: Book, doctree: nodes.document) -> None:
    if book.chapter(book.current):
        _equations(book, doctree)
        _figures_and_exercises(book, doctree)
        _definitions(book, doctree)
    elif book.current == GLOSSARY:
        for term, entry in zip(book.glossary.terms, glossary_entries(doctree), strict=True):
            entry.insert(0, book.mark(label("term", term.name), plain(entry)))
    elif book.current == REFERENCES:
        for item in doctree.findall(nodes.list_item):
            if work := Work.of(item.astext()):
                item[0].insert(0, book.mark(label("work", work), item.astext()))


def glossary_entries(doctree: nodes.document) -> list[nodes.paragraph]:
    paragraphs = doctree.findall(nodes.paragraph)
    return [p for p in paragraphs if isinstance(p.next_node(_has_text), nodes.strong)]


def _has_text(node: nodes.Node) -> bool:
    return bool(node.astext())


def _equations(book: Book, doctree: nodes.document) -> None:
    for equation in doctree.findall(nodes.math_block):
        source = equation.astext()
        if tag := TAG.search(source):
            name = label("equation", tag[1])
            book.mark(name)
            if book.is_web:
                # The page sets the number, so that it can drop below a wide equation.
                equation["number"], equation["ids"] = tag[1], [name]
            kept = "" if book.is_web else rf"{tag[0]}\label{{{book.current}:{name}}}"
            equation[:] = [nodes.Text(source.replace(tag[0], kept))]


def _figures_and_exercises(book: Book, doctree: nodes.document) -> None:
    for bold in list(doctree.findall(nodes.strong)):
        opening = _OPENING.match(bold.astext())
        if opening and bold.parent.astext().startswith(bold.astext()):
            anchor = book.mark(label(*opening.groups()))
            if isinstance(bold.parent, nodes.caption):
                bold.parent.parent["ids"] = anchor["ids"]
            else:
                bold.parent.insert(0, anchor)


def _definitions(book: Book, doctree: nodes.document) -> None:
    for italics in list(doctree.findall(nodes.emphasis)):
        term = book.glossary.spelt(italics.astext())
        if term and term.chapter in (None, book.chapter(book.current)):
            name = label("definition", term.name)
            if name not in book.places and not in_solution(italics):
                heading = heading_of(italics)
                italics.parent.insert(italics.parent.index(italics), book.mark(name, heading))
