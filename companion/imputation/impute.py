"""Fill in the blanks of one survey or many, several times over."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from companion._core import checks
from companion._core.arrays import Seed
from companion.imputation import skips
from companion.imputation.fitting import METHODS, MODELS, refuse_undeclared
from companion.imputation.items import NOT_ANSWERED, NOT_APPLICABLE, NOT_ASKED, read_item
from companion.imputation.results import Imputations
from companion.imputation.study import Study, read_covariates, read_predictors

MOST_ITEMS = 100
MOST_ANSWERS = 50_000_000
MOST_IMPUTED_VALUES = 250_000_000
MOST_IMPUTATIONS = 1000


def impute(
    frame: pd.DataFrame,
    *,
    items: checks.Names = None,
    survey: str | None = None,
    covariates: checks.Names = None,
    predictors: checks.Names = None,
    weights: str | None = None,
    m: int = 20,
    model: str = "chained",
    method: str = "hierarchical",
    prior: str | None = None,
    not_asked: checks.Codes = None,
    not_answered: checks.Codes = None,
    not_applicable: checks.Codes = None,
    applies: Mapping[str, str | None] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    shift: Mapping[str, float | Mapping[Any, float]] | None = None,
    conditional_independence: bool = False,
    rng: Seed = None,
) -> Imputations:
    """Impute the answers that people did not give, and the questions that surveys did not ask.

    By default each item is regressed in turn on all the others and on the ``predictors``, among the
    people who answered it. The intercept and the slopes all vary by survey, about a regression on
    the ``covariates``, so a subgroup keeps its own trend. Blanks are taken to be missing at random.

    Imputed values are of the kind that was observed. Text, categories, true-or-false items and
    short lists of numbers are drawn from a tree of logits, each of which splits the levels in two.
    Their order comes from the data, and not from the labels. Other numbers are amounts. A value
    that many people gave, such as zero wages, is a level of its own, and the rest are regressed as
    normal scores. Numeric items come back as floats, and categorical ones in their own dtype.

    In a last pass each blank borrows the residual of a similar respondent, found by a regression
    tree. So the completed data keep the interactions, curves and thresholds that the respondents
    show, with nothing declared.

    Four chains run until the mean of each item's imputed values, or the share of each level, has an
    R-hat below 1.1 and an effective sample size of ``m`` (and 20). If 320 sweeps are not enough,
    `ConvergenceError` names the items and levels at fault.

    Parameters
    ----------
    frame
        One row for each person. It is not changed.
    items
        The columns to impute from one another. By default, all that have no other role. One with
        no blanks that never varies is carried along.
    survey
        The column that names each person's survey. Leave it out for a single survey.
    covariates
        Columns that describe a survey, such as its date or organisation, numeric or categorical.
    predictors
        Complete columns that describe a person, such as sex, stratum and cluster. Numbers that may
        be codes enter both as a line and as levels. Over 20 levels have the same effects in every
        survey. The longest such list by which the items differ is taken as the clusters, and slopes
        within and between them stay apart.
        An item whose answers agree within every level gets one value in each.
    weights
        A column of survey weights. The log of each weight over its survey's mean is a predictor,
        and the result's means are weighted.
    m
        The number of completed data sets.
    model
        ``"chained"``, or ``"normal"`` for the model of BDA3's section 18.4, which takes amounts
        only. There a person's answers are jointly normal about their survey's means, with one
        covariance matrix Psi for all surveys. Each item's survey means are normal about a
        regression on the covariates, with a standard deviation sigma. Its Gibbs sampler runs until
        the means, sigma and Psi have an R-hat below 1.1 and an effective sample size of 3m.
    method
        ``"hierarchical"``, or one of two simpler methods to compare it with. ``"stacked"`` treats
        everyone as one survey, with the covariates as predictors. ``"separate"`` fits each survey
        alone, and so leaves blank what a survey did not ask.
    prior
        For the normal model. ``"weak"``, the default, is proper and free of units. In an item's
        standard deviations, sigma is half-t with 4 degrees of freedom and scale 0.5, and the effect
        of a covariate's level, or of one standard deviation of it, is standard normal. Each
        correlation is uniform. ``"flat"`` is BDA3's (18.9), and is refused where the posterior
        would be improper.
    not_asked, not_answered, not_applicable
        The codes for each kind of blank: one, a list, or a mapping from items to theirs. Stata's
        tagged blanks are ``".a"``, ``".b"`` and so on. Nothing is imputed where a question does not
        apply, and those cells come back blank. A blank with no code counts as not asked if its
        survey shows no sign of the item, and otherwise as not answered.
    applies
        Skip patterns, as in ``{"cigarettes": "smokes == 'Yes'"}``. In every completed set, an item
        has a value where its condition holds and is blank elsewhere. A filter may itself have a
        condition. An exact skip pattern that was not declared is refused; give an item the
        condition None if it does apply to everyone.
    bounds
        The limits of numeric items, as in ``{"share": (0, 100)}``. Amounts that were never negative
        need none.
    shift
        How those who did not answer differ from like people who did: a number to add to an amount,
        or numbers to add to the log odds of levels, as in ``{"pay": -2000, "vote": {"No": 0.7}}``.
        Questions that were not asked are not shifted, and an amount stops at its bounds.
    conditional_independence
        Allow pairs of items that were never answered together, by assuming that they are unrelated
        given the predictors and the other items.
    rng
        A seed or a NumPy generator.

    Returns
    -------
    Imputations
        The ``m`` completed frames, with their survey means, diagnostics and plots.

    See Also
    --------
    ImputedDesign : Tables and regressions from the completed frames.
    pool : Rubin's rules for an analysis of your own.

    Notes
    -----
    A leaf of the tree holds at least ten respondents, so a pattern among fewer is smoothed over.
    An answer that a handful gave is imputed too often if there are many more predictors than cases.

    The limits are 100 items, 500 levels an item, 50 million answers, 1,000 imputations and 250
    million imputed values. The chained model also refuses a job whose working arrays would pass 500
    million numbers, and the normal model one with over 500 predictors, counting each level, 20,000
    survey means or 2,000 survey-level coefficients.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> polls = pd.DataFrame({"poll": np.repeat(range(8), 200), "age": rng.normal(45, 15, 1600)})
    >>> polls["income"] = rng.normal(20 + polls["poll"] + polls["age"] / 3, 8)
    >>> polls.loc[polls["poll"] == 3, "income"] = np.nan
    >>> polls["week"] = polls["poll"]
    >>> imputed = cp.impute(polls, survey="poll", items=["age", "income"], covariates="week", rng=1)
    >>> int(imputed[0]["income"].isna().sum())
    0
    >>> mean = imputed.means().loc[3, "income"]
    >>> print(mean["asked"], mean["low"] < 38 < mean["high"])
    False True
    """
    m = checks.whole_number(m, "m")
    checks.within_limit(m, MOST_IMPUTATIONS, "imputations", "Twenty are usually enough.")
    checks.one_of(model, MODELS, "model")
    checks.one_of(method, METHODS, "method")
    checks.switches(conditional_independence=conditional_independence)
    items, covariates, predictors = _roles(frame, items, survey, covariates, predictors, weights)
    if covariates and (survey is None or method == "separate"):
        raise ValueError(
            "covariates explain how surveys differ, so they need survey= and a method other than "
            "'separate'. Name columns that describe people in predictors."
        )
    applies, bounds, shift = _by_item(items, model, applies=applies, bounds=bounds, shift=shift)
    if prior is not None:
        checks.one_of(prior, ["weak", "flat"], "prior")
        if model != "normal":
            raise ValueError("prior belongs to BDA3's model. Add model='normal', or leave it out.")

    codes, unmatched = {}, []
    for reason, role, declared in [
        (NOT_ASKED, "not_asked", not_asked),
        (NOT_ANSWERED, "not_answered", not_answered),
        (NOT_APPLICABLE, "not_applicable", not_applicable),
    ]:
        codes[reason], absent = checks.match_codes(frame, items, declared, role)
        unmatched += absent
        if not isinstance(declared, Mapping):
            _refuse_coded_numbers(frame[predictors], checks.as_list(declared))

    labels = pd.Categorical(["all"]).repeat(len(frame))
    if survey is not None:
        labels = checks.groups(frame, survey)
    numbers = labels.codes.astype(np.int64)
    read = [
        read_item(
            frame[name],
            {reason: by_item[name] for reason, by_item in codes.items()},
            bounds.get(name),
            shift.get(name),
            numbers,
        )
        for name in items
    ]
    read = [item for item in read if not item.is_constant or item.name in applies] or read
    if model == "normal" and (labelled := [item.name for item in read if item.levels is not None]):
        raise ValueError(
            f"model='normal' takes amounts only, and {checks.listed(labelled)} is categorical. Use "
            "the default model, or name it in predictors if it has no blanks."
        )
    read, context = skips.with_conditions(read, applies, frame, numbers)
    stacked = method == "stacked"
    study = Study(
        items=read,
        survey=numbers,
        surveys=labels.categories,
        covariates=read_covariates(frame[covariates], numbers, labels.categories),
        predictors=read_predictors(
            frame[predictors],
            frame[covariates * stacked],
            None if weights is None else frame[weights],
            numbers,
        ),
        context=context,
        model=model,
        prior=prior,
        conditional_independence=conditional_independence,
    )
    blanks = sum(int(item.wanted.sum()) for item in study.items)
    checks.within_limit(m * blanks, MOST_IMPUTED_VALUES, "imputed values", "Lower m.")
    if model == "chained":
        refuse_undeclared(read, frame[predictors], list(applies))

    fit = METHODS[method](study, m, checks.generator(rng))
    seen = items + ([] if stacked else checks.as_list(survey)) + covariates + predictors
    return Imputations(
        frame,
        study,
        fit,
        survey=survey,
        weights=weights,
        variables=list(dict.fromkeys(seen + checks.as_list(weights))),
        method=method,
        unmatched_codes=unmatched,
    )


def _by_item(items: list[str], model: str, **options: Any) -> list[Mapping[str, Any]]:
    """Check the chained model's options, each of which maps items to something."""
    examples = {"applies": "'age >= 18'", "bounds": "(0, None)", "shift": "-2000"}
    for role, given in options.items():
        if given is not None and not isinstance(given, Mapping):
            raise ValueError(f"{role} must be a mapping, as in {{'income': {examples[role]}}}.")
        if given and model != "chained":
            raise ValueError(f"{role} needs the default model. Leave out model='normal'.")
        checks.codes_by_column(given or {}, items, role)
    return [given or {} for given in options.values()]


