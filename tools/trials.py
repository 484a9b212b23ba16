"""Work through a chapter as a student would, to see that its checks are fair.

Whatever seeds the student uses, the solution must pass. A blank must fail, and so must a result
that the chapter has already computed.
"""

import ast
import contextlib
import io
import multiprocessing
import re
import tempfile
import traceback
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import Any

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from tools import exercises
from tools.exercises import Exercise
from tools.pages import Page

Names = dict[str, Any]

_SEED = re.compile(r"(\b(?:rng|seed|random_state) ?= ?|\bdefault_rng\()(\d+)")
_STOPPED = "\nStopped."
_NUMBERS = (float, np.ndarray, pd.Series, pd.DataFrame)
_MOST_VALUES = 1000  # No check reads a larger table, and flattening one is slow.


def faults(pages: list[Page], shifts: range) -> list[str]:
    """Try each chapter with each of the shifts added to its seeds, in a fresh process."""
    fresh = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(joblib.cpu_count(), fresh, max_tasks_per_child=1) as pool:
        jobs = [pool.submit(_trial, page, shift) for page, shift in product(pages, shifts)]
        return [fault for job in jobs for fault in job.result()]


def _trial(page: Page, shift: int) -> list[str]:
    plt.switch_backend("Agg")
    seeds = f"with {shift} added to every seed" if shift else "with the book's seeds"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return [page.fault(index, f"{seeds}, {what}") for index, what in _work_through(page, shift)]


def _work_through(page: Page, shift: int) -> Iterator[tuple[int, str]]:
    """Run the student's cells, and try each exercise where it stands."""
    found = exercises.find(page)
    names: Names = {"__name__": "__main__", "display": print}
    chapter = ast.Module([], [])
    statement = ""
    for index, cell in enumerate(page.cells):
        if exercises.STATEMENT.match(cell.source):
            statement = cell.source
        if exercises.is_given(cell):
            chapter.body += ast.parse(cell.source).body
            printed = _run(_reseeded(cell.source, statement, shift), names)
            if _STOPPED in printed:
                yield index, f"a student's notebook stops here:{printed.split(_STOPPED)[1]}"
                if "AssertionError" not in printed:
                    return
        for exercise in found:
            if exercise.sealed_checks and cell is exercise.explanations[0]:
                solution = _reseeded(exercise.solution, statement, shift)
                for what in _unfairness(exercise, solution, chapter, names):
                    yield exercise.index, f"Exercise {exercise.number} {what}"
                # The blank stays in force, since later exercises must work when this is skipped.
                _run(exercise.blank, names)


def _unfairness(
    exercise: Exercise, solution: str, chapter: ast.Module, names: Names
) -> Iterator[str]:
    checks = exercise.sealed_checks

    def attempt(code: str) -> str:
        return _run("\n".join([code, *checks]), dict(names))

    printed = attempt(solution)
    if printed.count("Correct: ") < len(checks):
        yield f"fails its solution:\n{printed.strip()}"
    if "Correct: " in attempt(exercise.blank):
        yield "passes a blank"
    for shortcut, code in _shortcuts(_essential(solution, exercise.asked), chapter):
        if attempt(code).count("Correct: ") == len(checks):
            yield f"passes with the chapter's {shortcut}"
    assignments = [node for node in chapter.body if isinstance(node, ast.Assign)]
    results = sorted({name for node in assignments for name in _names_in(node.targets[0])})
    copied = [_passing_result(check, exercise.asked, results, names) for check in checks]
    if all(copied):
        yield f"passes with the chapter's own {copied} for an answer"


def _essential(solution: str, asked: list[str]) -> str:
    """Leave out the statements on which nothing that is asked for depends."""
    needed, kept = set(asked), []
    for node in reversed(ast.parse(solution).body):
        is_shown = isinstance(node, ast.Expr) and not isinstance(node.value, ast.Call)
        is_spare = isinstance(node, ast.Assign) and not needed & _names_in(node.targets[0])
        if not (is_shown or is_spare):
            needed |= _names_in(node)
            kept.append(node)
    return "\n".join(map(ast.unparse, reversed(kept)))


def _names_in(syntax: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(syntax) if isinstance(node, ast.Name)}


def _shortcuts(solution: str, chapter: ast.Module) -> Iterator[tuple[str, str]]:
    """Rewrite the solution to use a result that the chapter has, where it should compute anew.

    If the chapter has `fit = cp.impute(...)`, then `fit` replaces the solution's `cp.impute(...)`.
    """
    defined = {node.name for node in chapter.body if isinstance(node, ast.FunctionDef)}
    results = {
        ast.unparse(node.targets[0]): ast.unparse(node.value.func)
        for node in chapter.body
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call)
    }
    for result, function in results.items():
        if function in defined or function.startswith("cp."):
            code = ast.unparse(_Replace(function, result).visit(ast.parse(solution)))
            if code != ast.unparse(ast.parse(solution)):
                yield f"`{result}` in place of a new call of {function}", code


class _Replace(ast.NodeTransformer):
    def __init__(self, function: str, result: str) -> None:
        self.function, self.result = function, result

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if ast.unparse(node.func) == self.function:
            return ast.parse(self.result, mode="eval").body
        return self.generic_visit(node)


def _passing_result(check: str, asked: list[str], results: list[str], names: Names) -> str | None:
    """Find a number or a table of the chapter that the check would take for the answer."""
    for name in results:
        value = names.get(name)
        numbers = getattr(value, "estimate", value)
        if not isinstance(numbers, _NUMBERS) or np.size(numbers) > _MOST_VALUES:
            continue
        if "Correct: " in _run(check, names | dict.fromkeys(asked, value)):
            return name
    return None


def _reseeded(code: str, statement: str, shift: int) -> str:
    """Change each seed in the code, except those that the exercise's statement prescribes."""
    prescribed = re.findall(r"(?:\b(?:seed|rng|random_state)\W+|default_rng\()(\d+)", statement)
    return _SEED.sub(
        lambda seed: seed[0] if seed[2] in prescribed else f"{seed[1]}{int(seed[2]) + shift}",
        code,
    )


def _run(code: str, names: Names) -> str:
    """Run code, and give all that it printed, ending with its error if it raised one."""
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        try:
            exec(compile(code, "<cell>", "exec"), names)
        except Exception as error:
            line = traceback.extract_tb(error.__traceback__)[1].lineno or 1
            print(f"{_STOPPED}\n{code.splitlines()[line - 1]}\n{error!r}")
    plt.close("all")
    return printed.getvalue()
