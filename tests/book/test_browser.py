"""Drive Chromium over the built site, opened from disk with the network cut off."""

import io
import re
from functools import cache
from urllib.parse import unquote, urlparse
from urllib.request import url2pathname

import numpy as np
import pytest
from bs4 import BeautifulSoup
from PIL import Image
from playwright.sync_api import expect

from tests.book.browsing import DESKTOP, PHONE, assert_maths_is_typeset
from tools import public_names
from tools.glossary import Glossary
from tools.pages import ROOT, book_pages, tags
from tools.site import HTML

PAGES = book_pages()
BOOK = HTML / "book"
FIRST_CHAPTER = BOOK / "01_missing_answers.html"
OPEN_EVERYTHING = "document.querySelectorAll('details').forEach(box => box.open = true)"
CUT_OFF = """selector => [...document.querySelectorAll(selector)]
    .filter(box => box.scrollWidth > box.clientWidth + 1)
    .map(box => box.innerText.slice(0, 90))"""
NEXT_FRAMES = """async () => {
    for (const _ of [1, 2, 3]) await new Promise(requestAnimationFrame);
}"""
TABLES = ":is(.text_html:has(table), .pst-scrollable-table-container)"
WITH_SLIDERS = [page for page in PAGES if any("slider-" in " ".join(tags(c)) for c in page.cells)]

pytestmark = pytest.mark.skipif(not HTML.exists(), reason="the site is not built; run `make test`")


def built(page):
    return HTML / page.path.relative_to(ROOT).with_suffix(".html")


def named(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.path.stem)


