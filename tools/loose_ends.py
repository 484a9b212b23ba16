"""List the citations, references and glossary terms that the site cannot link.

Run `python -m tools.loose_ends`.
"""

import re
import sys
from collections.abc import Iterator

from tools import citations
from tools.citations import Bibliography
from tools.glossary import Glossary
from tools.pages import Page, book_pages, tags

_MATHS_AND_TAGS = re.compile(
    r'data-py="[^"]*"|\\\$|\\begin\{(\w+\*)\}.*?\\end\{\1\}|\$\$.*?\$\$|\$[^$]+\$', re.S
)
_ITALICS = re.compile(r"(?<!\*)\*([^*\s][^*]*)\*(?!\*)")


def in_citations(pages: list[Page], bibliography: Bibliography) -> Iterator[str]:
    cited = set()
    for page in pages:
        for index, text in page.prose() if page.path != citations.SOURCE else []:
            cited |= {work for _, _, work in bibliography.citations(text)}
            for citation in bibliography.unknown(text):
                yield page.fault(index, f"the references have no entry for {citation}")
    yield from (f"no page cites {work}" for work in bibliography.works if work not in cited)


def in_glossary(pages: list[Page], glossary: Glossary) -> Iterator[str]:
    """Match the glossary's terms with the chapters' `*italics*`. Stress is written `_so_`."""
    defined = set()
    for page in filter(lambda page: page.chapter, pages):
        for index, text in page.prose():
            for words in _ITALICS.findall(_MATHS_AND_TAGS.sub(" ", text)):
                term = glossary.spelt(words)
                if term is None:
                    yield page.fault(index, f"the glossary has no entry for *{words}*")
                elif term.chapter in (None, page.chapter) and "solution" not in tags(
                    page.cells[index]
                ):
                    defined.add(term)
    for term in glossary.terms:
        if term not in defined:
            yield f"*{term.name}* is not in italics in chapter {term.chapter or '1 or any other'}"


def main() -> None:
    pages = book_pages()
    found = [*in_citations(pages, Bibliography.read()), *in_glossary(pages, Glossary.read())]
    if found:
        sys.exit("\n".join(found))
    print("There are no loose ends.")


if __name__ == "__main__":
    main()
