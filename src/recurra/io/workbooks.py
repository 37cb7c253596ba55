"""Reads the cells of an Excel or OpenDocument sheet."""

import datetime
from pathlib import Path

import pandas as pd
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from recurra.errors import InputError, listing, suggestion


def read_sheet(path: Path, wanted: str | None) -> pd.DataFrame:
    """The sheet of this name, or the only one with data, with its rows numbered from 1. Hidden ones come last."""
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        if wanted is not None and wanted not in names:
            raise InputError(
                f"There is no sheet '{wanted}' in {path}.{suggestion(wanted, names)} Its sheets: {listing(names)}."
            )
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False, preserve_errors=True
            )
            for name in names
            if wanted in (None, name)
        }
    filled = [name for name, rows in sheets.items() if len(rows) > 1 and len(rows[0]) > 1]
    filled = [name for name in filled if name in shown] or filled
    if len(filled) > 1:
        raise InputError(f"{path} has data on several sheets: {listing(filled)}. Choose one with sheet= (--sheet).")
    rows = sheets[filled[0]] if filled else next(iter(sheets.values()), [])
    return pd.DataFrame([list(map(_plain, row)) for row in rows], range(1, len(rows) + 1), dtype=object)


def _plain(cell: object) -> object:
    """A cell as a CSV of the sheet would show it, where that matters: 7 for 7.0, and an error by its name."""
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    if type(cell) is datetime.date:
        return datetime.datetime.combine(cell, datetime.time())
    return cell.value if isinstance(cell, CellError) else cell
