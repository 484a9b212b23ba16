"""A visitor who has nothing but the published site installs the package and runs a chapter."""

import os
import re
import shlex
import subprocess
import sysconfig
import threading
import venv
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urljoin
from urllib.request import urlopen

import nbformat
import pytest
from bs4 import BeautifulSoup

from tools import exercises, site
from tools.extension import furniture
from tools.pages import book_pages

CHAPTER = "06_counted_data"


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """Build the site for an address on this machine, and serve it there."""
    root = tmp_path_factory.mktemp("published")
    (root / "_build" / "html").mkdir(parents=True)
    handler = partial(SimpleHTTPRequestHandler, directory=root / "_build" / "html")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        address = f"http://127.0.0.1:{server.server_port}/"
        pages = book_pages()
        pages[0].results = {"results/table.csv": b"1,2\n", "results/unlinked.csv": b""}
        pages[0].cells[-1].source += "\n\nHere is [the table](results/table.csv)."
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SITE_URL", address)
            site.build_html(pages, root)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"{address}book/"
        server.shutdown()


@pytest.fixture
def python(tmp_path):
    """Run a new environment's Python. It has our libraries, without the package or an index."""
    folder = tmp_path / "environment"
    venv.create(folder)
    paths = sysconfig.get_paths("venv", vars={"base": folder, "platbase": folder})
    for library in Path(sysconfig.get_path("purelib")).iterdir():
        if "companion" not in library.name and library.name != "__pycache__":
            Path(paths["purelib"], library.name).symlink_to(library, library.is_dir())
    settings = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    settings |= {"PIP_NO_INDEX": "1", "MPLBACKEND": "Agg"}

    def run(*arguments, cwd=tmp_path):
        command = [Path(paths["scripts"], "python"), *arguments]
        done = subprocess.run(command, cwd=cwd, env=settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert run("-c", "import importlib.util as u; print(u.find_spec('companion'))") == "None\n"
    return run


def fetch(address, path):
    with urlopen(urljoin(address, path)) as response:
        return response.read()


def read(address, page):
    return BeautifulSoup(fetch(address, page), "html.parser").article


def test_the_steps_of_the_welcome_page_run_a_students_notebook(address, python, tmp_path):
    steps = read(address, "welcome.html").select_one("#running-the-code")
    assert "unrelated project" in steps.text
    archive = tmp_path / "download.zip"
    archive.write_bytes(fetch(address, steps.select_one("a[href$='.zip']")["href"]))
    with zipfile.ZipFile(archive) as files:
        files.extractall(tmp_path / "unpacked")
    [folder] = (tmp_path / "unpacked").iterdir()
    python(*shlex.split(re.search(r"python (-m pip install .*)", steps.text)[1]), cwd=folder)
    assert "environment" in python("-c", "import companion; print(companion.__file__)")
    assert len(list(folder.glob("*.ipynb"))) == sum(bool(p.chapter) for p in book_pages())

    cells = nbformat.read(folder / f"{CHAPTER}.ipynb", 4).cells
    script = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    (tmp_path / "chapter.py").write_text(script, encoding="utf-8")
    python("chapter.py")


def test_the_line_on_a_chapters_page_installs_the_package(address, python):
    line = read(address, f"{CHAPTER}.html").select_one(".install").text.strip()
    assert line in read(address, "welcome.html").text
    assert line in fetch(address, f"downloads/student/{CHAPTER}.ipynb").decode()
    python("-m", *shlex.split(line))
    assert python("-c", "import companion as cp; print(len(cp.datasets.slovenia()))") == "27\n"


def test_the_first_download_of_each_chapter_has_no_solution(address):
    for page in filter(lambda page: page.chapter, book_pages()):
        links = read(address, f"{page.path.stem}.html").select("a[download]")
        notebooks = (nbformat.reads(fetch(address, link["href"]).decode(), 4) for link in links)
        first, second = ({cell.source for cell in notebook.cells} for notebook in notebooks)
        solutions = {exercise.code[0].source for exercise in exercises.find(page) if exercise.code}
        assert solutions <= second
        assert not solutions & first


def test_the_files_that_a_page_wrote_ship_if_it_links_to_them(address):
    link = read(address, "welcome.html").find("a", string="the table")
    assert fetch(address, link["href"]) == b"1,2\n"
    with pytest.raises(HTTPError, match="404"):
        fetch(address, "results/unlinked.csv")


def test_a_site_on_github_has_buttons_for_its_repository_and_colab(monkeypatch):
    monkeypatch.setenv("SITE_URL", "https://ann.github.io/gaps")
    context = {"header_buttons": []}
    furniture.add_buttons(None, f"book/{CHAPTER}", "page.html", context, None)
    assert [button["url"] for button in context["header_buttons"]] == [
        "https://github.com/ann/gaps",
        f"https://colab.research.google.com/github/ann/gaps/blob/notebooks/{CHAPTER}.ipynb",
    ]
