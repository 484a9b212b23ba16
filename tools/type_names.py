"""Spell out an annotation for a reader: the package's aliases expanded, and no module names."""

import inspect
import re
import sys
import typing
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray
from sphinx.util.typing import stringify_annotation

_PLAINER = {
    re.escape(stringify_annotation(ArrayLike)): "array-like",
    re.escape(stringify_annotation(NDArray[np.floating[Any]])): "ndarray",
    r"(\w+\.)+(?=\w)": "",
    r"Callable\[\[.*?\], \w+\]": "Callable",
    r" \| ": " or ",
}


def of(name: str, owner: Any) -> str:
    """Describe the annotation that a function or a class gives a name, if it gives one."""
    annotations = typing.get_type_hints(owner, localns=_names_for(owner))
    words = stringify_annotation(annotations[name]) if name in annotations else ""
    for pattern, plainer in _PLAINER.items():
        words = re.sub(pattern, plainer, words)
    return words


def _names_for(owner: Any) -> dict[str, Any]:
    # A quoted annotation may use names that its module imports only for type checkers.
    ours = [module for name, module in list(sys.modules.items()) if name.startswith("companion.")]
    modules = [*ours, inspect.getmodule(owner)]
    return {"Axes": Axes} | {name: value for x in modules for name, value in vars(x).items()}
