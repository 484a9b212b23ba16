"""Each way in which a chapter can go stale must fail the real command."""

import subprocess
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from tools.pages import ROOT


def tools(*arguments):
    command = [sys.executable, "-m", "tools", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def unexecuted():
    return new_notebook(
        cells=[
            new_code_cell("share = 2 / 3\nround(share, 4)"),
            new_markdown_cell('First <span data-py="share:.1%">?</span>.'),
            new_code_cell("share = 1 / 4"),
            new_markdown_cell('Then <span data-py="share:.2f">?</span>.'),
        ]
    )


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    path = tmp_path_factory.mktemp("fresh") / "page.ipynb"
    nbformat.write(unexecuted(), path)
    assert tools("refresh", path).returncode == 0
    return path


def test_refresh_evaluates_each_number_where_it_stands(fresh):
    cells = nbformat.read(fresh, 4).cells
    assert ">66.7%<" in cells[1].source
    assert ">0.25<" in cells[3].source


def test_a_fresh_notebook_passes_and_is_left_as_it_was(fresh):
    before = fresh.read_bytes()
    assert tools("check", fresh).returncode == 0
    assert fresh.read_bytes() == before
    assert list(fresh.parent.iterdir()) == [fresh]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        pytest.param("1 / 4", "1 / 0", "ZeroDivisionError", id="a cell that raises"),
        pytest.param("0.6667", "0.6668", "its output has changed", id="a changed output"),
        pytest.param("66.7%", "66.6%", "says 66.6%, but share:.1% is 66.7%", id="a changed number"),
        pytest.param("share:.2f", "shore:.2f", "NameError", id="a number that cannot be computed"),
    ],
)
def test_a_stale_notebook_fails(fresh, tmp_path, old, new, complaint):
    path = tmp_path / "page.ipynb"
    path.write_text(fresh.read_text().replace(old, new))
    finished = tools("check", path)
    assert finished.returncode != 0
    assert complaint in finished.stdout + finished.stderr


def test_a_notebook_that_was_never_executed_fails(tmp_path):
    nbformat.write(unexecuted(), tmp_path / "page.ipynb")
    finished = tools("check", tmp_path / "page.ipynb")
    assert finished.returncode != 0
    assert "not executed" in finished.stderr
