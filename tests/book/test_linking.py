"""How terms, citations and the site's address are read, and that the book leaves none loose."""

from pathlib import Path

import pytest
from nbformat.v4 import new_markdown_cell, new_notebook

from tools import equations, loose_ends
from tools.address import Address
from tools.citations import Bibliography
from tools.glossary import Glossary
from tools.pages import Page, book_pages

GLOSSARY = Glossary("""# Glossary

<!-- Everyday words, never linked: bias;
model -->

**Missing at random** (MAR). One.

**Missing not at random** (MNAR; nonignorable). Two.

**Fay–Herriot model**. Three. [Chapter 10](10_small_areas.ipynb)

**Model**. Four.

**Inclusion probability**. Five.

**Rubin's rules**. Six.
""")
WORKS = Bibliography("""# References

- Barnard, J. and Rubin, D. B. (1999). One.
- † Deville, J.-C., Särndal, C.-E. and van
  Buuren, S. (1992). Two.
- Rubin, D. B. (1976). Three.
- Rubin, D. B. (1987a). Four.
- Statistics Canada (2009). Five.
- von Hippel, P. T. (2020). Six.
""")


def page(text):
    return Page(Path("05_page.ipynb"), new_notebook(cells=[new_markdown_cell(text)]))


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Data missing at\nrandom", {"missing at\nrandom": "Missing at random"}),
        ("MNAR would mar it", {"MNAR": "Missing not at random"}),
        ("two Fay-Herriot models", {"Fay-Herriot models": "Fay–Herriot model"}),
        ("Inclusion probabilities", {"Inclusion probabilities": "Inclusion probability"}),
        ("by Rubin’s rules", {"Rubin’s rules": "Rubin's rules"}),
        ("It is missing. At random, remodel it.", {}),
        ("Fashion models", {}),
    ],
)
def test_a_term_is_found_however_it_is_written(text, found):
    assert {text[start:end]: term.name for start, end, term in GLOSSARY.mentions(text)} == found


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Rubin’s (1976) idea", {"Rubin’s (1976)": "Rubin (1976)"}),
        ("(Barnard and\nRubin 1999)", {"Barnard and\nRubin 1999": "Barnard and Rubin (1999)"}),
        ("Rubin (1976, 1987a)", {"Rubin (1976": "Rubin (1976)", "1987a": "Rubin (1987a)"}),
        (
            "Deville et al. (1992)",
            {"Deville et al. (1992)": "Deville, Särndal and van Buuren (1992)"},
        ),
        ("(Statistics Canada 2009)", {"Statistics Canada 2009": "Statistics Canada (2009)"}),
        ("Von Hippel (2020) shows", {"Von Hippel (2020)": "von Hippel (2020)"}),
        ("Rubin (1999), in December 1990", {}),
    ],
)
def test_a_citation_is_matched_to_its_work(text, found):
    assert {text[start:end]: str(work) for start, end, work in WORKS.citations(text)} == found


def test_loose_citations_and_terms_are_reported():
    chapter = page("Rubin (1976) and others (Kish 1965) define the *Fay–Herriot model* and *MAR*.")
    citations = list(loose_ends.in_citations([chapter], WORKS))
    assert "no entry for Kish 1965" in citations[0]
    assert len(citations) == 1 + 5  # and the five works that it does not cite
    terms = "\n".join(loose_ends.in_glossary([chapter], GLOSSARY))
    assert "*Fay–Herriot model* is not in italics in chapter 10" in terms
    assert "*Missing at random*" not in terms


def test_italics_need_an_entry_but_stress_and_arithmetic_do_not():
    chapter = page(r'A *sweep* _is_ $a * b *c$, <span data-py="2*x*y">4</span> and **bold**.')
    [fault] = loose_ends.in_glossary([chapter], Glossary(""))
    assert "no entry for *sweep*" in fault


def test_every_citation_has_an_entry_and_every_entry_is_cited():
    assert list(loose_ends.in_citations(book_pages(), Bibliography.read())) == []


def test_the_glossary_holds_the_terms_that_the_chapters_put_in_italics_and_no_other():
    assert list(loose_ends.in_glossary(book_pages(), Glossary.read())) == []


@pytest.mark.parametrize(
    ("site", "repository"),
    [
        ("https://ann.github.io/gaps", "ann/gaps"),
        ("https://ann.github.io/", "ann/ann.github.io"),
        ("https://example.org/gaps/", None),
    ],
)
def test_the_address_gives_the_repository(monkeypatch, site, repository):
    monkeypatch.setenv("SITE_URL", site)
    assert Address.read().repository == repository
    assert Address.read().of("a.zip") == site.rstrip("/") + "/book/a.zip"


def test_an_address_without_a_scheme_is_refused(monkeypatch):
    monkeypatch.setenv("SITE_URL", "ann.github.io/gaps")
    with pytest.raises(ValueError, match="SITE_URL must be like"):
        Address.read()


def test_a_wide_or_unreadable_equation_is_reported(browser):
    wide = r"\begin{equation*}" + "x + " * 16 + r"x \tag{5.1}\end{equation*}"
    chapter = page(rf"$x$ costs \$5. {wide} $\nonsense$")
    too_wide, unreadable = equations.faults([chapter], browser)
    assert "(5.1) is" in too_wide
    assert "at 390 px" in too_wide
    assert r"cannot read \nonsense" in unreadable
