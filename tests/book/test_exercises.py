"""Exercises from the author's cells to the lecturer's marks, on a made-up chapter."""

import csv

import nbformat
import pytest

from tests.book.made_up import code, executed, exercise, page, solved
from tools import classroom, editions, exercises, trials

SHARE, TWICE = "share = 617 / 1000", "def twice(x):\n    return x + x"


@pytest.fixture(scope="module")
def chapter():
    guard = code("assert share == 0.617", "solution", "remove-cell")
    return executed(
        *exercise(1, *solved(SHARE, '"share", within=0.01'), guard),
        *exercise(2, *solved(TWICE, '"twice(2)"', '"twice(5)"'), grade="hard"),
        *exercise(3, grade="medium"),
    )


def text(chapter, edition):
    return "\n".join(cell.source for cell in editions.render(chapter, edition).cells)


def unfair(chapter):
    faults = trials.faults([chapter], shifts=range(1, 2))
    return [fault.splitlines()[0].partition("every seed, ")[2] for fault in faults]


def assert_shows_no_answer(notebook):
    written = " ".join(f"{cell.source} {cell.get('outputs')}" for cell in notebook.cells)
    assert [secret for secret in ["617", "x + x", "secret"] if secret in written] == []


def test_students_get_a_blank_and_a_check_but_no_answer(chapter):
    assert "share = ...  # your answer\ncp.check(" in text(chapter, editions.student)
    assert "def twice(x):\n    ...  # your code\ncp.check(" in text(chapter, editions.student)
    assert_shows_no_answer(editions.render(chapter, editions.student))


@pytest.mark.parametrize("edition", [editions.web, editions.printed, editions.instructor])
def test_readers_get_the_solution_without_its_guard(chapter, edition):
    written = text(chapter, edition)
    assert SHARE in written
    assert written.count("The secret.") == 3
    assert "assert" not in written
    assert written.count("<details") == written.count("</details>")
    assert written.count("key=") == (3 if edition is editions.instructor else 0)


@pytest.mark.parametrize(
    ("cells", "complaint"),
    [
        (solved("b = a", '"b"'), "needs ['a'] from another solution"),
        (solved("b = 1", '"a + b"'), "needs ['a'] from another solution"),
        (solved("b = 1", '"b"'), "has no key"),
        (solved("b = 1", "b"), "holds only calls"),
        (solved("b = 1", '"b", within=b / 10'), "holds only calls"),
        ([code("b = 1", "solution"), code("assert b == 1", "check")], "holds only calls"),
        ([code("b = 1", "solution")], "needs a check"),
        ([code("b = 1", "hide-input")], "needs the tag `solution`"),
        ([], "at least 5 exercises"),
    ],
)
def test_an_exercise_that_would_fail_a_student_is_found(cells, complaint):
    chapter = page(*exercise(1, code("a = 1", "solution")), *exercise(2, *cells))
    faults = [fault for fault in exercises.faults(chapter) if "cell 1:" not in fault or not cells]
    assert any(complaint in fault for fault in faults)


def test_a_check_that_depends_on_the_seed_is_found():
    own = "x = np.random.default_rng(3).normal(size=100).mean()"
    chapter = executed(
        code("import numpy as np\nrng = np.random.default_rng(1)"),
        code("data = np.random.default_rng(2).normal(size=9)"),
        *exercise(1, *solved("x = rng.normal()", '"x", within=1e-5')),
        *exercise(2, *solved(own, '"x", within=1e-5')),
        *exercise(3, *solved(own, '"x", within=1e-5'), task="Use the seed 3."),
        *exercise(4, *solved(own, '"x", within=0.6')),
        *exercise(5, *solved("x = data.mean()", '"x", within=1e-5')),
    )
    assert unfair(chapter) == [f"Exercise 5.{n} fails its solution:" for n in (1, 2, 5)]


