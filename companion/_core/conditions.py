"""Work out expressions such as ``"state == 'Ohio' and age >= 65"`` on users' columns.

Numbers are float64 whatever their dtype, and labels are matched as they are in tables. Whatever
depends on a blank is blank, as it is in R and SQL. An expression can call only what is listed here.
"""

import ast
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Booleans
from companion._core.columns import Columns

Recipe: TypeAlias = str | Callable[[pd.DataFrame], Any]

_TOKENS = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`|[&|]|\w+""")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS = ("abs", "ceil", "exp", "floor", "log", "log10", "log1p", "round", "sqrt")
_OF_TEXT = ("contains", "endswith", "startswith")
_OF_DATES = ("day", "month", "year")
_METHODS = ("between", "clip", "fillna", "isin", "isna", "notna")
_ALLOWED = ", ".join(
    [*_FUNCTIONS, *_METHODS, *(f"str.{x}" for x in _OF_TEXT), *(f"dt.{x}" for x in _OF_DATES)]
)


class Choice(NamedTuple):
    """A test of whether a column holds one of some labels or, if ``negated``, none of them."""

    column: str
    labels: list[Any]
    negated: bool

    def codes(self, levels: list[Any], role: str) -> list[int]:
        """Find the labels. A number that nobody has in a column of numbers may be no mistake."""
        if _all_numbers(self.labels) and _all_numbers(levels):
            return [x for label in self.labels if (x := checks.find(label, levels)) is not None]
        return [checks.position(x, levels, f"{role}: {self.column!r}") for x in self.labels]


@dataclass(frozen=True)
class Expression:
    """An expression in Python's syntax, or a part of one.

    ``names`` gives the column behind each identifier, and ``role`` starts any error message.
    """

    tree: ast.expr
    names: dict[str, str]
    role: str

    @classmethod
    def read(cls, text: str, data: pd.DataFrame, role: str) -> "Expression":
        """Parse an expression, or the bare name of a column."""
        names = {name: name for name in data.columns if isinstance(name, str)}

        def as_python(token: re.Match[str]) -> str:
            # Python would normalise a bare name, and so read nº as no.
            foreign = token[0].isidentifier() and not token[0].isascii()
            if not (foreign or token[0].startswith("`")):
                return {"&": " and ", "|": " or "}.get(token[0], token[0])
            identifier, name = f"_column_{token.start()}", token[0].strip("`")
            found = checks.find(name, list(data))
            names[identifier] = checks.column(
                data, name if found is None else data.columns[found], role
            )
            return identifier

        role = f"{role}: cannot evaluate {text!r}"
        source = _TOKENS.sub(as_python, f"`{text}`" if text in names else text)
        try:
            return cls(ast.parse(source.strip(), mode="eval").body, names, role)
        except SyntaxError as error:
            example = "age >= 65 and sex == 'Female'"
            raise ValueError(f"{role}: {error.msg}. Write it like {example!r}.") from None

    @property
    def columns(self) -> dict[str, str]:
        """The columns that it reads, by identifier."""
        found = [node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name)]
        return {name: self.names[name] for name in found if name in self.names}

    @property
    def choice(self) -> Choice | None:
        """What it picks, if it has the form ``column == label`` or ``column in [labels]``."""
        match self.tree:
            case ast.Compare(ast.Constant() as label, [ast.Eq() | ast.NotEq() as test], [right]):
                flipped = ast.Compare(right, [test], [label])
                return self._part(flipped).choice if isinstance(right, ast.Name) else None
            case ast.Compare(
                ast.Name(name), [ast.Eq() | ast.In() | ast.NotEq() | ast.NotIn() as test], [right]
            ) if name in self.names and (labels := _literals(right)):
                return Choice(self.names[name], labels, isinstance(test, ast.NotEq | ast.NotIn))
        return None

    def conditions(self) -> list["Expression"]:
        """Split it at each ``and``."""
        if isinstance(self.tree, ast.BoolOp) and isinstance(self.tree.op, ast.And):
            return [x for part in self.tree.values for x in self._part(part).conditions()]
        return [self]

    def evaluate(self, data: pd.DataFrame | Columns) -> pd.Series:
        """Give its value in each row. That is blank where it depends on a blank."""
        columns = data if isinstance(data, Columns) else Columns(data)
        try:
            with np.errstate(all="ignore"):
                values = self._value(self.tree, columns)
        except (TypeError, re.error) as error:
            raise ValueError(f"{self.role}: {error}.") from error
        return values.set_axis(columns.frame.index).rename(None)

    def _part(self, tree: ast.expr) -> "Expression":
        return replace(self, tree=tree)

    def _value(self, tree: ast.expr, columns: Columns) -> pd.Series:
        def value(part: ast.expr) -> pd.Series:
            return self._value(part, columns)

        def number(part: ast.expr) -> pd.Series:
            return _as_numbers(value(part))

        def truth(part: ast.expr) -> pd.Series:
            return _true_or_false(value(part), self.role)

        if choice := self._part(tree).choice:
            labels = columns.labels(checks.column(columns.frame, choice.column, self.role))
            picked = np.isin(labels.codes, choice.codes(labels.categories.tolist(), self.role))
            return _logical(picked != choice.negated, labels.codes < 0)
        match tree:
            case ast.Constant(bool() | int() | float() | str() as constant):
                dtype = {bool: "boolean", str: "category"}.get(type(constant), "float64")
                return pd.Series(constant, range(len(columns.frame)), dtype)
            case ast.Name(name):
                return _read(columns, self.names.get(name, name), self.role)
            case ast.BoolOp(joint, parts):
                join = operator.and_ if isinstance(joint, ast.And) else operator.or_
                return reduce(join, map(truth, parts))
            case ast.UnaryOp(ast.Not() | ast.Invert(), part):
                return ~truth(part)
            case ast.UnaryOp(sign, part):
                return _OPERATORS[type(sign)](number(part))
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                sides = number(left), number(right)
                return _OPERATORS[type(sign)](*sides).mask(sides[0].isna() | sides[1].isna())
            case ast.Compare(ast.Name(x), [ast.NotEq()], [ast.Name(y)]) if x == y:
                return value(ast.Name(x)).isna().astype("boolean")  # pandas' idiom for a blank
            case ast.Compare(left, [test], [ast.List(parts) | ast.Tuple(parts)]):
                if not isinstance(test, ast.Eq | ast.In | ast.NotEq | ast.NotIn) or not parts:
                    raise TypeError("a list goes after 'in', and holds at least one value")
                among = reduce(
                    operator.or_, (_compare(value(left), ast.Eq(), value(x)) for x in parts)
                )
                return ~among if isinstance(test, ast.NotEq | ast.NotIn) else among
            case ast.Compare(left, [test], [right]) if type(test) in _OPERATORS:
                return _compare(value(left), test, value(right))
            case ast.Compare(left, tests, rights) if len(tests) > 1:
                links = zip([left, *rights], tests, rights, strict=False)
                return reduce(operator.and_, (value(ast.Compare(x, [y], [z])) for x, y, z in links))
            case ast.Call(ast.Name(name), [part, *rest], []) | ast.Call(
                ast.Attribute(part, name), rest, []
            ) if name in _FUNCTIONS and len(rest) <= (name == "round"):
                return getattr(np, name)(number(part), *(int(number(x).iloc[0]) for x in rest))
            case ast.Call(
                ast.Attribute(part, "isna" | "isnull" | "notna" | "notnull" as x), [], []
            ):
                return getattr(value(part), x)().astype("boolean")
            case ast.Call(ast.Attribute(part, "isin"), [labels], []):
                return value(ast.Compare(part, [ast.In()], [labels]))
            case ast.Call(ast.Attribute(part, "between"), [low, high], []):
                return value(ast.Compare(low, [ast.LtE(), ast.LtE()], [part, high]))
            case ast.Call(ast.Attribute(part, "clip"), [low, high], []):
                return np.clip(number(part), number(low), number(high))
            case ast.Call(ast.Attribute(part, "fillna"), [other], []):
                return _filled(value(part), value(other))
            case ast.Call(
                ast.Attribute(ast.Attribute(part, "str"), name), [ast.Constant(str(text))], []
            ) if name in _OF_TEXT:
                # A column's labels keep the last digits of codes that are too long for a float.
                column = self.names.get(part.id) if isinstance(part, ast.Name) else None
                found = value(part) if column is None else pd.Series(columns.labels(column))
                return getattr(_as_text(found).str, name)(text).astype("boolean")
            case ast.Attribute(ast.Attribute(part, "dt"), name) if name in _OF_DATES:
                if (dates := value(part)).dtype.kind != "M":
                    raise TypeError(f".dt.{name} needs dates, so use pd.to_datetime first")
                return getattr(dates.dt, name).astype(float)
        raise TypeError(
            f"{ast.unparse(tree)!r} is not allowed. Use arithmetic, comparisons, and, or, not, and "
            f"these without keywords: {_ALLOWED}. For anything else, give assign a function"
        )


