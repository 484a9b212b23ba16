"""Read the glossary, and find its terms in a text however they are inflected."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tools.pages import ROOT

SOURCE = ROOT / "book" / "glossary.md"

_ENTRY = re.compile(r"^\*\*([^*]+?)\.?\*\*(?: \(([^)]+)\))?(.*?)(?=\n\n|\Z)", re.M | re.S)
_CHAPTER_LINK = re.compile(r"\[Chapter (\d+)\]\([^)]*\)\.?\s*$")
_EVERYDAY = re.compile(r"<!-- Everyday words[^:]*:(.*?)-->", re.S)
_WORD = re.compile(r"\w+(?:['’]\w+)?")
_BETWEEN_WORDS = re.compile(r"['’]?[\s\-–]+")


@dataclass(frozen=True)
class Term:
    name: str
    aliases: tuple[str, ...]
    chapter: int | None
    """The chapter that defines it, if the entry names one."""


class Glossary:
    def __init__(self, text: str) -> None:
        self.terms = [_term(*entry.groups()) for entry in _ENTRY.finditer(text)]
        self._by_words = {
            _stems(spelling): term for term in self.terms for spelling in (term.name, *term.aliases)
        }
        everyday = {_stems(words) for words in ";".join(_EVERYDAY.findall(text)).split(";")}
        self._technical = self._by_words.keys() - everyday
        self._openings = {words[:n] for words in self._technical for n in range(1, len(words) + 1)}

    @classmethod
    def read(cls) -> "Glossary":
        return cls(SOURCE.read_text(encoding="utf-8"))

    def spelt(self, text: str) -> Term | None:
        """Give the term that is the whole of a text."""
        return self._by_words.get(_stems(text))

    def mentions(self, text: str) -> Iterator[tuple[int, int, Term]]:
        """Give the start, end and term of each mention, preferring the longest term.

        An everyday word is no mention, since only a reader can tell its sense.
        """
        words = list(_WORD.finditer(text))
        reached = 0
        for first, word in enumerate(words):
            if word.start() < reached:
                continue
            phrase: tuple[str, ...] = ()
            longest = None
            for last in range(first, len(words)):
                phrase += (_stem(words[last][0]),)
                gap = text[words[last - 1].end() : words[last].start()] if last > first else " "
                if phrase not in self._openings or not _BETWEEN_WORDS.fullmatch(gap):
                    break
                if phrase in self._technical:
                    longest = word.start(), words[last].end(), self._by_words[phrase]
            if longest:
                reached = longest[1]
                yield longest


def _term(name: str, aliases: str | None, definition: str) -> Term:
    link = _CHAPTER_LINK.search(definition)
    spellings = tuple(" ".join(alias.split()) for alias in aliases.split(";")) if aliases else ()
    return Term(name, spellings, int(link[1]) if link else None)


def _stems(text: str) -> tuple[str, ...]:
    return tuple(map(_stem, _WORD.findall(text)))


def _stem(word: str) -> str:
    singular = re.sub(r"ies$", "y", re.sub(r"['’]", "", word)).removesuffix("s")
    is_abbreviation = sum(map(str.isupper, singular)) > 1
    return singular if is_abbreviation else singular.lower()