def test_a_check_that_the_chapters_own_result_passes_is_found():
    fit = "def fit(prior):\n    return {'mean': (60 + prior) / (100 + 2 * prior)}"
    refit = "again = fit(prior=5)\nx = again['mean']"
    chapter = executed(
        code(f"{fit}\nflat = fit(prior=1)\nthird = 1 / 3"),
        *exercise(1, *solved(refit, '"x", within=0.01')),
        *exercise(2, *solved(refit, '"x", within=0.001')),
        *exercise(3, *solved("x = 0.33", '"x", within=0.01')),
        *exercise(4, *solved("x = 7\naside = fit(prior=5)\naside", '"x"')),
    )
    assert unfair(chapter) == [
        "Exercise 5.1 passes with the chapter's `flat` in place of a new call of fit",
        "Exercise 5.3 passes with the chapter's own ['third'] for an answer",
    ]


def test_a_blank_that_would_stop_a_later_exercise_is_found():
    first, second = solved("n = 2", '"n"'), solved("m = n + 1", '"m"')
    chapter = executed(code("n = 2"), *exercise(1, *first), *exercise(2, *second))
    assert unfair(chapter) == ["Exercise 5.2 fails its solution:"]


@pytest.mark.parametrize("edition", [editions.student, editions.instructor])
def test_no_notebook_has_a_cell_that_guards_the_prose(edition):
    guard = code("assert rate < 0.1", "remove-cell")
    chapter = page(code("rate = 0.05"), guard, *exercise(1, code("tier = 2", "remove-cell")))
    cells = editions.render(chapter, edition).cells
    assert [cell.source for cell in cells if cell.cell_type == "code"] == ["rate = 0.05"]


@pytest.mark.parametrize(
    ("cells", "complaint"),
    [
        ([code("a = 1", "remove-cell"), code("b = a")], "needs ['a'] from a cell that no"),
        ([code("assert rng.random() < 1", "remove-cell")], "may not draw from `rng`"),
        ([code("plot()\nassert rate < 0.1", "hide-input")], "move its assertions"),
    ],
)
def test_hidden_code_that_would_trouble_a_student_is_found(cells, complaint):
    assert any(complaint in fault for fault in exercises.faults(page(*cells)))


def test_nbgrader_marks_a_right_a_wrong_and_an_empty_submission(chapter, tmp_path):
    course = tmp_path / "course"
    classroom.write_course([chapter], course)
    released = course / "release" / "05_page" / "05_page.ipynb"
    assert_shows_no_answer(nbformat.read(released, 4))
    attempts = {
        "right": ["share = [0.62]", "def twice(x):\n    return 2 * x"],
        "wrong": ["share = 61.7", "def twice(x):\n    return x * x"],
        "empty": [],
    }
    for student, answers in attempts.items():
        notebook = nbformat.read(released, 4)
        blanks = [cell for cell in notebook.cells if "# your" in cell.source]
        for cell, answer in zip(blanks, answers, strict=False):
            cell.source = answer
        if student == "wrong":
            next(cell for cell in notebook.cells if "key=" in cell.source).source = "pass"
        (folder := course / "submitted" / student / "05_page").mkdir(parents=True)
        nbformat.write(notebook, folder / released.name)

    classroom.nbgrader("autograde", "05_page", course=course)
    classroom.nbgrader("export", course=course)

    marks = list(csv.DictReader((course / "grades.csv").read_text().splitlines()))
    # Squaring is right for twice(2) alone. The deleted check is put back, and fails.
    assert {row["student_id"]: float(row["score"]) for row in marks} == {
        "right": 1 + 3,
        "wrong": 1.5,
        "empty": 0,
    }
    assert {float(row["max_score"]) for row in marks} == {2 + 6 + 4}
    empty = nbformat.read(course / "autograded" / "empty" / "05_page" / released.name, 4)
    outputs = [output for cell in empty.cells for output in cell.get("outputs", [])]
    assert [output.text.split(":")[0] for output in outputs] == ["Not answered yet"] * 3
    with pytest.raises(SystemExit, match="students' work"):
        classroom.write_course([chapter], course)
