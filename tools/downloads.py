"""Write what a visitor downloads: the wheel, each chapter's notebooks, and one archive of both."""

import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from tools import editions
from tools.address import Address
from tools.pages import ROOT, Page

ARCHIVE = "filling-the-gaps.zip"
FOLDER = "filling-the-gaps"
"""The one folder into which the archive unpacks."""

_EDITIONS = {"student": editions.student, "solved": editions.instructor}
_RELATIVE_LINK = re.compile(
    r"\[(?P<text>[^][]*)\]\((?P<file>[\w./-]+\.\w+)(?P<section>#[^)\s]*)?\)"
)


def wheel_name() -> str:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return f"{project['name'].replace('-', '_')}-{project['version']}-py3-none-any.whl"


def install_command(address: Address) -> str:
    return f"pip install {address.of(f'downloads/{wheel_name()}')}"


def write(chapters: list[Page], folder: Path, address: Address | None) -> None:
    wheel = build_wheel(folder)
    packed = {page.path.name for page in chapters}
    with zipfile.ZipFile(folder / ARCHIVE, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(wheel, f"{FOLDER}/{wheel.name}")
        # Naming the file keeps pip from asking PyPI, where anyone could take the package's name.
        archive.writestr(f"{FOLDER}/requirements.txt", f"./{wheel.name}\njupyterlab\n")
        for page in chapters:
            notebook = editions.render(page, editions.student)
            relink(notebook, packed, address)
            archive.writestr(f"{FOLDER}/{page.path.name}", nbformat.writes(notebook))
    for name, edition in _EDITIONS.items():
        (folder / name).mkdir()
        for page in chapters:
            notebook = editions.render(page, edition)
            relink(notebook, set(), address)
            if address:
                install = f"%{install_command(address)} --quiet"
                notebook.cells.insert(1, nbformat.v4.new_code_cell(install, id="install"))
            nbformat.write(notebook, folder / name / page.path.name)


def build_wheel(folder: Path) -> Path:
    # Built from a copy, since setuptools would leave its working files in the checkout.
    with tempfile.TemporaryDirectory() as source:
        for name in "companion", "data":
            skipped = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / name, Path(source, name), ignore=skipped)
        for name in "pyproject.toml", "README.md", "LICENSE":
            shutil.copy(ROOT / name, source)
        command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", str(folder)]
        finished = subprocess.run(command, cwd=source, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(f"The wheel could not be built:\n{finished.stdout}{finished.stderr}")
    return folder / wheel_name()


def relink(notebook: NotebookNode, beside: set[str], address: Address | None) -> None:
    """Keep links to the files beside a notebook. Send the rest to the site, or leave their text."""

    def mended(link: re.Match[str]) -> str:
        if link["file"] in beside:
            return link[0]
        if not address:
            return link["text"]
        target = re.sub(r"\.(ipynb|md)$", ".html", link["file"])
        return f"[{link['text']}]({address.of(target)}{link['section'] or ''})"

    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = _RELATIVE_LINK.sub(mended, cell.source)