def _roles(
    frame: pd.DataFrame,
    items: checks.Names,
    survey: str | None,
    covariates: checks.Names,
    predictors: checks.Names,
    weights: str | None,
) -> tuple[list[str], list[str], list[str]]:
    """Check that each name is a column with one role. Only the survey may also be a covariate."""
    surveys = checks.optional_columns(frame, survey=survey)
    covariates = checks.columns(frame, covariates, "covariates")
    predictors = checks.columns(frame, predictors, "predictors")
    others = list(dict.fromkeys(surveys + covariates)) + predictors
    others += checks.optional_columns(frame, weights=weights)
    if items is None:
        items = [name for name in frame.columns if name not in others]
    items = checks.columns(frame, items, "items")
    checks.columns(frame, items + others, "items, survey, covariates, predictors and weights")
    if not items:
        raise ValueError("items is empty. Name the columns to impute.")
    checks.within_limit(len(items), MOST_ITEMS, "items", "Impute the ones that you need.")
    checks.within_limit(len(items) * len(frame), MOST_ANSWERS, "answers", "Impute fewer items.")
    return items, covariates, predictors


def _refuse_coded_numbers(predictors: pd.DataFrame, codes: list[Any]) -> None:
    """Stop a code for a blank from entering the model as an amount."""
    for name, column in predictors.select_dtypes("number").items():
        if (coded := checks.has_code(column, codes)).any():
            raise ValueError(
                f"Predictor {name!r} holds {checks.listed(column[coded].unique())}, a code for a "
                "blank. Name it in items to impute it, or declare the codes item by item if the "
                "value is real."
            )
