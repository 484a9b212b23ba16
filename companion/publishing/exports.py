"""Save a published table, so that users' text stays text and a failed write loses nothing."""

import csv
import shutil
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from openpyxl import Workbook
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.styles import Alignment, Border, Font, Side
from openpyxl.utils import get_column_letter

from companion.publishing.formats import Style
from companion.publishing.layout import HEADINGS, WHOLE, Sheet

Entry = tuple[Any, Style | None]
_TEXT = Alignment("left", indent=1)


def write_text(text: str, path: str | Path) -> None:
    with _replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_csv(cells: pd.DataFrame, notes: str, path: str | Path) -> None:
    """Write one rectangle, which any program can read back."""
    flat = cells.assign(notes=[notes] + [""] * (len(cells) - 1))
    flat = flat.reset_index(names=_names(cells.index), allow_duplicates=True)
    flat = flat.astype(object).map(_defused).rename(columns=_defused)
    with _replacing(path) as draft:
        # The byte-order mark tells Excel that the file is UTF-8.
        flat.to_csv(draft, index=False, quoting=csv.QUOTE_NONNUMERIC, encoding="utf-8-sig")


def write_excel(sheet: Sheet, cross_footer: list[str], path: str | Path) -> None:
    """Write the cross-table, if there is one, and then a row for each cell."""
    if Path(path).suffix != ".xlsx":
        raise ValueError(f"A workbook's name must end in .xlsx, and {str(path)!r} does not.")
    workbook = Workbook()
    workbook.remove(workbook.active)
    if sheet.across:
        brief = replace(sheet, footer=cross_footer)
        _fill(workbook.create_sheet("Table"), brief, *_cross_table(sheet))
    _fill(workbook.create_sheet("Cells"), replace(sheet, across=[]), *_listing(sheet))
    with _replacing(path) as draft:
        workbook.save(draft)


@contextmanager
def _replacing(path: str | Path) -> Iterator[Path]:
    """Give a path to write to, which takes the place of the old file only once it is whole."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(target.parent)!r}. Make it first.")
    with TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder) / target.name
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def _listing(sheet: Sheet) -> tuple[list[list[Any]], list[list[Entry]]]:
    index = sheet.cells.index
    columns = [zip(sheet.cells[name], sheet.styles(name), strict=True) for name in sheet.listed]
    rows = zip(*_labels(index), *columns, strict=True)
    return [_names(index) + [HEADINGS[name] for name in sheet.listed]], list(map(list, rows))


def _cross_table(sheet: Sheet) -> tuple[list[list[Any]], list[list[Entry]]]:
    """Give each label across a column of estimates and one of flags."""
    cross = sheet.cross()
    stub, columns = _names(cross.rows), _labels(cross.rows)
    arranged = [cross.of(x).T for x in (sheet.cells["estimate"], sheet.styles("estimate"))]
    for estimates, styles, flags in zip(*arranged, cross.of(sheet.cells["flag"]).T, strict=True):
        columns += [list(zip(estimates, styles, strict=True)), [(flag, None) for flag in flags]]
    rows = list(map(list, zip(*columns, strict=True)))
    if bases := sheet.bases(cross):
        gap: Entry = (None, None)
        sizes = [entry for n in bases for entry in ((n, WHOLE), gap)]
        rows.append([("n", None), *[gap] * (len(stub) - 1), *sizes])
    headings = []
    for depth in range(1, cross.columns.nlevels):
        new = ~cross.columns.droplevel(list(range(depth, cross.columns.nlevels))).duplicated()
        labels = np.where(new, cross.columns.get_level_values(depth - 1).astype(object), "")
        headings.append([""] * len(stub) + [x for label in labels for x in (label, "")])
    last = [x for label in cross.columns.get_level_values(-1) for x in (label, "Flag")]
    return [*headings, stub + last], rows


def _fill(page: Any, sheet: Sheet, headings: list[list[Any]], rows: list[list[Entry]]) -> None:
    _put(page.cell(1, 1), sheet.title).font = Font(bold=True, size=13)
    lines = [[(label, None) for label in line] for line in headings] + rows
    for column, entries in enumerate(zip(*lines, strict=True), start=1):
        numeric = any(style for _, style in entries)
        for row, (value, style) in enumerate(entries, start=2):
            cell = _put(page.cell(row, column), value, style)
            if row <= len(headings) + 1:
                cell.font = Font(bold=True)
            if row == len(headings) + 1:
                cell.border = Border(bottom=Side("thin"))
                cell.alignment = Alignment("right") if numeric else _TEXT
            elif not numeric:
                cell.alignment = _TEXT
        longest = max(len(style.text(x) if style else str(x or "")) for x, style in entries)
        page.column_dimensions[get_column_letter(column)].width = min(1.2 * longest + 3, 60)
    stub = max(sheet.cells.index.nlevels - len(sheet.across), 1)
    page.freeze_panes = page.cell(len(headings) + 2, stub + 1)
    below = [part for line in sheet.below for part in textwrap.wrap(line, 120)]
    for row, line in enumerate(below, start=len(lines) + 3):
        _put(page.cell(row, 1), line)


def _put(cell: Any, value: Any, style: Style | None = None) -> Any:
    """Fill a cell. What Excel has no type for, such as a date with a time zone, becomes text."""
    value = value.item() if isinstance(value, np.generic) else value
    if pd.isna(value) or value == "":
        return cell
    if style:
        value, cell.number_format = style.in_excel(value)
    if isinstance(value, Real):
        cell.value = value if np.isfinite(float(value)) else str(value)
    elif isinstance(value, date) and getattr(value, "tzinfo", None) is None:
        cell.value = value
    else:
        cell.value = ILLEGAL_CHARACTERS_RE.sub(" ", str(value))
        if cell.data_type in ("f", "e"):  # text that was taken for a formula or an error
            cell.data_type, cell.quotePrefix = "s", True
    return cell


def _labels(index: pd.Index) -> list[list[Entry]]:
    return [[(label, None) for label in index.get_level_values(k)] for k in range(index.nlevels)]


def _names(index: pd.Index) -> list[Any]:
    return ["cell" if name is None else name for name in index.names]


def _defused(value: Any) -> Any:
    runs = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if runs else value
