"""Do as a new reader does: unpack the archive, install it afresh, and run the solved notebooks."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
import venv
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tools import downloads, validation
from tools.pages import ROOT, Page

# They choose only versions, so that a library's next release cannot fail an unchanged commit.
_PINS = ROOT / "requirements.txt"


def faults(published: Path) -> list[str]:
    """Try the site's folder of downloads, in an environment that has only what the archive asks."""
    with tempfile.TemporaryDirectory() as scratch:
        with zipfile.ZipFile(published / downloads.ARCHIVE) as archive:
            archive.extractall(scratch)
        folder = Path(scratch, downloads.FOLDER)
        python = _install(folder)
        solved = sorted(published.glob("solved/*.ipynb"))
        with validation.side_by_side() as pool:
            outcomes = list(pool.map(partial(_run, python, folder), solved))
    return [fault for outcome in outcomes for fault in outcome]


def run_faults(shipped: Page, run: Page) -> Iterator[str]:
    """Find outputs that are not the book's, and checks that do not say "Correct"."""
    yield from validation.changed_outputs(shipped, run)
    for index, cell in enumerate(run.cells):
        if cell.cell_type == "code":
            printed = validation.printed(cell)
            if printed.count("Correct: ") < cell.source.count("cp.check("):
                yield run.fault(index, f"the book's own solution fails its check:\n{printed}")


def _install(folder: Path) -> Path:
    environment = folder / ".venv"
    venv.create(environment, with_pip=True, symlinks=os.name != "nt")
    python = Path(sysconfig.get_path("scripts", "venv", {"base": environment}), "python")
    install = ["pip", "install", "-q", "-r", "requirements.txt", "-c", str(_PINS)]
    subprocess.run([python, "-I", "-m", *install], cwd=folder, check=True)
    return python


def _run(python: Path, folder: Path, solved: Path) -> list[str]:
    path = Path(shutil.copy(solved, folder))
    execute = ["nbconvert", "--execute", "--inplace", "--log-level=ERROR", path.name]
    settings = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    finished = subprocess.run(
        [python, "-m", *execute], cwd=folder, env=settings, capture_output=True, text=True
    )
    if finished.returncode:
        found = [f"{solved.name}: it stops.\n{finished.stderr}"]
    else:
        found = list(run_faults(Page.read(solved), Page.read(path)))
    print(f"{'FAILED' if found else 'ran'} the solved {solved.name}", flush=True)
    return found
