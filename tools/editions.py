"""Turn a chapter's one source into the cells of each edition."""

import copy
from collections.abc import Callable, Iterator

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell

from tools import exercises, sliders
from tools.exercises import Exercise
from tools.pages import Page, tags, words

Edition = Callable[[Page], Iterator[NotebookNode]]
Answer = Callable[[Exercise], Iterator[NotebookNode]]
"""Makes the cells that follow an exercise's statement."""


def render(page: Page, edition: Edition) -> NotebookNode:
    """Make the notebook of one edition, leaving the page as it is."""
    draft = copy.deepcopy(page)
    draft.notebook.cells = list(edition(draft))
    for index, cell in enumerate(draft.cells):
        cell.id = f"cell-{index + 1}"
    return draft.notebook


def web(page: Page) -> Iterator[NotebookNode]:
    """Fold each solution behind one toggle, and put the sliders after their still figures."""

    def folded(exercise: Exercise) -> Iterator[NotebookNode]:
        yield new_markdown_cell('<details class="solution"><summary>Solution</summary>')
        yield from _shown_code(exercise)
        yield new_markdown_cell(f"{exercise.explanation}\n\n</details>")

    for cell in _answered(page, folded):
        yield cell
        for tag in tags(cell):
            if tag.startswith("slider-"):
                yield new_markdown_cell(sliders.as_html(tag.removeprefix("slider-")))


def printed(page: Page) -> Iterator[NotebookNode]:
    """Print the solutions in full, and leave out the code that only draws a figure."""

    def in_full(exercise: Exercise) -> Iterator[NotebookNode]:
        yield new_markdown_cell("*Solution.*")
        yield from _shown_code(exercise)
        yield new_markdown_cell(exercise.explanation)

    for cell in _answered(page, in_full):
        cell.metadata["tags"] = [tag.replace("hide-input", "remove-input") for tag in tags(cell)]
        yield cell


def instructor(page: Page) -> Iterator[NotebookNode]:
    """Give each solution, with the check that students have."""

    def solved(exercise: Exercise) -> Iterator[NotebookNode]:
        yield from _shown_code(exercise)
        if exercise.sealed_checks:
            yield new_code_cell("\n".join(exercise.sealed_checks))
        yield new_markdown_cell(f"*Solution.*\n\n{exercise.explanation}")

    return for_jupyter(page, solved)


def student(page: Page) -> Iterator[NotebookNode]:
    """Put a blank in place of each solution, and a check that does not show the answer."""

    def unsolved(exercise: Exercise) -> Iterator[NotebookNode]:
        if exercise.sealed_checks:
            yield new_code_cell(exercise.blank)
            yield new_code_cell("\n".join(exercise.sealed_checks))
        yield new_markdown_cell("*Your answer in words.*")

    return for_jupyter(page, unsolved)


def for_jupyter(page: Page, answer: Answer) -> Iterator[NotebookNode]:
    """Give what the site shows, folded as it is there, with the captions as cells of their own."""
    for cell in _answered(page, answer):
        if "remove-cell" in tags(cell):
            continue
        if exercises.FOLDED & set(tags(cell)):
            cell.metadata["jupyter"] = {"source_hidden": True}
        yield cell
        if cell.cell_type == "code" and words(cell):
            yield new_markdown_cell(words(cell))


def _answered(page: Page, answer: Answer) -> Iterator[NotebookNode]:
    """Give the page's cells, with each exercise's solution and check replaced."""
    ending_at = {id(exercise.explanations[0]): exercise for exercise in exercises.find(page)}
    for cell in page.cells:
        if id(cell) in ending_at:
            yield from answer(ending_at[id(cell)])
        elif not {"solution", "check"} & set(tags(cell)):
            yield cell


def _shown_code(exercise: Exercise) -> Iterator[NotebookNode]:
    for cell in exercise.code:
        if "remove-cell" not in tags(cell):
            cell.metadata["tags"] = [tag for tag in tags(cell) if tag != "hide-cell"]
            yield cell
