"""Time the families of jobs that are named, or all of them, beside their peers."""

import os

# Every program gets one core. This has to precede the import of NumPy.
os.environ.update(
    OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", POLARS_MAX_THREADS="1", TQDM_DISABLE="1"
)

import argparse
import importlib
import pkgutil
import sys
from pathlib import Path

import pandas as pd

from benchmarks.timing import SIZES

FAMILIES = [m.name for m in pkgutil.iter_modules([str(Path(__file__).parent)]) if m.name[0] != "_"]
STORED = Path(__file__).parents[2] / "data" / "studies"


def with_ratios(table: pd.DataFrame) -> pd.DataFrame:
    """Say how many times faster the package is: by time, or by time for each effective draw."""
    cost = table["seconds"].astype(float) / table["effective_draws"].astype(float).fillna(1)
    is_ours = table["program"] == "companion"

    def ratios(values: pd.Series) -> pd.Series:
        ours = values.where(is_ours).groupby([table["job"], table["size"]]).transform("first")
        return (values / ours).mask(is_ours)

    whole = ratios(table["whole_seconds"].astype(float))
    return table.assign(times_faster=ratios(cost), whole_times_faster=whole)


def measure(family: str) -> pd.DataFrame:
    module = importlib.import_module(f"benchmarks.speed.{family}")
    tables = []
    for size in SIZES:
        tables.append(with_ratios(pd.DataFrame(module.rows(size))))
        shown = tables[-1].convert_dtypes().round(3).astype(object).fillna("")
        print(shown.to_string(index=False), end="\n\n", flush=True)
    return pd.concat(tables)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("families", nargs="*", help=f"any of {', '.join(FAMILIES)}")
    parser.add_argument("--store", action="store_true", help="replace the book's stored timings")
    options = parser.parse_args()
    agreed = True
    for family in options.families or FAMILIES:
        table = measure(family)
        agreed &= not table["agrees"].eq(False).any()
        if options.store:
            table.to_csv(STORED / f"speed_{family}.csv", index=False, float_format="%.4g")
    if not agreed:
        sys.exit("A peer's answer differs from the package's.")


if __name__ == "__main__":
    main()
