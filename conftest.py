"""Settings shared by the unit tests and the docstring examples."""

import os

# Set before NumPy and tqdm are imported. Tests run side by side, and progress bars depend on speed.
os.environ.update(OMP_NUM_THREADS="1", TQDM_DISABLE="1")

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import companion as cp

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _names_in_docstring_examples(doctest_namespace):
    doctest_namespace.update(cp=cp, np=np, pd=pd)
