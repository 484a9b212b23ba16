"""Line up the analyses of several completed data sets by label, and pool them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from companion._core import checks, intervals, rubin
from companion._core.arrays import Floats
from companion._core.display import Displayed

_SHOWN = ["estimate", "standard_error", "low", "high", "df", "missing_information"]


class JointTest(NamedTuple):
    """An F test that several pooled quantities all equal their null values.

    Attributes
    ----------
    statistic
        The F statistic.
    df_numerator, df_denominator
        Its degrees of freedom. The first is the number of quantities.
    p_value
        The chance of a statistic this large if the null values are true.

    See Also
    --------
    Pooled.test : Make one.

    Examples
    --------
    >>> pooled = cp.pool([[1, 3], [2, 2], [3, 1]], [np.eye(2)] * 3)
    >>> pooled.test().df_numerator
    2
    """

    statistic: float
    df_numerator: int
    df_denominator: float
    p_value: float


@dataclass(frozen=True, repr=False, eq=False)
class Pooled(Displayed):
    """The outcome of `pool`. Each figure has the shape and labels of one imputation's estimate.

    Attributes
    ----------
    estimate, standard_error, low, high
        The mean of the estimates, the square root of the total variance, and the interval.
    df
        The degrees of freedom of the interval.
    missing_information
        The fraction of the information about the quantity that the blanks took away.
    within, between
        The mean of the variances, and the variance of the estimates.
    m
        The number of imputations.

    See Also
    --------
    pool : Make one.

    Examples
    --------
    >>> pooled = cp.pool([1.0, 2.0, 3.0], [0.5, 0.5, 0.5])
    >>> pooled.estimate, pooled.within, pooled.between
    (2.0, 0.5, 1.0)
    """

    estimate: Any
    standard_error: Any
    low: Any
    high: Any
    df: Any
    missing_information: Any
    within: Any
    between: Any
    m: int
    _estimates: Floats = field(kw_only=True)
    _covariances: Floats | None = field(kw_only=True)
    _complete_df: Floats = field(kw_only=True)
    _level: float = field(kw_only=True)
    _of_fits: bool = field(kw_only=True)

    def to_frame(self) -> pd.DataFrame:
        """Lay the result out with a row for each quantity.

        Returns
        -------
        pandas.DataFrame
            ``estimate``, ``standard_error``, ``low``, ``high``, ``df`` and
            ``missing_information``. Fitted models add a ``kind``, so that `publish` takes the rows
            for coefficients.

        Examples
        --------
        >>> estimates = [{"men": 1, "women": 3}, {"men": 2, "women": 5}]
        >>> cp.pool(estimates, [{"men": 1, "women": 1}] * 2).to_frame()["estimate"].to_dict()
        {'men': 1.5, 'women': 4.0}
        """
        columns = {name: np.ravel(getattr(self, name)) for name in _SHOWN}
        table = pd.DataFrame(columns, index=_cells(self.estimate))
        table.attrs["level"] = self._level
        return table.assign(kind="coefficient") if self._of_fits else table

    def test(self, terms: Any = None, *, null: float = 0.0) -> JointTest:
        """Test that all the ``terms`` equal ``null``, by Li, Raghunathan and Rubin's D1.

        `pool` must have been given covariance matrices or fitted models. D1 assumes that the terms
        have lost about the same fraction of information. With finite ``df`` it uses Reiter's
        degrees of freedom.

        Parameters
        ----------
        terms
            Labels, or positions if there are no labels. By default, all.
        null
            The value that each term has under the hypothesis.

        Returns
        -------
        JointTest
            The F statistic, its degrees of freedom and its p-value.

        Examples
        --------
        >>> pooled = cp.pool([[1, 3], [2, 2], [3, 1]], [np.eye(2)] * 3)
        >>> pooled.test(null=2).p_value
        1.0
        """
        if self._covariances is None:
            raise ValueError("A joint test needs covariances: give pool a matrix per imputation.")
        labels = _cells(self.estimate)
        wanted = list(labels) if terms is None else list(dict.fromkeys(checks.as_list(terms)))
        for term in wanted or [None]:
            checks.one_of(term, labels, "terms")
        chosen = labels.get_indexer(wanted)
        gaps = self._estimates[:, chosen] - null
        within = self._covariances.mean(axis=0)[np.ix_(chosen, chosen)]
        statistic, df, p_value = rubin.wald_test(gaps, within, self._complete_df[chosen].min())
        if np.isnan(statistic):
            raise ValueError(
                f"Among {checks.listed(wanted)}, a term is blank, has no variance or is fixed by "
                "the others, as the last of a set of shares is. Leave it out of the test."
            )
        return JointTest(statistic, len(chosen), df, p_value)

    def _describe(self) -> tuple[str, pd.DataFrame]:
        heading = f"Pooled over {self.m} imputations."
        if np.isnan(self._estimates).any():
            heading += " A blank is a quantity that some imputations lack: see fill_value."
        return heading, self.to_frame()[_SHOWN]

    def __repr__(self) -> str:
        heading, table = self._describe()  # pandas would hide the middle columns, or wrap them
        return f"{heading}\n{table.to_string(max_rows=60)}"


def pool(
    estimates: Any,
    variances: Any = None,
    df: Any = None,
    *,
    level: float = 0.95,
    fill_value: float | None = None,
) -> Pooled:
    """Combine one analysis of each of m completed data sets, by Rubin's rules.

    The estimate is the mean of the m estimates. Its variance is the mean of their variances, plus
    (1 + 1/m) times the variance between them. The interval uses Student's t with Barnard and
    Rubin's degrees of freedom. The rules assume that each estimate is roughly normal, so pool an
    odds ratio on the log scale.

    Parameters
    ----------
    estimates
        One entry for each imputation, and at least two: numbers, arrays, Series or DataFrames.
        A single DataFrame is read as a row for each imputation. Labels are aligned. Or give only
        the fitted models, such as statsmodels' results: anything that has ``params`` and
        ``cov_params()``.
    variances
        The squared standard errors, in the same form. For vectors of estimates these may be
        covariance matrices, which `Pooled.test` needs.
    df
        The degrees of freedom that the analysis would have with no blanks: one number, or one for
        each quantity. By default these are a fitted model's residual degrees of freedom, as in R's
        mice, and otherwise the sample is taken to be large. ``df=np.inf`` matches R's mitools.
    level
        The probability that the interval is to hold.
    fill_value
        The estimate, with no variance, where an imputation lacks a label that another has. Use 0
        for counts and shares. By default such a quantity is left blank, as suits a group's mean.

    Returns
    -------
    Pooled
        The pooled estimates with their intervals, and a joint test of several.

    See Also
    --------
    impute : Make the completed data sets.
    ImputedDesign : Pooled tables and regressions that allow for weights, strata and clusters.

    Examples
    --------
    >>> pooled = cp.pool([1.2, 0.9, 1.45, 1.1, 1.3], [0.05, 0.045, 0.06, 0.052, 0.048], df=100)
    >>> pooled.to_frame().round(2)
       estimate  standard_error   low  high     df  missing_information
    0      1.19            0.32  0.49  1.89  11.94                 0.57

    A regression is fitted to each completed data set, and the fits are pooled:

    >>> import statsmodels.formula.api as smf
    >>> x = np.linspace(0, 1, 200)
    >>> y = pd.Series(2 * x + np.sin(np.arange(200)) / 10).mask(np.arange(200) % 5 == 2)
    >>> imputed = cp.impute(pd.DataFrame({"x": x, "y": y}), rng=1)
    >>> fits = [smf.ols("y ~ x", completed).fit() for completed in imputed]
    >>> print(f"The slope is {cp.pool(fits).estimate['x']:.1f}")
    The slope is 2.0
    """
    level = checks.level(level)
    if of_fits := variances is None:
        estimates, variances, residual_df = _read_fits(checks.as_list(estimates))
        df = residual_df if df is None else df
    estimates, variances = (
        pd.Series(x) if isinstance(x, Mapping) else x for x in (estimates, variances)
    )
    if _is_labelled(estimates) and _is_labelled(variances):  # their rows name the imputations
        checks.same_labels(estimates.index, variances.index, ("estimates", "variances"))
        variances = variances.reindex(estimates.index)
    template, points, spreads = _lined_up(_entries(estimates), _entries(variances), fill_value)
    has_covariances = points.ndim == 2 and spreads.shape == (*points.shape, points.shape[1])
    diagonals = np.diagonal(spreads, axis1=1, axis2=2) if has_covariances else spreads
    if diagonals.shape != points.shape:
        raise ValueError(
            f"The estimates have shape {points.shape} and the variances {spreads.shape}. Give a "
            "variance for each estimate, or a covariance matrix for each imputation."
        )
    if (diagonals < 0).any():
        raise ValueError("Some variances are negative. Pass the squared standard errors.")
    complete_df = _complete_df(df, template)
    figures = rubin.combine(points, diagonals, complete_df)._asdict()
    error = figures["standard_error"] = np.sqrt(figures.pop("variance"))
    limits = intervals.symmetric(figures["estimate"], error, figures["df"], level)
    figures["low"], figures["high"] = limits
    return Pooled(
        **{name: template + x if template.ndim else float(x) for name, x in figures.items()},
        m=len(points),
        _estimates=points,
        _covariances=spreads if has_covariances else None,
        _complete_df=complete_df,
        _level=level,
        _of_fits=of_fits,
    )


def _read_fits(fits: list[Any]) -> tuple[list[Any], list[Any], float]:
    """Take the coefficients, their covariances and the degrees of freedom from fitted models."""
    estimates: list[Any] = []
    covariances: list[Any] = []
    df = np.inf
    for fit in fits:
        if not (hasattr(fit, "params") and hasattr(fit, "cov_params")):
            raise ValueError(
                "Give the variances too, or a list of fitted models that have params and "
                f"cov_params(). A {type(fit).__name__} does not."
            )
        covariance = fit.cov_params()
        # A multinomial model has a column for each outcome, and its covariances run in that order.
        values = np.ravel(fit.params, order="F")
        if isinstance(covariance, pd.DataFrame):
            # A level that one set lacks can change the reference, and so what the other terms mean.
            first = (covariances or [covariance])[0]
            checks.same_labels(first.index, covariance.index, ("the first fit", "a later fit"))
            is_labelled = isinstance(fit.params, pd.Series)
            values = fit.params if is_labelled else pd.Series(values, covariance.index)
        estimates.append(values)
        covariances.append(covariance)
        # With clustered errors, statsmodels keeps the clusters' degrees of freedom apart.
        df = min(df, getattr(fit, "df_resid_inference", getattr(fit, "df_resid", np.inf)))
    return estimates, covariances, df


def _entries(values: Any) -> list[Any]:
    """Give a list with an entry for each imputation."""
    if isinstance(values, pd.DataFrame):
        return [row for _, row in values.iterrows()]
    return [pd.Series(x) if isinstance(x, Mapping) else x for x in checks.as_list(values)]


def _lined_up(
    estimates: list[Any], variances: list[Any], fill_value: float | None
) -> tuple[Any, Floats, Floats]:
    """Give a template of zeros, with every label that any estimate has, and arrays in its order."""
    if len(estimates) < 2:
        raise ValueError(
            f"Pooling needs at least 2 imputations, not {len(estimates)}: one cannot show how much "
            "the imputations vary. Impute with a larger m."
        )
    if len(variances) != len(estimates):
        raise ValueError(
            f"There are estimates for {len(estimates)} imputations and variances for "
            f"{len(variances)}. Give both for each imputation."
        )
    if len({_is_labelled(x) for x in estimates + variances}) > 1:
        raise ValueError("Some entries have labels, so label all estimates and variances.")
    template: Any = np.zeros(np.shape(estimates[0]))
    if _is_labelled(estimates[0]):
        for estimate, variance in zip(estimates, variances, strict=True):
            for own, other in zip(estimate.axes * 2, variance.axes, strict=False):
                if own.has_duplicates:
                    repeated = checks.listed(own[own.duplicated()].unique())
                    raise ValueError(f"An imputation has several estimates for {repeated}.")
                checks.same_labels(own, other, ("estimates", "variances"))
        stacked = pd.concat(estimates)
        template = type(stacked)(0.0, *(axis.unique() for axis in stacked.axes))
        lacking = (np.nan, np.nan) if fill_value is None else (fill_value, 0.0)
        estimates = [_aligned(x, template, lacking[0]) for x in estimates]
        variances = [_aligned(x, template, lacking[1]) for x in variances]
    return template, _floats(estimates, "estimates"), _floats(variances, "variances")


def _complete_df(df: Any, template: Any) -> Floats:
    """Give the complete-data degrees of freedom of each quantity."""
    if _is_labelled(df) and _is_labelled(template):
        for own, other in zip(template.axes, df.axes, strict=False):
            checks.same_labels(own, other, ("estimates", "df"))
        df = _aligned(df, template, np.nan)
    values = _floats(np.inf if df is None else df, "df")
    if values.shape not in ((), template.shape) or (values <= 0).any():
        raise ValueError("df must be one positive number, or one for each quantity.")
    return np.broadcast_to(values, template.shape)


def _aligned(values: Any, template: Any, lacking: float) -> Floats:
    # A covariance matrix takes a vector's labels on both of its axes.
    axes = dict(zip(("index", "columns")[: values.ndim], template.axes * 2, strict=False))
    return values.reindex(**axes, fill_value=lacking).to_numpy(dtype=object, na_value=np.nan)


def _floats(values: Any, name: str) -> Floats:
    try:
        stacked = np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The {name} must be numbers, in the same shape for each imputation ({error})."
        ) from None
    if name != "df" and np.isinf(stacked).any():
        raise ValueError(f"Some {name} are infinite. Mend the analysis that gave them.")
    return stacked


def _cells(values: Any) -> pd.Index:
    """Label the values row by row, as ``ravel`` orders them."""
    if isinstance(values, pd.DataFrame):
        return values.stack(list(range(values.columns.nlevels)), future_stack=True).index
    return values.index if _is_labelled(values) else pd.RangeIndex(np.size(values))


def _is_labelled(values: Any) -> bool:
    return isinstance(values, pd.Series | pd.DataFrame)