def work_out(recipe: Recipe, columns: Columns, role: str) -> pd.Series:
    """Make a column from an expression, or from a function, which cannot change the frame."""
    frame = columns.frame
    if isinstance(recipe, str):
        return Expression.read(recipe, frame, role).evaluate(columns)
    if not callable(recipe):
        raise ValueError(
            f"{role}: give an expression, such as 'age >= 65', or a function of the frame, and not "
            f"a {type(recipe).__name__}."
        )
    return pd.Series(recipe(frame.assign()), frame.index)


def rows_where(data: pd.DataFrame, condition: Any) -> Booleans:
    """Mark the rows in which a Series or array is true. A blank is not true."""
    if isinstance(condition, pd.Series) and not condition.index.equals(data.index):
        if not condition.index.is_unique or not data.index.isin(condition.index).all():
            raise ValueError("where: the Series must have the index of the design's data.")
        condition = condition.reindex(data.index)
    if np.shape(condition) != (len(data),):
        raise ValueError("where must give True or False for each row, as 'age >= 65' does.")
    return _true_or_false(pd.Series(condition), "where").to_numpy(bool, na_value=False)


def _literals(tree: ast.expr) -> list[Any]:
    try:
        return checks.as_list(ast.literal_eval(tree))
    except (TypeError, ValueError):
        return []


