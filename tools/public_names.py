"""Find everything that the package makes public, with its docstring and its types."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import pandas as pd
from numpydoc.docscrape import NumpyDocString

import companion as cp
from tools import type_names


@dataclass(frozen=True)
class Entry:
    """A function, class or method that has a page. Its name is written as it follows `cp.`."""

    name: str
    value: Any

    @property
    def kind(self) -> str:
        if inspect.isclass(self.value):
            return "class"
        return "function" if self.owner in ("", "datasets") else "method"

    @property
    def owner(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def short_name(self) -> str:
        return self.name.split(".")[-1]

    @cached_property
    def doc(self) -> NumpyDocString:
        return NumpyDocString(inspect.getdoc(self.value) or "")

    @property
    def summary(self) -> str:
        return " ".join(self.doc["Summary"])

    @property
    def is_only_returned(self) -> bool:
        """Say whether it is a class that users do not make, and so documents no parameters."""
        return self.kind == "class" and not self.doc["Parameters"]

    @property
    def parameters(self) -> list[str]:
        given = [] if self.is_only_returned else inspect.signature(self.value).parameters
        return [name for name in given if name != "self"]

    def members(self) -> Iterator[tuple[str, Any]]:
        """Give a class's public methods and properties, inherited ones included."""
        for name in dir(self.value) if self.kind == "class" else []:
            member = inspect.getattr_static(self.value, name)
            is_ours = inspect.isfunction(member) or isinstance(member, property | cached_property)
            if is_ours and not name.startswith("_"):
                yield name, member

    def type_of(self, name: str) -> str:
        """Describe the type of a parameter, or of `"return"`."""
        return type_names.of(name, self.value.__init__ if self.kind == "class" else self.value)

    def type_of_attribute(self, name: str) -> str:
        member = inspect.getattr_static(self.value, name, None)
        if getter := getattr(member, "fget", None) or getattr(member, "func", None):
            return type_names.of("return", getter)
        return type_names.of(name, self.value)


@cache
def entries() -> dict[str, Entry]:
    """List the public names. A method that several classes share has one page."""
    values = {name: getattr(cp, name) for name in vars(cp)["__all__"]}
    for name in vars(cp.datasets)["__all__"]:
        values[f"datasets.{name}"] = getattr(cp.datasets, name)
    found = {name: Entry(name, value) for name, value in values.items() if callable(value)}
    classes = [entry for entry in found.values() if entry.kind == "class"]
    methods: dict[Any, Entry] = {}
    for owner in sorted(classes, key=lambda entry: len(entry.value.__mro__)):
        for name, member in owner.members():
            if inspect.isfunction(member):
                methods.setdefault(member, Entry(f"{owner.name}.{name}", member))
    return found | {entry.name: entry for entry in methods.values()}


def find(spelling: str, within: str = "") -> Entry | None:
    """Give the entry that a name in a text means, on the page of the entry `within` if any."""
    name = spelling.removeprefix("cp.").removeprefix("companion.")
    if "." in spelling:  # a bare `pool()` is R's
        name = name.removesuffix("()")
    spellings = _spellings()
    nearest_first = [f"{within}.{name}", f"{within.rpartition('.')[0]}.{name}", name]
    return next(filter(None, map(spellings.get, nearest_first)), None)


def has_no_namesake(entry: Entry) -> bool:
    alike = [other for other in entries().values() if other.short_name == entry.short_name]
    return len(alike) == 1 and not hasattr(pd.DataFrame, entry.short_name)


@cache
def _spellings() -> dict[str, Entry]:
    by_value = {entry.value: entry for entry in entries().values()}
    spellings = {}
    for entry in entries().values():
        # Without its class, a method such as `test` or `total` could be anyone's word.
        is_plain_word = entry.kind == "method" and "_" not in entry.short_name
        if has_no_namesake(entry) and not is_plain_word:
            spellings[entry.short_name] = entry
        for name, member in entry.members():
            spellings[f"{entry.name}.{name}"] = by_value.get(member, entry)
    return spellings | entries()
