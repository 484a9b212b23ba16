"""Lead from the glossary and the index to the place that defines a term."""

from collections.abc import Iterator
from itertools import groupby

from docutils import nodes
from docutils.utils.smartquotes import educateQuotes

from tools.extension.anchors import glossary_entries
from tools.extension.book import GLOSSARY, INDEX, Book, Place, label
from tools.glossary import Term


def complete(book: Book, doctree: nodes.document) -> None:
    if book.current == GLOSSARY:
        for term, entry in zip(book.glossary.terms, glossary_entries(doctree), strict=True):
            if place := _definition(book, term):
                if term.chapter:  # the entry ends in a link to the whole chapter
                    *_, link = (i for i, n in enumerate(entry) if not isinstance(n, nodes.Text))
                    del entry[link:]
                entry += [nodes.Text(" "), book.link(place.anchor, _section(book, place))]
    elif book.current == INDEX:
        subjects, authors = list(doctree.findall(nodes.section))[1:]
        subjects += _columns(dict(_subjects(book)))
        authors += _columns(dict(_authors(book)))


def _definition(book: Book, term: Term) -> Place | None:
    return book.places.get(label("definition", term.name))


def _section(book: Book, place: Place) -> str:
    chapter = f"Chapter {book.chapter(place.page)}"
    is_opening = place.tooltip == book.app.env.titles[place.page].astext()
    return chapter if is_opening else f"{chapter}, {place.tooltip}"


def _subjects(book: Book) -> Iterator[tuple[str, list[nodes.Node]]]:
    for term in book.glossary.terms:
        name = label("term", term.name)
        places = dict(book.mentions[name])
        if definition := _definition(book, term):
            places[definition.page] = definition
        link = book.link(name, educateQuotes(term.name))
        yield term.name, [link, *_locators(book, places, definition)]
        for alias in term.aliases:
            if alias[:3].lower() != term.name[:3].lower():  # or else it would stand beside the term
                see = nodes.Text(f"{educateQuotes(alias)}, "), nodes.emphasis("", "see ")
                yield alias, [*see, link.deepcopy()]


def _authors(book: Book) -> Iterator[tuple[str, list[nodes.Node]]]:
    for surname in {surname for work in book.bibliography.works for surname in work.surnames}:
        if places := book.mentions[label("author", surname)]:
            yield surname, [nodes.Text(surname), *_locators(book, places, None)]


def _locators(book: Book, places: dict[str, Place], main: Place | None) -> Iterator[nodes.Node]:
    """Give chapters' numbers on the web, and pages' numbers in print."""
    for page, place in sorted(places.items()):
        if book.is_web:
            locator = book.link(place.anchor, str(book.chapter(page)))
        else:
            locator = nodes.raw("", rf"\pageref{{{page}:{place.anchor}}}", format="latex")
        yield nodes.Text(", ")
        yield nodes.strong("", "", locator) if place == main else locator


def _columns(lines: dict[str, list[nodes.Node]]) -> nodes.container:
    def order(heading: str) -> str:
        return label("line", heading).removeprefix("line-")

    letters = [
        nodes.line_block("", *(nodes.line("", "", *lines[heading]) for heading in headings))
        for _, headings in groupby(sorted(lines, key=order), lambda heading: order(heading)[0])
    ]
    return nodes.container("", *letters, classes=["columns"])
