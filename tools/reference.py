"""The reference: a page for each public name, which autodoc and numpydoc fill.

This Sphinx extension adds the one thing that they lack: our docstrings give no types, so it copies
them from the annotations.
"""

import inspect
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from numpydoc.docscrape import NumpyDocString, Parameter
from sphinx.application import Sphinx

from tools.pages import ROOT, Page
from tools.public_names import Entry, entries, find, has_no_namesake

INTRODUCTION = ROOT / "book" / "api.md"
FOLDER = "book/reference"
_LIST = """
## {}

```{{eval-rst}}
.. currentmodule:: companion
.. autosummary::
   :nosignatures:

{}```
"""


def setup(app: Sphinx) -> None:
    def add_types(
        app: Sphinx, what: str, name: str, _: Any, options: Any, lines: list[str]
    ) -> None:
        if entry := entries().get(name.removeprefix("companion.")):
            lines[:] = typed(entry).__str__(func_role="obj").splitlines()

    def hide_fields(app: Sphinx, what: str, name: str, *_: Any) -> tuple[str, str] | None:
        entry = find(name)
        return ("", "") if entry and entry.is_only_returned else None

    app.connect("autodoc-process-docstring", add_types, priority=400)  # before numpydoc's turn
    app.connect("autodoc-process-signature", hide_fields, priority=400)


def contents() -> str:
    """List the names, to end the page that introduces the reference."""
    groups: dict[str, list[str]] = {"Functions": [], "Classes": [], "Data sets": []}
    for name, entry in entries().items():
        if entry.kind != "method":
            group = "Classes" if entry.kind == "class" else "Functions"
            groups["Data sets" if entry.owner else group].append(f"   {name}\n")
    return "".join(_LIST.format(title, "".join(names)) for title, names in groups.items())


def page(entry: Entry, chapters: list[Page]) -> str:
    owner = f"`{entry.owner}` / " if entry.kind == "method" else ""
    parts = [
        f":orphan:\n\n{entry.name}\n{'=' * len(entry.name)}",
        f".. container:: trail\n\n   :doc:`/book/api` / {owner}{entry.short_name}",
        f".. auto{entry.kind}:: companion.{entry.name}",
        _chapters_that_use(entry, chapters),
    ]
    return "\n\n".join(parts) + "\n"


def typed(entry: Entry) -> NumpyDocString:
    """Give an entry's docstring with its types, and with a class's properties as attributes."""
    doc = NumpyDocString(inspect.getdoc(entry.value))
    listed = {name for item in doc["Attributes"] for name in _names(item)}
    doc["Attributes"] = doc["Attributes"] + [
        Parameter(name, "", NumpyDocString(inspect.getdoc(member))["Summary"])
        for name, member in entry.members()
        if not inspect.isfunction(member) and member.__doc__ and name not in listed
    ]
    for section, type_of in ("Parameters", entry.type_of), ("Attributes", entry.type_of_attribute):
        doc[section] = [line for item in doc[section] for line in _by_type(item, type_of)]
    if len(doc["Returns"]) == 1:
        doc["Returns"] = [doc["Returns"][0]._replace(type=_linked(entry.type_of("return")))]
    return doc


def _names(item: Parameter) -> list[str]:
    return [name.strip(" \\") for name in item.name.split(",")]


def _by_type(item: Parameter, type_of: Any) -> Iterator[Parameter]:
    """Give a line for each type among names that share a description, which follows the last."""
    names = _names(item)
    for kind, alike in groupby(names, lambda name: type_of(name.lstrip("*")) or item.type):
        line = list(alike)
        yield Parameter(", ".join(line), _linked(kind), item.desc if names[-1] in line else [])


def _linked(kind: str) -> str:
    """Mark as code each class in a type that has a page, which makes it a link."""
    classes = "|".join(name for name, entry in entries().items() if entry.kind == "class")
    return re.sub(rf"\b({classes})\b", r"`\1`", kind)


def _chapters_that_use(entry: Entry, chapters: list[Page]) -> str:
    # A method whose name is shared cannot be told from its namesakes in a chapter's code.
    if entry.kind == "method" and not has_no_namesake(entry):
        return ""
    call = f".{entry.short_name}(" if entry.kind == "method" else f"cp.{entry.name}("
    users = [
        f":doc:`{chapter.chapter} </book/{chapter.path.stem}>`"
        for chapter in chapters
        if any(cell.cell_type == "code" and call in cell.source for cell in chapter.cells)
    ]
    return f"Used in chapter{'s' * (len(users) > 1)} {', '.join(users)}." if users else ""
