"""Turn a formula and users' columns into an outcome, an offset and a model matrix.

formulaic parses the formula, and supplies its transforms and contrasts. The columns are multiplied
out here, so that their number is known before any is made. A formula is a sum of *terms*, and a
term is a product of *factors*, such as ``age``, ``C(region)`` and ``poly(age, 2)``.
"""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial, wraps
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from companion._core import checks, regressors
from companion._core.arrays import Booleans, Floats
from companion._core.columns import Columns
from companion.designs.glm import Model, ModelMatrix

# Q("name"), `name`, quoted text, or a bare name that is not a keyword argument or a function.
_NAMES = re.compile(
    r"""\bQ\(['"](.*?)['"]\)|`(.*?)`|'.*?'|".*?"|(?<![\w.])([^\W\d][\w.]*+)(?!\s*=[^=])(\s*\()?"""
)
_ALIAS = re.compile(r"_column_(\d+)_")


def read_formula(text: str, columns: Columns, included: Booleans) -> Model:
    """Build the model for the people who are ``included`` and have every variable."""
    outcome, terms = columns.once(text, [], lambda: _parse(text, columns.frame))
    predictors = _columns_in(" ".join(itertools.chain(*terms)), columns.frame)
    used = dict.fromkeys(_columns_in(outcome, columns.frame) + predictors)
    rows = included.copy()
    for name in checks.columns(columns.frame, list(used), "formula"):
        rows &= pd.notna(_variable(columns, name))
    if not rows.any():
        raise ValueError("Nobody who is included has every variable of the formula.")

    y = _evaluate(outcome, columns, rows)
    if not isinstance(y, _Numbers) or y.width != 1:
        raise ValueError(
            f"The outcome {y.name!r} must be one number, or True and False. For labels, first use "
            f"assign(yes=\"{y.name} == 'Yes'\")."
        )
    (values,) = y.columns.values()
    key = text, rows.tobytes()
    matrix, offset = columns.once(key, predictors, lambda: _model_matrix(terms, columns, rows))
    return Model(rows, int((included & ~rows).sum()), values, offset, matrix)


def _parse(text: str, frame: pd.DataFrame) -> tuple[str, list[list[str]]]:
    """Give the outcome, and each term's factors, as Python in which every column has an alias.

    So a column may be called ``avg.ed``, or ``scale``, or ``np``. The intercept has no factor.
    """
    import formulaic  # which takes longer to import than most tables take to make

    aliases = {name: f"_column_{k}_" for k, name in enumerate(frame.columns)}

    def aliased(token: re.Match[str]) -> str:
        if quoted := token[1] or token[2]:
            return aliases[checks.column(frame, quoted, "formula")]
        if token[3] in aliases and not token[4]:
            return aliases[token[3]]
        owner, dot, method = token[0].partition(".")  # as in age.clip(0, 90)
        if dot and owner in aliases and owner not in ("np", "contr"):
            return f"{aliases[owner]}.{method}"
        return token[0]

    try:
        return _terms(_NAMES.sub(aliased, text), tuple(aliases.values()))
    except (formulaic.errors.FormulaicError, SyntaxError, TypeError) as error:
        reason = _spelled(str(error).partition("\n")[0], frame)
        raise ValueError(f"formula: cannot read {text!r}. {reason}") from error


@lru_cache
def _terms(text: str, aliases: tuple[str, ...]) -> tuple[str, list[list[str]]]:
    from formulaic import Formula, SimpleFormula

    # The aliases are what the dot of "y ~ ." stands for.
    formula = Formula(text, _context={"__formulaic_variables_available__": aliases})
    left, right = (getattr(formula, side, None) for side in ("lhs", "rhs"))
    if not (isinstance(left, SimpleFormula) and isinstance(right, SimpleFormula)) or len(left) != 1:
        raise ValueError("formula needs an outcome and one sum of terms, as in 'pay ~ age + sex'.")
    terms = [[factor.expr for factor in term.factors if factor.expr != "1"] for term in right]
    return " * ".join(factor.expr for factor in left[0].factors), terms


def _columns_in(factor: str, frame: pd.DataFrame) -> list[str]:
    return [frame.columns[int(place)] for place in _ALIAS.findall(factor)]


def _spelled(text: str, frame: pd.DataFrame) -> str:
    """Put the columns' own names back."""
    return _ALIAS.sub(lambda alias: str(frame.columns[int(alias[1])]), text)


