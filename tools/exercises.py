"""Find a chapter's exercises, and work out the blank and the check that a student is given."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from nbformat import NotebookNode

from tools.pages import Page, tags

STATEMENT = re.compile(r"\*\*Exercise (\d+\.\d+) \((easy|medium|hard)\)\.\*\*")
SOLUTION_OPENING = re.compile(r"<details>\s*<summary>Solution</summary>\s*")
FOLDED = {"hide-input", "hide-cell", "remove-input"}
_KEY = re.compile(r"^Key: (.+)$", re.MULTILINE)
_FEWEST_IN_A_CHAPTER = 5
_FORM_OF_A_CHECK = 'a check holds only calls like cp.check("name", within=0.01, hint="Text.")'


@dataclass
class Exercise:
    """An exercise's statement and the cells that answer it."""

    index: int
    number: str
    grade: str
    code: list[NotebookNode] = field(default_factory=list)
    checks: list[NotebookNode] = field(default_factory=list)
    explanations: list[NotebookNode] = field(default_factory=list)

    @property
    def asked(self) -> list[str]:
        """The names that the checks take from the solution."""
        return sorted(_assigned(self.code) & _needed(self.checks))

    @property
    def blank(self) -> str:
        """Code that defines each name that is asked for, with no answer."""
        functions = {
            node.name: f"def {node.name}({ast.unparse(node.args)}):\n    ...  # your code"
            for node in _syntax(self.code).body
            if isinstance(node, ast.FunctionDef)
        }
        return "\n".join(functions.get(name, f"{name} = ...  # your answer") for name in self.asked)

    @property
    def solution(self) -> str:
        """The code that answers the exercise, without the assertions that guard it."""
        return "\n\n".join(cell.source for cell in self.code if "remove-cell" not in tags(cell))

    @property
    def explanation(self) -> str:
        """The worked answer in words, without the toggle that folds it."""
        text = SOLUTION_OPENING.sub("", self.explanations[0].source, count=1)
        return text.strip().removesuffix("</details>").strip()

    @property
    def sealed_checks(self) -> list[str]:
        """Each call of `cp.check`, given the key that it printed when the chapter was run."""
        return [
            _with_key(call, cell.source, key)
            for cell in self.checks
            for call, key in zip(_calls(cell), _keys(cell), strict=False)
        ]


def find(page: Page) -> list[Exercise]:
    found: list[Exercise] = []
    for index, cell in enumerate(page.cells):
        if cell.cell_type == "markdown" and (statement := STATEMENT.match(cell.source)):
            found.append(Exercise(index, statement[1], statement[2]))
        elif found and "check" in tags(cell):
            found[-1].checks.append(cell)
        elif found and "solution" in tags(cell):
            is_code = cell.cell_type == "code"
            (found[-1].code if is_code else found[-1].explanations).append(cell)
    return found


def is_given(cell: NotebookNode) -> bool:
    """Say whether a cell is code that the student's notebook has."""
    return cell.cell_type == "code" and not {"solution", "check", "remove-cell"} & set(tags(cell))


def faults(page: Page) -> Iterator[str]:
    """Find exercises that could not be turned into a working notebook for students."""
    found = find(page)
    if page.chapter and len(found) < _FEWEST_IN_A_CHAPTER:
        yield page.fault(0, f"a chapter needs at least {_FEWEST_IN_A_CHAPTER} exercises")
    for index, text in page.prose():
        if text.count("**Exercise ") != bool(STATEMENT.match(text)):
            yield page.fault(index, "an exercise starts its own cell: **Exercise 1.1 (easy).**")
    code = [cell for cell in page.cells if cell.cell_type == "code"]
    given = _assigned(cell for cell in code if not {"solution", "check"} & set(tags(cell)))
    withheld = _assigned(code) - given
    for exercise in found:
        if len(exercise.explanations) != 1 or not SOLUTION_OPENING.match(
            exercise.explanations[0].source
        ):
            yield page.fault(exercise.index, "it needs one solution cell that opens with <details>")
        for cell in exercise.checks:
            if len(_calls(cell)) != len(ast.parse(cell.source).body):
                yield page.fault(exercise.index, _FORM_OF_A_CHECK)
            elif len(_keys(cell)) != len(_calls(cell)):
                yield page.fault(exercise.index, "its check has no key; run `make refresh`")
        if exercise.code and not exercise.blank:
            yield page.fault(exercise.index, "it needs a check cell that reads the solution")
        if borrowed := _needed(exercise.code + exercise.checks) & withheld:
            yield page.fault(exercise.index, f"it needs {sorted(borrowed)} from another solution")
    yield from _hidden_faults(page, found[0].index if found else len(page.cells))


def _hidden_faults(page: Page, first_exercise: int) -> Iterator[str]:
    """Find code that a student would be given without seeing it, or would need and not be given."""
    unseen: set[str] = set()
    for index, cell in enumerate(page.cells):
        if cell.cell_type != "code":
            continue
        if "remove-cell" in tags(cell):
            unseen |= _assigned([cell])
            if "rng" in _needed([cell]) and index < first_exercise:
                yield page.fault(index, "no notebook has this cell, so it may not draw from `rng`")
            continue
        if needed := _needed([cell]) & unseen:
            yield page.fault(index, f"it needs {sorted(needed)} from a cell that no notebook has")
        unseen -= _assigned([cell])
        if is_given(cell) and FOLDED & set(tags(cell)):
            if index > first_exercise:
                yield page.fault(index, "a folded cell under an exercise needs the tag `solution`")
            if any(isinstance(node, ast.Assert) for node in ast.walk(_syntax([cell]))):
                yield page.fault(index, "move its assertions to a cell tagged `remove-cell`")


def _calls(cell: NotebookNode) -> list[ast.Call]:
    """Give the cell's calls of `cp.check` that have a hint, and only literals for arguments."""
    calls = []
    for statement in ast.parse(cell.source).body:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(attr="check"), [ast.Constant(str())]) as call):
                options = {option.arg: option.value for option in call.keywords}
                if "hint" in options and all(isinstance(x, ast.Constant) for x in options.values()):
                    calls.append(call)
    return calls


def _keys(cell: NotebookNode) -> list[str]:
    return _KEY.findall("".join(output.get("text", "") for output in cell.outputs))


def _with_key(call: ast.Call, source: str, key: str) -> str:
    arguments = [ast.get_source_segment(source, node) for node in [*call.args, *call.keywords]]
    return "cp.check(\n" + "".join(f"    {text},\n" for text in [*arguments, f'key="{key}"']) + ")"


def _syntax(cells: Iterable[NotebookNode]) -> ast.Module:
    """Parse the cells, with the expressions that their checks hold as strings."""
    sources = []
    for cell in cells:
        sources += [cell.source, *(ast.literal_eval(call.args[0]) for call in _calls(cell))]
    return ast.parse("\n".join(sources))


def _assigned(cells: Iterable[NotebookNode]) -> set[str]:
    names = set()
    for node in ast.walk(_syntax(cells)):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.FunctionDef(name=name) | ast.arg(name):
                names.add(name)
            case ast.alias(name=name, asname=alias):
                names.add(alias or name)
    return names


def _needed(cells: list[NotebookNode]) -> set[str]:
    """Give the names that the cells read and do not assign."""
    used = {node.id for node in ast.walk(_syntax(cells)) if isinstance(node, ast.Name)}
    return used - _assigned(cells)
