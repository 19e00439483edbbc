"""Excel workbooks. One sheet is converted to delimited text."""

import warnings
from typing import Any

from gpubound.backends.extras import import_extra
from gpubound.cli.files.declaration import LAYOUT_OPTIONS, File, Text, file_format
from gpubound.cli.files.decoding import MEMORY_PER_BYTE
from gpubound.cli.files.guards import get_uncompressed_size, require_memory, translate_errors
from gpubound.cli.files.text.rows import join_rows

_SEPARATOR = "|"
_FORMAT_NAME = ".xlsx workbook"


@file_format("an .xlsx workbook", "text", suffixes=".xlsx .xlsm", options=f"{LAYOUT_OPTIONS} sheet")
def read_xlsx(file: File) -> Text:
    openpyxl, name = import_extra("openpyxl"), file.options.sheet
    # openpyxl warns about every unknown style.
    with warnings.catch_warnings(action="ignore"), file.path.open("rb") as stream:
        with translate_errors(_FORMAT_NAME):
            require_memory(get_uncompressed_size(file.path) * MEMORY_PER_BYTE, "this workbook")
            sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
            selected = _select_sheets(sheets, name)
        if len(selected) != 1:
            cause = f"there is no sheet {name!r}" if name else "several sheets hold numbers"
            titles = ", ".join(repr(sheet.title) for sheet in selected or sheets)
            raise ValueError(f"{cause}; name one of {titles} with --sheet")
        with translate_errors(_FORMAT_NAME):
            selected[0].reset_dimensions()  # some programs record a wrong size
            data = join_rows(selected[0].values, _SEPARATOR).replace(b"\r", b" ")
    # A sheet of one column may be a CSV file that was never split.
    return Text(data, _SEPARATOR if _SEPARATOR.encode() in data else None)


def _select_sheets(sheets: list[Any], name: str | None) -> list[Any]:
    def has_numbers(sheet: Any) -> bool:
        rows = sheet.iter_rows(max_row=200, values_only=True)
        return sum(any(isinstance(cell, int | float) for cell in row) for row in rows) > 1

    if name is not None:
        return [sheet for sheet in sheets if sheet.title.casefold() == name.casefold()]
    if not sheets:
        raise ValueError("it has no sheet")
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    return list(filter(has_numbers, visible)) or visible[:1]