def _variable(columns: Columns, name: str) -> Any:
    numeric = columns.once(("numeric", name), [], lambda: _is_numeric(columns, name))
    return columns.numbers(name) if numeric else columns.labels(name)


def _is_numeric(columns: Columns, name: str) -> bool:
    dtype = checks.plain(columns.frame[name]).dtype
    if dtype.kind in "biuf" or (levels := columns.labels(name).categories).dtype == bool:
        return True
    declared = isinstance(dtype, pd.CategoricalDtype)
    return not declared and regressors.holds_numbers(pd.Series(levels, name=name))


@dataclass(frozen=True)
class _Numbers:
    """A numeric factor. Most have one column, and a spline or a polynomial has several."""

    name: str
    columns: dict[str, Floats]

    @property
    def width(self) -> int:
        return len(self.columns)

    def coded(self, reduced: bool) -> dict[str, Floats]:
        return self.columns


@dataclass(frozen=True)
class _Labels:
    """A categorical factor, and one of formulaic's ways to contrast its levels."""

    name: str
    labels: pd.Categorical
    contrasts: Any

    @property
    def width(self) -> int:
        return len(self.labels.categories)

    def coded(self, reduced: bool) -> dict[str, Floats]:
        """Give an indicator of each level or, if ``reduced``, one fewer contrasts."""
        levels = self.labels.categories.tolist()
        coding = self.contrasts.get_coding_matrix(levels, reduced)
        form = self.contrasts.get_factor_format(levels, reduced)
        names = [form.format(name=self.name, field=field) for field in coding]
        values = coding.to_numpy(float).T.take(self.labels.codes, axis=1)
        return dict(zip(names, values, strict=True))


class _Coded(NamedTuple):
    """What ``C(...)`` gives. formulaic's would hide the levels until it had made their columns."""

    data: Any
    contrasts: Any = None
    levels: Any = None


def _evaluate(factor: str, columns: Columns, rows: Booleans) -> _Numbers | _Labels:
    """Work out a factor for the people in ``rows``."""
    name, used = _spelled(factor, columns.frame), _columns_in(factor, columns.frame)
    # Completed data sets share the first one's knots, centres and levels, so that a coefficient
    # means the same in each.
    state: dict[str, Any] = columns.once(("state", factor), [], dict)
    if _ALIAS.fullmatch(factor):
        value = _variable(columns, used[0])[rows]
    else:
        data = [pd.Series(_variable(columns, x)[rows], name=x) for x in used]
        aliases = [alias[0] for alias in _ALIAS.finditer(factor)]
        value = _run(factor, dict(zip(aliases, data, strict=True)), state, columns.frame)
    if not isinstance(value, _Coded) and getattr(value, "dtype", np.dtype(float)).kind in "biuf":
        return _as_numbers(name, value, int(np.count_nonzero(rows)))
    for column in used:
        columns.labels(column)  # so that an imputed design knows how it was used
    return _as_labels(name, value if isinstance(value, _Coded) else _Coded(value), state)


def _run(
    factor: str, data: dict[str, pd.Series], state: dict[str, Any], frame: pd.DataFrame
) -> Any:
    from formulaic.transforms import TRANSFORMS, basis_spline
    from formulaic.utils.stateful_transforms import stateful_eval

    # An imputed value may lie beyond the first set's range.
    spline = wraps(basis_spline)(partial(basis_spline, extrapolation="extend"))
    names = TRANSFORMS | {"C": _Coded, "bs": spline, "offset": np.positive} | data
    try:
        with np.errstate(all="ignore"):
            return stateful_eval(factor, names, {}, state, None)
    except Exception as error:  # a factor is the user's own code
        if isinstance(error, NameError):
            checks.column(frame, str(error.name), "formula")
        raise ValueError(_spelled(f"formula: cannot evaluate {factor}: {error}", frame)) from error


def _as_numbers(name: str, value: Any, people: int) -> _Numbers:
    from formulaic.utils.cast import as_columns

    parts = as_columns(value)
    named = (
        {f"{name}[{k}]": x for k, x in parts.items()} if isinstance(parts, dict) else {name: parts}
    )
    columns = {key: np.broadcast_to(np.asarray(x, float), people) for key, x in named.items()}
    if not all(np.isfinite(x).all() for x in columns.values()):
        raise ValueError(
            f"formula: {name!r} is not finite for some people, as the log of zero is not. Leave "
            "them out with where=."
        )
    return _Numbers(name, columns)