@cache
def parsed(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


@cache
def anchors(path):
    return {tag["id"] for tag in parsed(path).select("[id]")}


@named(PAGES)
def test_nothing_on_a_page_is_cut_off_at_either_width(tab, page):
    tab.goto(built(page).as_uri())
    tab.evaluate(OPEN_EVERYTHING)
    tab.add_style_tag(content="* { transition: none !important }")  # the sidebars slide
    assert_maths_is_typeset(tab)
    assert tab.locator("article img:not([alt]), article img[alt='']").count() == 0
    for size in DESKTOP, PHONE:
        tab.set_viewport_size(size)
        tab.wait_for_function("document.documentElement.scrollWidth <= innerWidth")
        assert tab.evaluate(CUT_OFF, "div.math, .cell_output pre, article p") == []
        # Only a preview of a file's rows may hide columns, and only on a phone.
        tables = TABLES + (":not(.tag_wide *)" if size == PHONE else "")
        tab.evaluate(NEXT_FRAMES)
        assert tab.evaluate(CUT_OFF, tables) == []


@pytest.mark.parametrize("name", ["impute", "publish", "Design", "Design.mean"])
def test_a_page_of_the_reference_fits_a_phone(tab, name):
    tab.set_viewport_size(PHONE)
    tab.goto((BOOK / "reference" / f"{name}.html").as_uri())
    expect(tab.locator("article .rubric", has_text="Examples")).to_be_visible()
    assert tab.evaluate(CUT_OFF, "html, article dl, article p, article pre") == []


def test_every_internal_link_leads_somewhere():
    broken = []
    for path in [*BOOK.glob("*.html"), *BOOK.glob("reference/*.html")]:
        for link in parsed(path).select("article a[href]"):
            address = urlparse(link["href"])
            if not address.scheme:
                target = (path.parent / (url2pathname(address.path) or path.name)).resolve()
                fragment = unquote(address.fragment)
                if not target.exists() or (fragment and fragment not in anchors(target)):
                    broken.append((path.name, link["href"]))
    assert broken == []


@named(PAGES)
def test_every_mention_of_a_number_is_a_link(page):
    article = BeautifulSoup(str(parsed(built(page)).article), "html.parser")
    for other in article.select("a, pre, code, strong, script, .math, .output, [data-py]"):
        other.replace_with("_")
    number = r"(?!18\.)\d+\.\d+"
    assert re.findall(rf"\({number}\)|(?:Figure|Exercise)s?\s{number}", article.text) == []


def test_every_public_name_can_be_reached_from_the_reference():
    def linked(path):
        return {link["href"].split("/")[-1] for link in parsed(path).select("article a.name")}

    reached = linked(BOOK / "api.html")
    reached |= {page for name in reached for page in linked(BOOK / "reference" / name)}
    assert reached == {f"{name}.html" for name in public_names.entries()}


@pytest.mark.parametrize(
    ("start", "link", "arrival"),
    [
        ("notation", "a.equation", "div.math:target"),
        ("01_missing_answers", "a.figure", "figure:target img"),
        ("01_missing_answers", "a.work", "li:has(:target)"),
        ("02_many_polls", "a.term", "p:has(:target) > strong"),
        ("glossary", "a.definition", ":target + em"),
        ("subject_index", "strong a", ":target + em"),
    ],
)
def test_a_link_brings_its_subject_into_view(tab, start, link, arrival):
    tab.goto((BOOK / f"{start}.html").as_uri())
    tab.locator(f"article {link}").first.click()
    expect(tab.locator(arrival).first).to_be_visible()
    assert_maths_is_typeset(tab)
    expect(tab.locator(arrival).first).to_be_in_viewport()


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_menu_solutions_and_search_work(tab, size):
    tab.set_viewport_size(size)
    tab.goto(built(PAGES[0]).as_uri())
    if size == PHONE:
        tab.locator("button.primary-toggle:visible").click()
    tab.locator(".bd-sidebar-primary a:visible", has_text="Slovenia").click()
    expect(tab.locator("article h1")).to_contain_text("Slovenia")

    solution = tab.locator("details.solution").first
    expect(solution.locator("p").last).to_be_hidden()
    solution.locator("summary").first.click()
    expect(solution.locator("p").last).to_be_visible()

    tab.locator("button.search-button__button:visible").first.click()
    tab.locator("input[type=search]:visible").fill("plebiscite")
    tab.keyboard.press("Enter")
    expect(tab.locator("#search-results a", has_text="Slovenia").first).to_be_visible()


def search(tab, query):
    tab.goto(f"{(HTML / 'search.html').as_uri()}?q={query}")
    expect(tab.locator("#search-status")).to_contain_text("found")
    return tab.locator("#search-results li")


@pytest.mark.parametrize("query", ["design effect", "Rubin's rules", "rubin’s rule", "MAR"])
def test_a_search_for_a_term_leads_first_to_its_definition(tab, query):
    search(tab, query).first.locator("a").click()
    glossary = Glossary.read()
    assert glossary.spelt(tab.locator(":target + em").inner_text()) == glossary.spelt(query)


@pytest.mark.parametrize(
    ("query", "address"),
    [
        ("Exercise 7.3", "07_slovenia.html#exercise-7-3"),
        ("figure 2.1", "02_many_polls.html#figure-2-1"),
        ("when don't know means no", "08_when_dont_know_means_no.html"),
        ("hide_and_predict", "Imputations.hide_and_predict.html"),
        ("cp.impute", "reference/impute.html"),
        ("Deville and Sarndal 1992", "references.html#work-deville"),
    ],
)
def test_a_search_for_a_name_leads_first_to_what_bears_it(tab, query, address):
    assert address in search(tab, query).first.locator("a").get_attribute("href")


@pytest.mark.parametrize(("query", "words"), [("MAR", "mar"), ("don't know", "don’ts?|know.*")])
def test_a_search_marks_whole_words_in_the_chapters_that_use_them(tab, query, words):
    results = search(tab, query)
    marked = {mark.strip(".,;:?()“”") for mark in results.locator("mark").all_inner_texts()}
    assert marked
    assert [mark for mark in marked if not re.match(rf"({words})\b", mark.lower())] == []
    assert "Slovenia" in " ".join(results.all_inner_texts()[:10])


def test_a_search_shows_no_tex_and_no_solution(tab):
    shown = " ".join(search(tab, "variance").all_inner_texts())
    assert re.findall(r"\\[A-Za-z(]+|[_^]\{", shown) == []
    solution = parsed(FIRST_CHAPTER).select("details.solution > p")[0]
    phrase = re.search(r"(?:[a-z]+ ){6}", solution.text)[0]
    assert phrase not in " ".join(search(tab, phrase).all_inner_texts())


@pytest.mark.parametrize("query", ["xyzzy", "<b>", "(("])
def test_a_search_for_nonsense_finds_nothing(tab, query):
    expect(search(tab, query)).to_have_count(0)


def test_the_index_and_the_glossary_lead_into_no_solution():
    hidden = {
        f"{built(page).name}#{tag['id']}"
        for page in PAGES
        for tag in parsed(built(page)).select("details.solution [id]")
    }
    for name in "subject_index", "glossary":
        links = {link["href"] for link in parsed(BOOK / f"{name}.html").select("article a[href]")}
        assert links & hidden == set()


@named(PAGES)
def test_a_term_is_linked_once_on_a_page_and_an_everyday_word_never(page):
    links = [] if page.path.stem == "subject_index" else parsed(built(page)).select("a.term")
    assert len(links) == len({link["href"] for link in links})
    assert {link.text.lower() for link in links} & {"cluster", "not answered", "bias"} == set()


def test_the_chapters_of_another_work_are_not_ours():
    assert parsed(BOOK / "references.html").select("article li a.chapter") == []


def test_headings_shrink_with_their_level(tab):
    tab.goto(FIRST_CHAPTER.as_uri())
    sizes = tab.evaluate(
        """["h1", "h2", "h3", "h4"].map(level => {
            const heading = document.createElement(level);
            document.querySelector("article").append(heading);
            return parseFloat(getComputedStyle(heading).fontSize);
        })"""
    )
    assert sizes == sorted(set(sizes), reverse=True)


def test_a_figure_opens_large_on_a_phone_and_closes_again(tab):
    tab.set_viewport_size(PHONE)
    tab.goto(FIRST_CHAPTER.as_uri())
    tab.locator("figure img").first.click()
    assert tab.locator("dialog.enlarged img").bounding_box()["width"] > 2 * PHONE["width"]
    tab.keyboard.press("Escape")
    expect(tab.locator("dialog.enlarged")).to_be_hidden()


def test_a_table_that_must_scroll_says_so_and_keeps_its_labels(tab):
    tab.set_viewport_size({"width": 200, "height": 800})
    tab.goto(FIRST_CHAPTER.as_uri())
    table = tab.locator(".text_html.scrolls").first
    row = table.locator("tbody tr").first
    label = row.locator("th").text_content()
    assert label in row.evaluate("row => getComputedStyle(row, '::before').content")

    def end_of_label():
        picture = np.array(Image.open(io.BytesIO(table.screenshot())).convert("L"))
        top = round(row.bounding_box()["y"] - table.bounding_box()["y"])
        return np.flatnonzero((picture[top + 4 : top + 18] < 100).any(axis=0)).max()

    before = end_of_label()
    assert table.evaluate("box => { box.scrollLeft = 999; return box.scrollLeft }") > 5
    assert end_of_label() == pytest.approx(before, abs=1)
    tab.set_viewport_size(DESKTOP)
    expect(tab.locator(".text_html:is(.scrolls, .stacked)")).to_have_count(0)


@pytest.mark.parametrize(("theme", "is_light"), [("light", True), ("dark", False)])
def test_figures_and_sliders_follow_the_theme(tab, theme, is_light):
    tab.emulate_media(color_scheme=theme)
    tab.goto((BOOK / "08_when_dont_know_means_no.html").as_uri())
    for picture in "figure img", ".slider .plot":
        shown = Image.open(io.BytesIO(tab.locator(picture).first.screenshot())).convert("L")
        assert (np.median(shown) > 128) == is_light


@named(WITH_SLIDERS)
def test_a_slider_answers_the_keyboard_and_stays_out_of_print(tab, page):
    tab.goto(built(page).as_uri())
    figure, reading = tab.locator(".slider .cartesianlayer"), tab.locator(".slider output")
    drawn, read = figure.inner_html(), reading.inner_text()
    tab.get_by_role("slider").press("ArrowRight")
    expect(figure).not_to_have_js_property("innerHTML", drawn)
    expect(reading).not_to_have_text(read)
    tab.emulate_media(media="print")
    expect(figure).to_be_hidden()


def test_after_back_a_slider_shows_the_picture_of_its_thumb(tab):
    tab.goto(built(WITH_SLIDERS[0]).as_uri())
    control, reading = tab.get_by_role("slider"), tab.locator(".slider output")
    control.press("End")
    moved, read = control.input_value(), reading.inner_text()
    tab.goto((BOOK / "glossary.html").as_uri())
    tab.go_back()
    expect(control).to_have_value(moved)
    expect(reading).to_have_text(read)


def test_a_finger_on_a_sliders_chart_scrolls_the_page(browser):
    with browser.new_page(viewport=PHONE, has_touch=True, is_mobile=True, offline=True) as tab:
        tab.goto(built(WITH_SLIDERS[0]).as_uri())
        assert_maths_is_typeset(tab)
        chart = tab.locator(".slider .cartesianlayer")
        chart.evaluate("chart => chart.scrollIntoView({block: 'center', behavior: 'instant'})")
        start, screen = tab.evaluate("scrollY"), tab.context.new_cdp_session(tab)
        for y in range(420, 260, -20):
            kind = "touchStart" if y == 420 else "touchMove"
            touch = {"type": kind, "touchPoints": [{"x": 220, "y": y}]}
            screen.send("Input.dispatchTouchEvent", touch)
        tab.wait_for_function("start => scrollY > start + 50", arg=start)
