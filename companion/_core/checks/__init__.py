"""Check what users pass in, and turn their columns into arrays.

Untidy input gives the result that tidy input would, or a ``ValueError`` that names the column,
the values at fault and the remedy. Nothing here changes its argument.
"""

from companion._core.checks.codes import (
    Codes,
    codes_by_column,
    has_code,
    match_codes,
    without_codes,
)
from companion._core.checks.names import Names, column, columns, optional_columns
from companion._core.checks.options import (
    as_list,
    generator,
    is_number,
    level,
    listed,
    one_of,
    switches,
    whole_number,
    within_limit,
    within_memory,
)
from companion._core.checks.spelling import as_text, find, folded, position, same_labels
from companion._core.checks.values import (
    distinct,
    groups,
    labels,
    mostly_numbers,
    numbers,
    occurring,
    plain,
    weights,
)

__all__ = [
    "Codes",
    "Names",
    "as_list",
    "as_text",
    "codes_by_column",
    "column",
    "columns",
    "distinct",
    "find",
    "folded",
    "generator",
    "groups",
    "has_code",
    "is_number",
    "labels",
    "level",
    "listed",
    "match_codes",
    "mostly_numbers",
    "numbers",
    "occurring",
    "one_of",
    "optional_columns",
    "plain",
    "position",
    "same_labels",
    "switches",
    "weights",
    "whole_number",
    "within_limit",
    "within_memory",
    "without_codes",
]
