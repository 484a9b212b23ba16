"""What users see: a result as a heading over a table, the axes of a plot, and a progress bar."""

import html
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

import pandas as pd
from tqdm import tqdm

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Displayed(ABC):
    """A result that prints what `_describe` returns, with users' text escaped in HTML."""

    _shows_every_row: ClassVar[bool] = False  # otherwise pandas shortens a long table

    @abstractmethod
    def _describe(self) -> tuple[str, pd.DataFrame]:
        """Give the heading, which may be empty, and the table."""

    def __repr__(self) -> str:
        heading, table = self._describe()
        body = table.to_string() if self._shows_every_row else repr(table)
        return f"{heading}\n{body}" if heading else body

    def _repr_html_(self) -> str:
        heading, table = self._describe()
        lines = "<br>".join(html.escape(heading, quote=False).splitlines())
        body = table.to_html() if self._shows_every_row else table._repr_html_()
        return without_mathematics(f"<p>{lines}</p>{body}" if heading else body)


def without_mathematics(markup: str) -> str:
    """Stop a notebook from reading a label such as "$10 to $20" as an equation."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'


def axes(ax: "Axes | None", size: tuple[float, float] | None = None) -> "Axes":
    """Use the caller's axes, or else start a figure that leaves room for its labels."""
    import matplotlib.pyplot as plt  # slow to import, and only plots need it

    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def progress_bar(total: int, description: str) -> tqdm:
    """Make a bar that appears only once a job has lasted a few seconds."""
    return tqdm(total=total, desc=description, delay=3, leave=False)
