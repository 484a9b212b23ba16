"""A tile map of the states of the tax units."""

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.patches import Rectangle

from companion._core import checks
from companion._core.display import axes

_TILES = """
AK .. .. .. .. .. .. .. .. .. ME
.. .. .. .. .. WI .. .. .. VT NH
WA ID MT ND MN IL MI .. NY MA ..
OR NV WY SD IA IN OH PA NJ CT RI
CA UT CO NE MO KY WV VA MD DE ..
.. AZ NM KS AR TN NC SC DC .. ..
.. .. .. OK LA MS AL GA .. .. ..
HI .. .. TX .. .. .. .. FL .. ..
"""
_PLACES = {
    state: (column, row)
    for row, line in enumerate(_TILES.strip().splitlines())
    for column, state in enumerate(line.split())
    if state != ".."
}


def plot_states(
    values: pd.Series,
    *,
    limits: tuple[float, float] | None = None,
    cmap: str = "Blues",
    ax: Axes | None = None,
) -> Axes:
    """Map a number for each American state, on tiles of equal size.

    Each tile shows its state's postal code and its value, rounded to a whole number.

    Parameters
    ----------
    values
        The numbers, indexed by postal code, as in `datasets.tax_units`. A state with no value is
        left blank.
    limits
        The values at the two ends of the colour scale. The default is the least and the greatest.
    cmap
        The name of a Matplotlib colour map.
    ax
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The map.

    Examples
    --------
    >>> ages = cp.datasets.tax_units().groupby("state", observed=True)["age"].mean()
    >>> len(cp.datasets.plot_states(ages).patches)
    51
    """
    if unknown := [label for label in values.index if label not in _PLACES]:
        raise ValueError(f"Index the values by postal code, not by {checks.listed(unknown)}.")
    ax, known = axes(ax), values.dropna().to_dict()
    scale = Normalize(*(limits or (values.min(), values.max())))
    for state, (x, y) in _PLACES.items():
        shade = plt.get_cmap(cmap)(scale(known[state])) if state in known else (1, 1, 1)
        ax.add_patch(Rectangle((x - 0.47, y - 0.47), 0.94, 0.94, fc=shade, ec="0.8", lw=0.4))
        brightness = 0.3 * shade[0] + 0.6 * shade[1] + 0.1 * shade[2]
        ink = "black" if brightness > 0.5 else "white"
        number = f"{known[state]:z.0f}" if state in known else ""
        ax.text(x, y - 0.2, state, ha="center", va="center", color=ink, size=7)
        ax.text(x, y + 0.2, number, ha="center", va="center", color=ink, size=9)
    ax.set(xlim=(-0.5, 10.5), ylim=(7.5, -0.5), aspect=1)
    ax.set_axis_off()
    return ax
