"""Everything that a page must pass, gathered in one place."""

import difflib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import joblib
from nbformat import NotebookNode

from tools import exercises, numbering, prose
from tools.execution import Execution, execute
from tools.pages import Page, alt_text, pictures, words


def written_faults(page: Page, book: list[Page]) -> list[str]:
    """Check what can be checked without running the page."""
    return [
        *_stored_output_faults(page),
        *prose.unmarked(page),
        *numbering.faults(page, book),
        *exercises.faults(page),
    ]


def run_and_compare(page: Page) -> Execution:
    """Run a page, and count it as a fault when its prose or outputs disagree with the run."""
    if not page.is_notebook:
        return Execution(page)
    run = execute(page)
    if not run.faults:
        run.faults += [*changed_outputs(page, run.page), *prose.stale(page, run.values)]
    print(f"{'FAILED' if run.faults else 'ran'} {page.path.name}", flush=True)
    return run


def changed_outputs(stored: Page, fresh: Page) -> Iterator[str]:
    """Find cells whose stored text differs from a run's. Pictures are not compared."""
    for index, (old, new) in enumerate(zip(stored.cells, fresh.cells, strict=True)):
        if old.get("execution_count") and printed(old) != printed(new):
            before, after = printed(old).splitlines(), printed(new).splitlines()
            difference = difflib.unified_diff(before, after, "stored", "fresh", n=0, lineterm="")
            yield stored.fault(index, "\n".join(["its output has changed", *difference]))


def printed(cell: NotebookNode) -> str:
    """Give a cell's outputs as plain text."""
    outputs = cell.get("outputs", [])
    return "".join(out.get("text") or f"{out.data.get('text/plain', '')}\n" for out in outputs)


def side_by_side() -> ThreadPoolExecutor:
    """Make a pool that runs one kernel on each core."""
    return ThreadPoolExecutor(joblib.cpu_count())


def _stored_output_faults(page: Page) -> Iterator[str]:
    code = [(index, cell) for index, cell in enumerate(page.cells) if cell.cell_type == "code"]
    for count, (index, cell) in enumerate(code, start=1):
        if cell.execution_count != count:
            yield page.fault(index, "it was not executed in order; run `make refresh`")
            return
        if any(output.get("name") == "stderr" for output in cell.outputs):
            yield page.fault(index, "it printed a warning")
        if pictures(cell) and not (words(cell) and alt_text(cell)):
            yield page.fault(index, "a figure needs a caption and alt text")
        if words(cell) and len(cell.outputs) != 1:
            yield page.fault(index, "a figure or table with a caption is its cell's only output")
