"""Time one job beside its peers, and check that they give the same answer."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, replace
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
cat("\\n", toJSON(list(seconds = seconds, answer = answer), digits = NA, auto_unbox = TRUE))
"""


class PeerAbsent(Exception):
    """The peer is not installed, so its row is reported as skipped."""


@dataclass(frozen=True)
class Timing:
    """The processor time of one call, what it returned, and the time of its whole process."""

    seconds: float
    answer: Any
    peak_mb: float | None = None
    whole_seconds: float | None = None

    def scaled(self, share: float) -> "Timing":
        """Allow for a call that did only a share of the job. Reading and saving are not scaled."""
        whole = self.whole_seconds and self.whole_seconds + self.seconds * (1 / share - 1)
        return replace(self, seconds=self.seconds / share, whole_seconds=whole)


@dataclass(frozen=True)
class Row:
    """One line of the report: what one program took for one job at one size.

    ``effective_draws`` is set for samplers, which are compared by effective draws a second.
    ``agrees`` says whether a peer's answer matched the package's. A skipped peer has no seconds.
    ``whole_seconds`` runs from the import, through reading a CSV file, to the saved table.
    """

    job: str
    size: str
    program: str
    seconds: float | None = None
    peak_mb: float | None = None
    effective_draws: float | None = None
    agrees: bool | None = None
    note: str = ""
    whole_seconds: float | None = None


def beside(
    ours: Row,
    program: str,
    call: Callable[[], Timing],
    agrees: Callable[[Any], bool | None],
    share: float = 1,
) -> Row:
    """Time a peer at the job of our row, or at only a share of it."""
    row = Row(ours.job, ours.size, program)
    try:
        timing = call().scaled(share)
    except PeerAbsent as reason:
        return replace(row, note=f"skipped: {reason}")
    note = f"scaled up from {100 * share:.3g}% of the job" if share < 1 else ""
    row = replace(row, seconds=timing.seconds, whole_seconds=timing.whole_seconds)
    return replace(row, agrees=agrees(timing.answer), note=note)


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

    Each table is there to read as ``<name>.csv``. Start-up and reading count only in the whole
    time.
    """
    libraries = "; ".join(f"library({package})" for package in ["jsonlite", *packages])
    probe = ["Rscript", "-e", libraries]
    if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        raise PeerAbsent(f"R with {', '.join(packages)} is not installed")
    script = _R_WRAPPER.format(libraries=libraries, code=code)
    output, whole = run(["Rscript"], script, **tables)
    return Timing(**json.loads(output.splitlines()[-1]), whole_seconds=whole)


def time_job(
    setup: str, call: str, save: str, file: pd.DataFrame, data: Any, *, memory: bool = True
) -> Timing:
    """Time a ``call`` on some ``data``, and then the whole job, as a user runs it.

    There a fresh process runs the ``setup``, which imports the package and reads ``data.csv`` as
    ``data``, makes the call, and runs ``save`` on what it ``found``.
    """
    names: dict[str, Any] = {}
    exec("\n".join(line for line in setup.splitlines() if "data.csv" not in line), names)
    names["data"] = data
    timing = time_python(lambda: eval(call, names), memory=memory)
    whole = run([sys.executable], f"{setup}\nfound = {call}\n{save}", data=file)[1]
    return replace(timing, whole_seconds=whole)


def run(program: list[str], script: str, **tables: pd.DataFrame) -> tuple[str, float]:
    """Run a script beside some CSV files, and give its output and its processor time."""
    with tempfile.TemporaryDirectory() as folder:
        for name, table in tables.items():
            table.to_csv(Path(folder, f"{name}.csv"), index=False)
        Path(folder, "job").write_text(script)
        before = sum(os.times()[2:4])
        finished = subprocess.run([*program, "job"], cwd=folder, capture_output=True, text=True)
        if finished.returncode:
            raise RuntimeError(f"{program[0]} failed:\n{finished.stderr}")
        return finished.stdout, sum(os.times()[2:4]) - before