def _as_labels(name: str, value: _Coded, state: dict[str, Any]) -> _Labels:
    from formulaic.transforms import contrasts

    labels = value.data
    if not isinstance(labels, pd.Categorical):
        labels = checks.labels(pd.Series(labels, name=name))
    labels = checks.occurring(labels)
    if value.levels is not None:
        checks.same_labels(labels.categories, value.levels, ("the data", name))
        labels = labels.reorder_categories(value.levels)
    if rare := set(labels.categories) ^ state.setdefault("levels", set(labels.categories)):
        raise ValueError(
            f"Only some completed data sets have {checks.listed(rare)} in {name}. Merge that "
            "label with another."
        )
    coding = contrasts.TreatmentContrasts if value.contrasts is None else value.contrasts
    coding = coding() if isinstance(coding, type) else coding
    if not isinstance(coding, contrasts.Contrasts):
        coding = contrasts.CustomContrasts(coding)
    return _Labels(name, labels, coding)


def _model_matrix(
    terms: list[list[str]], columns: Columns, rows: Booleans
) -> tuple[ModelMatrix, Floats]:
    """Multiply out the terms. Those of the form ``offset(...)`` are added up instead."""
    people = int(np.count_nonzero(rows))
    needed = dict.fromkeys(factor for term in terms for factor in term)
    factors = {factor: _evaluate(factor, columns, rows) for factor in needed}
    offset = np.zeros(people)
    for term in (offsets := [x for x in terms if any(y.startswith("offset(") for y in x)]):
        own = factors[term[0]]
        if term[1:] or not isinstance(own, _Numbers) or own.width != 1:
            raise ValueError("formula: an offset is one number, in a term of its own.")
        offset += sum(own.columns.values())

    labelled = {factor for factor, value in factors.items() if isinstance(value, _Labels)}
    blocks = list(_blocks([term for term in terms if term not in offsets], labelled))
    count = sum(math.prod(factors[x].width - less for x, less in y.items()) for _, y in blocks)
    checks.whole_number(count, "formula: the number of coefficients")
    # Fitting also holds about ten square matrices.
    remedy = f"The formula has {count:,} coefficients. Merge labels, or leave out interactions."
    checks.within_memory(count * (people + 10 * count), "numbers", remedy)

    x = np.ones((count, people))
    names: list[str] = []
    owners = []
    for term_number, block in blocks:
        coded = [factors[factor].coded(reduced).items() for factor, reduced in block.items()]
        for product in itertools.product(*coded[::-1]):  # the first factor changes fastest
            for _, values in product:
                x[len(names)] *= values
            names.append(":".join(name for name, _ in product[::-1]) or "Intercept")
            owners.append(term_number)
    return ModelMatrix(x, names, tuple(owners)), offset


def _blocks(terms: list[list[str]], labelled: set[str]) -> Iterator[tuple[int, dict[str, bool]]]:
    """Split each term into products whose columns no earlier term spans, by patsy's rule.

    A categorical factor spans the constant and its contrasts. So ``a:b`` has four parts: 1, a, b
    and a:b, in contrasts. Parts that are spanned already are dropped, and two that differ only by
    one factor's contrasts merge, with an indicator of each of its levels. A block says, for each
    of its factors, whether it is reduced to contrasts.
    """
    spanned: set[frozenset[str]] = set()
    for number, term in enumerate(terms):
        choices = [[{x: True}, {}] if x in labelled else [{x: False}] for x in term]
        parts = [
            {x: y for one in part for x, y in one.items()} for part in itertools.product(*choices)
        ]
        blocks: list[dict[str, bool]] = []
        for part in sorted(parts, key=len):
            if frozenset(part) not in spanned:
                spanned.add(frozenset(part))
                blocks = _merged(blocks, part)
        yield from ((number, block) for block in blocks)


def _merged(blocks: list[dict[str, bool]], part: dict[str, bool]) -> list[dict[str, bool]]:
    for block, factor in itertools.product(blocks, part):
        if part[factor] and block == {x: y for x, y in part.items() if x != factor}:
            return _merged([x for x in blocks if x != block], part | {factor: False})
    return [*blocks, part]
