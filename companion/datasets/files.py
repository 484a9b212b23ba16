"""Load the data sets that ship with the package. Each has a codebook in its folder of data/."""

from importlib import resources

import pandas as pd

from companion._core import checks


def read_table(folder: str, name: str, index: str | None = None) -> pd.DataFrame:
    with resources.as_file(resources.files("companion.data") / folder / name) as path:
        return pd.read_csv(path, index_col=index)


def slovenia() -> pd.DataFrame:
    """Load the poll taken before Slovenia's plebiscite of 1990, as a table of counts.

    Each of ``secession``, ``attendance`` and ``independence`` is "Yes", "No" or "DK" (don't
    know). The counts are those of Rubin, Stern and Vehovar (1995).

    Returns
    -------
    pandas.DataFrame
        A row for each combination of the three answers, with its ``count``.

    Examples
    --------
    >>> poll = cp.datasets.slovenia()
    >>> len(poll), int(poll["count"].sum())
    (27, 2074)
    """
    return read_table("slovenia", "slovenia.csv")


def election_studies() -> pd.DataFrame:
    """Load 16 American National Election Studies, 1978 to 2012, one row a respondent.

    Some questions are blank for whole years: 2002 has no ``income``, for example.

    Returns
    -------
    pandas.DataFrame
        ``year``; ``age``, ``education``, ``income``, ``race`` and ``unemployed``; ``party``,
        ``warmth_democrats`` and ``warmth_republicans``; and the opinions ``interest``,
        ``distrust``, ``crooked``, ``waste`` and ``big_interests``. The codebook is
        ``data/election_studies/README.md`` in the package.

    Examples
    --------
    >>> studies = cp.datasets.election_studies()
    >>> len(studies), studies["year"].nunique()
    (33830, 16)
    """
    return read_table("election_studies", "election_studies.csv.gz")


def tax_units() -> pd.DataFrame:
    """Load tax units derived from the U.S. Current Population Survey, to use as a population.

    Returns
    -------
    pandas.DataFrame
        A row for each unit: ``state``, ``year``, ``filing_status``, ``age``, ``children``,
        ``wages`` and ``unemployment_benefit`` in dollars a year, and ``food_assistance`` (0 or 1).

    Examples
    --------
    >>> units = cp.datasets.tax_units()
    >>> len(units), units["state"].nunique()
    (280005, 51)
    """
    units = read_table("tax_units", "tax_units.csv.gz")
    return units.astype({"state": "category", "filing_status": "category"})


def nhanes() -> pd.DataFrame:
    """Load a cholesterol extract of NHANES 2009-2010, with its raw names, codes and blanks.

    Returns
    -------
    pandas.DataFrame
        A row for each person: the stratum ``SDMVSTRA``, the cluster ``SDMVPSU``, the weight
        ``WTMEC2YR``, ``HI_CHOL`` (1 for high cholesterol), ``race``, ``agecat`` and ``RIAGENDR``
        (1 male, 2 female).

    Examples
    --------
    >>> people = cp.datasets.nhanes()
    >>> len(people), int(people["HI_CHOL"].isna().sum())
    (8591, 745)
    """
    return read_table("nhanes", "nhanes.csv")


def stored_study(name: str) -> pd.DataFrame:
    """Load the stored result of a study that is too long to run inside a chapter.

    The book's appendix of measurements gives the command that made each one.

    Parameters
    ----------
    name
        The study's name. An unknown one raises an error that lists them.

    Returns
    -------
    pandas.DataFrame
        The table that the study's script wrote.

    Examples
    --------
    >>> cells = cp.datasets.stored_study("census_stratified")
    >>> bool(cells["coverage"].between(0, 1).all())
    True
    """
    folder = resources.files("companion.data") / "studies"
    files = sorted(file.name for file in folder.iterdir() if file.name.endswith(".csv"))
    checks.one_of(name, [file.removesuffix(".csv") for file in files], "name")
    return read_table("studies", f"{name}.csv")
