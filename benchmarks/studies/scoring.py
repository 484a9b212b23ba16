"""Tam's experiment on any population: sample it, model it, calibrate, and score the tables."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import companion as cp

DRAWS = 2000
RATE = 0.05  # the share of each stratum that is sampled


@dataclass(frozen=True)
class Experiment:
    """A population, its strata, what is modelled, and the tables that are wanted of it.

    ``tables`` lists, for each variable, the columns that it is totalled by; with two, the margins
    give three more tables, or those of them that are not given already. ``rates`` names ratios of
    two variables, which are made by state. The analysis called "direct" has no model, and "double"
    is the same from a sample at twice the rate. The others are named for the interval that they ask
    for.
    """

    population: pd.DataFrame
    strata: str
    modelled: list[str]
    covariates: pd.DataFrame
    tables: dict[str, list[list[str]]]
    rates: dict[str, tuple[str, str]] = field(default_factory=dict)
    analyses: tuple[str, ...] = ("fab", "residual", "cbi", "phie", "direct")

    def design(self, rng: np.random.Generator, rate: float = RATE) -> cp.Design:
        sample = cp.draw_sample(self.population, strata=self.strata, rate=rate, rng=rng)
        return cp.Design(sample, weights="weight", strata=self.strata, population="population")

    def tabulate(self, design: cp.Design, interval: str = "fab") -> pd.DataFrame:
        """Make every table, with a key for each cell."""
        tables = []
        for variable, layouts in self.tables.items():
            for by in layouts:
                table = design.total(variable, by=by, margins=len(by) == 2, interval=interval)
                tables.append(table.set_axis(_keys(variable, by, table.index)))
        for name, (top, base) in self.rates.items():
            table = design.ratio(top, base, by="state", interval=interval)
            tables.append(table.set_axis(_keys(name, ["state"], table.index)))
        cells = pd.concat(tables)
        kept = cells.filter(["estimate", "standard_error", "low", "high", "cv", "n", "tier"])
        sampling = cells.get("sampling_variance", cells["standard_error"] ** 2)
        return kept.assign(
            flagged=cells["status"] != "ok", sampling_share=sampling / cells["standard_error"] ** 2
        )

    def true_cells(self, inclusion: pd.Series) -> pd.DataFrame:
        """Total each cell with pandas alone, and find how many cases a sample expects in it."""
        population, frames = self.population, []

        def add_up(variable: str, keys: list[pd.Series]) -> pd.DataFrame:
            values = population[variable].astype(float)
            each = pd.DataFrame({"truth": values, "expected_n": inclusion * (values != 0)})
            return each.groupby(keys, observed=False).sum()

        everyone = pd.Series(pd.Categorical(["All"] * len(population)), population.index)
        for variable, layouts in self.tables.items():
            for by in layouts:
                for names in [by, by[:1], by[1:], []] if len(by) == 2 else [by]:
                    sums = add_up(variable, [population[x] if x in names else everyone for x in by])
                    levels = [sums.index.get_level_values(by.index(x)).astype(str) for x in names]
                    title = variable + f" by {' and '.join(names)}" * bool(names)
                    cells = [", ".join(labels) for labels in zip(*levels, strict=True)] or "All"
                    sums = sums.assign(table=title.replace("_", " "), cell=cells)
                    frames.append(sums.set_axis(_keys(variable, by, sums.index)))
        for name, (top, base) in self.rates.items():
            sums = add_up(top, [population["state"]])
            sums["truth"] /= add_up(base, [population["state"]])["truth"]
            sums = sums.assign(table=f"{name} by state", cell=sums.index.astype(str))
            frames.append(sums.set_axis(_keys(name, ["state"], sums.index)))
        # An empty cell of the population would be covered every time.
        cells = pd.concat(frames).query("expected_n > 0")
        return cells.drop_duplicates(["table", "cell"])


def _keys(variable: str, by: list[str], index: pd.Index) -> list[str]:
    return [f"{variable} {by} {labels}" for labels in index]


def replication(setting: Experiment, truth: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Draw one sample, and make every table by each analysis."""
    design = setting.design(rng)
    areas = cp.fit_areas(
        design,
        setting.modelled,
        domain="state",
        covariates=setting.covariates,
        draws=DRAWS,
        rng=rng,
    )
    final = cp.calibrate(design, areas.totals, domain="state")
    results = {}
    for name in setting.analyses:
        if name == "double":
            results[name] = setting.tabulate(setting.design(rng, 2 * RATE))
        else:
            results[name] = (
                setting.tabulate(design) if name == "direct" else setting.tabulate(final, name)
            )
    stacked = pd.concat(results, names=["interval", "key"]).reset_index()
    scored = stacked.join(truth[["table", "cell", "truth"]], on="key", how="inner")
    return scored.drop(columns="key").set_index(["interval", "table", "cell"])


def run(setting: Experiment, replications: int, seed: int) -> pd.DataFrame:
    """Run the experiment, and give a row for each cell and analysis."""
    example = cp.draw_sample(setting.population, strata=setting.strata, rate=RATE, rng=seed)
    weights = example.groupby(setting.strata)["weight"].first()
    print(f"{len(example):,} people; weights from {weights.min():.1f} to {weights.max():.1f}")
    truth = setting.true_cells(1 / setting.population[setting.strata].map(weights).astype(float))
    study = cp.coverage_study(replication, setting, truth, replications=replications, rng=seed)
    results = study.results
    tiers = results.xs("fab", level="interval").groupby(["table", "cell"])["tier"]
    cells = truth.set_index(["table", "cell"]).join(tiers.agg(lambda tier: tier.mode()[0]))
    scores = results[["flagged", "cv", "sampling_share", "n"]]
    summary = study.summary().join(scores.groupby(["interval", "table", "cell"]).mean())
    # Cells share a sample, so a table's Monte Carlo error cannot be had from its cells' errors.
    by_table = study.summary(["interval", "table"])["monte_carlo_error"].rename("table_error")
    described = cells.reset_index().merge(summary.reset_index()).merge(by_table.reset_index())
    return described.assign(replications=replications)


def report(cells: pd.DataFrame) -> pd.DataFrame:
    """Give each table's coverage, and set the default analysis beside the direct one."""
    wide = cells.pivot(index=["table", "cell"], columns="interval")
    ratios = {name: wide[name, "fab"] / wide[name, "direct"] for name in ("width", "rmse")}
    by_table = wide["coverage"].assign(**ratios).astype(float).groupby("table").mean()
    return by_table.assign(worst=wide["coverage", "fab"].groupby("table").min()).round(3)
