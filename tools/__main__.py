"""Check and build the book. The Makefile calls these commands once it has set up .venv."""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools import authoring, decks, exercises, validation
from tools.pages import ROOT, Page, book_pages


def book() -> None:
    """Run every chapter, compare its text with the results, and build the site."""
    from tools import site

    pages = book_pages()
    _stop_on(fault for page in pages for fault in validation.written_faults(page, pages))
    _stop_on(fault for page in pages if page.chapter for fault in decks.read(page).faults)
    with validation.side_by_side() as pool:
        runs = list(pool.map(validation.run_and_compare, pages))
    _stop_on(fault for run in runs for fault in run.faults)
    print(f"The book is built. Open {site.build_html([run.page for run in runs])}", flush=True)


def test() -> None:
    """Run every check. Each chapter runs twice: for the site, and on other seeds."""
    _run("ruff", "check")
    _run("ruff", "format", "--check")
    # Sphinx and nbgrader leave a core free.
    with ThreadPoolExecutor(1) as aside:
        types = aside.submit(_check_types)
        book()
        classroom()
    types.result()
    _try_exercises(_notebooks(), shifts=range(1, 2))
    # The tests of a file share its fixtures, so they stay on one worker. Reordered, the files with
    # a few slow tests would come last, and one worker would wait for the other.
    in_parallel = ["--numprocesses=auto", "--dist=loadfile", "--no-loadscope-reorder"]
    _run("pytest", "-q", "-rs", *in_parallel, "tests", "companion")


def classroom() -> None:
    """Write the course for nbgrader, and the slides."""
    from tools import classroom, site, slides

    chapters, folder = [page for page in book_pages() if page.chapter], site.BUILD / "classroom"
    _stop_on(fault for page in chapters for fault in exercises.faults(page))
    _stop_on(fault for page in chapters for fault in decks.read(page).faults)
    classroom.write_course(chapters, folder / "course")
    slides.build(chapters, site.emptied(folder / "slides"))
    print(f"The course and the slides are in {folder}", flush=True)


def checks(notebooks: list[Path], seeds: int) -> None:
    """See that the exercises are fair, on the book's seeds and on others."""
    _try_exercises(notebooks or _notebooks(), shifts=range(seeds + 1))


def archive() -> None:
    """Install the built site's archive in a clean environment, and run the solved notebooks."""
    from tools import reader, site

    _stop_on(reader.faults(site.HTML / "book" / "downloads"))
    print('The solved notebooks give the book\'s numbers, and every check says "Correct".')


def deck(source: Path, folder: Path) -> None:
    """Build one deck from its chapter's stored outputs, and save pictures of its slides."""
    from tools import rehearsal

    chapter = Page.read(source.parent.parent / f"{source.stem}.ipynb")
    _stop_on([*decks.read(chapter).faults, *rehearsal.preview(chapter, folder)])


def pdf() -> None:
    """Typeset the printable book from the stored outputs."""
    from tools import site

    print(f"The printable book is {site.build_pdf(book_pages())}")


def check(notebook: Path) -> None:
    """Validate one notebook's outputs and prose, and change nothing."""
    page = Page.read(notebook)
    _stop_on(validation.written_faults(page, _pages_in(notebook.parent)))
    _stop_on(validation.run_and_compare(page).faults)


def refresh(notebooks: list[Path]) -> None:
    """Rewrite the outputs and numbers of the notebooks named, or of all."""
    paths = notebooks or _notebooks()
    _run("ruff", "format", "--quiet", *(path.resolve() for path in paths))
    with validation.side_by_side() as pool:
        outcomes = list(pool.map(authoring.refresh, map(Page.read, paths)))
    _stop_on(fault for faults in outcomes for fault in faults)
    if any(path.resolve() == authoring.MEASUREMENTS for path in paths):
        authoring.refresh_readme()
    beside = {folder: _pages_in(folder) for folder in {path.parent for path in paths}}
    _stop_on(
        fault
        for path in paths
        for fault in validation.written_faults(Page.read(path), beside[path.parent])
    )


def show(notebook: Path, folder: Path) -> None:
    """Print a notebook as text, and save its figures in a folder."""
    print(authoring.as_text(Page.read(notebook), folder))


def _check_types() -> None:
    # Later Pythons get a later NumPy, whose type stubs disagree with these on correct code.
    if sys.version_info[:2] == (3, 11):
        _run("mypy")
    else:
        print("Types are checked on Python 3.11 only.", flush=True)


def _try_exercises(notebooks: list[Path], shifts: range) -> None:
    from tools import trials

    pages = [page for page in map(Page.read, notebooks) if page.chapter]
    written = [fault for page in pages for fault in exercises.faults(page)]
    _stop_on([*written, *trials.faults(pages, shifts)])
    print("Every check passes its solution, and fails a student who skips the task.", flush=True)


def _notebooks() -> list[Path]:
    return [page.path for page in book_pages() if page.is_notebook]


def _pages_in(folder: Path) -> list[Page]:
    return [Page.read(path) for path in sorted(folder.glob("*.ipynb"))]


def _run(module: str, *arguments: str | Path) -> None:
    if status := subprocess.run([sys.executable, "-m", module, *arguments], cwd=ROOT).returncode:
        sys.exit(status)


def _stop_on(faults: Iterable[str]) -> None:
    if report := "\n".join(faults):
        sys.exit(report)


def main() -> None:
    # Kernels run side by side, and a progress bar would make outputs depend on the machine's speed.
    os.environ.update(OMP_NUM_THREADS="1", TQDM_DISABLE="1")
    parser = argparse.ArgumentParser(prog="python -m tools", description=__doc__)
    commands = parser.add_subparsers(required=True)
    parsers = {}
    for command in book, test, classroom, pdf, check, checks, archive, deck, refresh, show:
        parsers[command.__name__] = commands.add_parser(command.__name__, help=command.__doc__)
        parsers[command.__name__].set_defaults(command=command)
    parsers["check"].add_argument("notebook", type=Path)
    parsers["checks"].add_argument("notebooks", type=Path, nargs="*")
    parsers["checks"].add_argument("--seeds", type=int, default=3)
    parsers["deck"].add_argument("source", type=Path)
    parsers["deck"].add_argument("folder", type=Path)
    parsers["refresh"].add_argument("notebooks", type=Path, nargs="*")
    parsers["show"].add_argument("notebook", type=Path)
    parsers["show"].add_argument("folder", type=Path)
    arguments = vars(parser.parse_args())
    arguments.pop("command")(**arguments)


if __name__ == "__main__":
    main()
