"""What the extension learns of the book as Sphinx reads its pages, in order."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import takewhile

from docutils import nodes
from docutils.utils.math.tex2unichar import mathalpha
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util.nodes import make_refnode, traverse_parent

from tools.citations import Bibliography
from tools.glossary import Glossary
from tools.pages import book_pages

GLOSSARY, REFERENCES, INDEX = "book/glossary", "book/references", "book/subject_index"
# A solution starts as `editions.web` or `editions.printed` writes it.
_SOLUTION_OR_EXERCISE = re.compile(
    r'(?P<solution><details class="solution"|Solution\.$)|Exercise \d+\.\d+ \('
)


@dataclass(frozen=True)
class Place:
    """Where a link can lead."""

    page: str
    anchor: str = ""
    tooltip: str = ""


class Book:
    def __init__(self, app: Sphinx) -> None:
        self.app = app
        self.glossary = Glossary.read()
        self.bibliography = Bibliography.read()
        self.pages = {f"book/{page.path.stem}": page for page in book_pages()}
        self.places = {label("chapter", p.chapter): Place(name) for name, p in self.pages.items()}
        self.mentions: dict[str, dict[str, Place]] = defaultdict(dict)
        """For the label of a term or an author, its first mention in each chapter."""

    @property
    def current(self) -> str:
        return self.app.env.docname

    @property
    def is_web(self) -> bool:
        return self.app.builder.format == "html"

    def chapter(self, name: str) -> int | None:
        return self.pages[name].chapter if name in self.pages else None

    def put_in_order(self, names: list[str]) -> None:
        """Read the chapters first, since a term's first use matters, and the index last."""
        names.sort(key=lambda name: (not self.chapter(name), name == INDEX, name))

    def mark(self, name: str, tooltip: str = "") -> nodes.target:
        """Make the anchor for a label, on the page being read."""
        self.places[name] = Place(self.current, name, " ".join(tooltip.split()))
        return nodes.target(ids=[name])

    def resolve(self, link: addnodes.pending_xref, text: nodes.Element) -> nodes.Element | None:
        """Complete a link. One to a label that the book lacks, such as BDA3's, stays as text."""
        place = self.places.get(link["reftarget"]) if link["reftype"] == "book" else None
        if place is None:
            return None
        reference = make_refnode(
            self.app.builder, link["refdoc"], place.page, place.anchor, text, place.tooltip
        )
        reference["classes"].append(link["reftarget"].split("-")[0])
        return reference

    def link(self, name: str, text: nodes.Node | str) -> addnodes.pending_xref:
        content = nodes.inline(text, text) if isinstance(text, str) else text
        return addnodes.pending_xref(
            "", content, reftype="book", refdomain="", reftarget=name, refdoc=self.current
        )


def label(kind: str, name: object) -> str:
    """Name an anchor, as in `equation-1-4` or `term-design-effect`."""
    return nodes.make_id(re.sub("['’]", "", f"{kind}-{name}"))


def heading_of(node: nodes.Node) -> str:
    return sections(node)[0][0].astext()


def sections(node: nodes.Node) -> list[nodes.section]:
    """Give the sections that hold a node, the innermost first."""
    return list(traverse_parent(node, nodes.section))


def in_solution(node: nodes.Node) -> bool:
    """Say whether a node lies between a solution's start and the next exercise or heading."""
    *_, block = takewhile(lambda part: not isinstance(part, nodes.section), traverse_parent(node))
    for earlier in reversed(block.parent[: block.parent.index(block) + 1]):
        if opening := _SOLUTION_OR_EXERCISE.match(earlier.astext()):
            return bool(opening["solution"])
    return False


def plain(node: nodes.Node) -> str:
    """Give a text for a tooltip or a search result, which keep a symbol and omit a formula."""
    if isinstance(node, nodes.raw):
        return ""
    if isinstance(node, nodes.math):
        text = re.sub(r"\\([A-Za-z]+)", lambda tex: mathalpha.get(tex[1], tex[0]), node.astext())
        return "…" if re.search(r"[\\{^_]", text) else text
    return "".join(map(plain, node.children)) if node.children else node.astext()
