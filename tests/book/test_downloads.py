"""The archive that a reader downloads."""

import zipfile
from urllib.parse import urlsplit

import nbformat
import pytest
from markdown_it import MarkdownIt

from tests.book.made_up import code, executed, exercise, page, solved
from tools import downloads, editions, reader
from tools.address import Address
from tools.execution import execute
from tools.pages import Page, book_pages


def links(notebook):
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            for block in MarkdownIt().enable("table").parse(cell.source):
                for part in block.children or []:
                    if target := part.attrs.get("href") or part.attrs.get("src"):
                        yield urlsplit(target)


def test_the_archive_is_one_folder_whose_notebooks_link_to_nothing_that_it_lacks(tmp_path):
    downloads.write([page for page in book_pages() if page.chapter], tmp_path, address=None)
    with zipfile.ZipFile(tmp_path / downloads.ARCHIVE) as archive:
        archive.extractall(tmp_path / "unpacked")
    [folder] = (tmp_path / "unpacked").iterdir()
    found = [link for path in folder.glob("*.ipynb") for link in links(nbformat.read(path, 4))]
    files = {link.path for link in found if link.path and not link.scheme}
    assert files
    assert files <= {path.name for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("address", "mended"),
    [
        (None, "[a](01_a.ipynb#b), c, d, [e](https://e.org/e.md)"),
        (
            Address("https://x.org/"),
            "[a](01_a.ipynb#b), [c](https://x.org/book/c.html#c), "
            "[d](https://x.org/book/results/d.csv), [e](https://e.org/e.md)",
        ),
    ],
)
def test_a_link_to_a_file_that_is_not_beside_the_notebook_leads_to_the_site(address, mended):
    text = "[a](01_a.ipynb#b), [c](c.md#c), [d](results/d.csv), [e](https://e.org/e.md)"
    notebook = page(text).notebook
    downloads.relink(notebook, {"01_a.ipynb"}, address)
    assert notebook.cells[0].source == mended


def test_a_reader_who_gets_other_numbers_than_the_book_is_noticed(monkeypatch):
    monkeypatch.setenv("ROUNDING", "1")
    chapter = executed(
        code("import os\nx = int(os.environ['ROUNDING'])\nx"),
        *exercise(1, *solved("y = x + 1", '"y"')),
        *exercise(2, *solved("z = x * 0", '"z"')),
    )
    shipped = Page(chapter.path, editions.render(chapter, editions.instructor))
    monkeypatch.setenv("ROUNDING", "2")
    output, check = reader.run_faults(shipped, execute(shipped).page)
    assert output.endswith("-1\n+2")
    assert "Not right yet: y" in check
