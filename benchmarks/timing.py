"""Time one job beside its peers, and check that they give the same answer."""

import json
import shutil
import statistics
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

SIZES = ("small", "usual", "tenfold")
_QUICK_SECONDS = 5

_R_WRAPPER = """
suppressPackageStartupMessages({{ {libraries} }})
timed <- function(code) {{
  seconds <<- sum(system.time(value <- code)[c("user.self", "sys.self")])
  value
}}
answer <- local({{ {code} }})
jsonlite::write_json(list(seconds = seconds, answer = answer), "out.json",
                     digits = NA, auto_unbox = TRUE)
"""


class PeerAbsent(Exception):
    """The peer is not installed, so its row is reported as skipped."""


@dataclass(frozen=True)
class Timing:
    """The processor time of one call, and what it returned."""

    seconds: float
    answer: Any
    peak_mb: float | None = None


@dataclass(frozen=True)
class Row:
    """One line of the report: what one program took for one job at one size.

    ``effective_draws`` is set for samplers, which are compared by effective draws a second.
    ``agrees`` says whether a peer's answer matched the package's. A skipped peer has no seconds.
    """

    job: str
    size: str
    program: str
    seconds: float | None = None
    peak_mb: float | None = None
    effective_draws: float | None = None
    agrees: bool | None = None
    note: str = ""


def time_python(call: Callable[[], Any], *, memory: bool = True) -> Timing:
    """Time a call, or take the median of three if it is quick.

    An earlier, traced call finds its peak memory and warms the imports.
    """
    peak_mb = None
    if memory:
        tracemalloc.start()
        call()
        peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    seconds: list[float] = []
    while len(seconds) < 3 and sum(seconds) < _QUICK_SECONDS:
        start = time.process_time()
        answer = call()
        seconds.append(time.process_time() - start)
    return Timing(statistics.median(seconds), answer, peak_mb)


def time_r(code: str, *, packages: list[str], **tables: pd.DataFrame) -> Timing:
    """Run R code that wraps the work in ``timed(...)`` and ends with its answer.

    Each table is there to read as ``<name>.csv``. Start-up and reading are not timed.
    """
    libraries = "; ".join(f"library({package})" for package in ["jsonlite", *packages])
    if not shutil.which("Rscript") or _rscript(["-e", libraries]).returncode:
        raise PeerAbsent(f"R with {', '.join(packages)} is not installed")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for table_name, table in tables.items():
            table.to_csv(folder / f"{table_name}.csv", index=False)
        (folder / "job.R").write_text(_R_WRAPPER.format(libraries=libraries, code=code))
        finished = _rscript(["job.R"], folder)
        if finished.returncode:
            raise RuntimeError(f"R failed:\n{finished.stderr}")
        return Timing(**json.loads((folder / "out.json").read_text()))


def _rscript(arguments: list[str], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["Rscript", *arguments], cwd=folder, capture_output=True, text=True)