def _read(columns: Columns, name: str, role: str) -> pd.Series:
    column = columns.frame[checks.column(columns.frame, name, role)]
    if column.dtype.kind in "iuf":
        return pd.Series(columns.numbers(name), name=name)
    labels = columns.labels(name)
    if column.dtype.kind == "M":
        return pd.Series(pd.to_datetime(np.asarray(labels, object)), name=name)
    if labels.categories.dtype == bool:
        return _logical(np.append(labels.categories, False)[labels.codes], labels.codes < 0)
    return pd.Series(labels, name=name)


def _logical(values: Any, blank: Any) -> pd.Series:
    return pd.Series(pd.arrays.BooleanArray(np.asarray(values, bool), np.asarray(blank, bool)))


def _filled(values: pd.Series, others: pd.Series) -> pd.Series:
    """Fill in the blanks. A declared order is kept, and new labels come last in it."""
    levels = values.cat.categories.tolist() if _has_own_order(values) else []
    values = pd.Series(
        np.where(values.isna(), others.astype(object), values.astype(object)), dtype=object
    )
    if levels:
        levels += [x for x in values.dropna().unique() if x not in levels]
        return values.astype(pd.CategoricalDtype(levels, ordered=True))
    kind = pd.api.types.infer_dtype(values)
    if kind == "boolean":
        return values.astype("boolean")
    if kind == "datetime":
        return pd.to_datetime(values)
    return (
        _as_numbers(values) if _all_numbers(values.dropna().unique()) else values.astype("category")
    )


def _all_numbers(labels: Any) -> bool:
    return bool(pd.to_numeric(pd.Series(list(labels), dtype=object), errors="coerce").notna().all())


def _as_numbers(values: pd.Series) -> pd.Series:
    return values if values.dtype == float else pd.Series(checks.numbers(values, blanks=True))


def _as_text(values: pd.Series) -> pd.Series:
    """Spell values as tables do, so that the number 4965 is not "4965.0"."""
    codes, found = checks.distinct(values)
    texts = [x if isinstance(x, str) else checks.as_text(x) for x in found.tolist()]
    return pd.Series(pd.array([*texts, None], "string")[codes])


def _has_own_order(values: pd.Series) -> bool:
    """Say whether labels were declared in an order, other than that of rising numbers."""
    if not (isinstance(values.dtype, pd.CategoricalDtype) and values.cat.ordered):
        return False
    levels = values.cat.categories
    return not (_all_numbers(levels) and pd.to_numeric(levels).is_monotonic_increasing)


def _compare(left: pd.Series, test: ast.cmpop, right: pd.Series) -> pd.Series:
    """Compare two things as dates, as numbers, by the order of their labels, or else as text."""
    sides = [left, right]
    labelled = [x for x in sides if isinstance(x.dtype, pd.CategoricalDtype)]
    ordered = [] if isinstance(test, ast.Eq | ast.NotEq) else list(filter(_has_own_order, sides))
    if dated := [x for x in sides if x.dtype.kind == "M"]:
        times = [x if x.dtype.kind == "M" else pd.to_datetime(_as_text(x)) for x in sides]
        sides = [x if x.dt.tz else x.dt.tz_localize(dated[0].dt.tz) for x in times]
    elif not ordered and all(_all_numbers(x.cat.categories) for x in labelled):
        sides = list(map(_as_numbers, sides))
    elif ordered or len(labelled) == 1:
        owner = [*ordered, *labelled][0]
        sides = [_positions(x, owner) for x in sides]
    else:
        sides = list(map(_as_text, sides))
    blank = left.isna() | right.isna()
    return _logical(_OPERATORS[type(test)](*sides).to_numpy(bool, na_value=False), blank)


def _positions(values: pd.Series, owner: pd.Series) -> pd.Series:
    codes, found = checks.distinct(values)
    levels = owner.cat.categories.tolist()
    places = [checks.position(label, levels, repr(owner.name)) for label in found.tolist()]
    return pd.Series(np.array([*places, -1])[codes])


def _true_or_false(values: pd.Series, role: str) -> pd.Series:
    if values.dtype.kind != "b":
        values = values.astype(object)
        if others := [x for x in checks.distinct(values)[1] if x not in (0, 1)]:
            raise ValueError(
                f"{role}: a condition must be True or False in each row, as 'age >= 65' is, and "
                f"not {checks.listed(others, most=3)}."
            )
    return values.astype("boolean")
