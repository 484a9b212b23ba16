"""What the book as a whole promises."""

import ast
import re
import sys

import pytest

from tools import editions, exercises, prose
from tools.authoring import MEASUREMENTS
from tools.pages import ROOT, Page, book_pages

PAGES = book_pages()
NOTEBOOKS = [page for page in PAGES if page.is_notebook]
README = Page.read(ROOT / "README.md").cells[0].source


def test_every_notebook_is_in_the_table_of_contents():
    assert set(ROOT.glob("book/*.ipynb")) == {page.path for page in NOTEBOOKS}


@pytest.mark.parametrize("page", [x for x in PAGES if x.chapter], ids=lambda page: page.path.stem)
def test_each_chapter_has_five_exercises_of_every_grade_and_two_with_checks(page):
    found = exercises.find(page)
    assert len(found) >= 5
    assert {exercise.grade for exercise in found} == {"easy", "medium", "hard"}
    assert sum(bool(exercise.sealed_checks) for exercise in found) >= 2


@pytest.mark.parametrize("page", NOTEBOOKS, ids=lambda page: page.path.stem)
def test_a_downloaded_notebook_needs_only_the_package(page):
    cells = editions.render(page, editions.instructor).cells
    code = ast.parse("\n".join(cell.source for cell in cells if cell.cell_type == "code"))
    imported = set()
    for node in ast.walk(code):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module] if hasattr(node, "module") else [a.name for a in node.names]
            imported |= {name.split(".")[0] for name in names}
    installed_with_it = {"companion", "numpy", "pandas", "scipy", "matplotlib", "arviz_stats"}
    installed_with_it |= {"joblib", "sklearn"}
    assert imported <= {*installed_with_it, "IPython", *sys.stdlib_module_names}
    markdown = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert re.findall(r"```\{\w+\}|\{\w+\}`|:::", markdown) == []


def test_the_readme_example_prints_what_it_says(capsys):
    code, printed = re.search(r"```python\n(.*?)```\s+```text\n(.*?)```", README, re.S).groups()
    exec(code, {})
    assert capsys.readouterr().out.split() == printed.split()


def test_the_readme_repeats_only_figures_that_the_book_computes():
    measured = Page.read(MEASUREMENTS)
    computed = {span for cell in measured.cells for span in prose.COMPUTED.findall(cell.source)}
    repeated = set(prose.COMPUTED.findall(README))
    assert repeated
    assert repeated <= computed
