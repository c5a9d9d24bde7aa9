"""Writes every quota to a file that can be imported again."""

import io

from django.http import HttpResponse
from django.utils import timezone

from core.api.downloads import FORMULA, download, to_csv
from quotas.import_export.columns import COLUMNS, VALUE_COLUMNS
from quotas.import_export.importing import load_quotas

MEDIA_TYPES = {"csv": "text/csv", "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"}

Cells = list[list[int | str | None]]


def export_download(file_type: str) -> HttpResponse:
    cells: Cells = [[column.heading for column in COLUMNS]]
    cells += [
        [*key, *(value.format_cell(quota) for value in VALUE_COLUMNS)] for key, quota in sorted(load_quotas().items())
    ]
    name = f"quotas-{timezone.now():%Y-%m-%d}.{file_type}"
    return download(name, to_csv(cells) if file_type == "csv" else _to_xlsx(cells), MEDIA_TYPES[file_type])


def _to_xlsx(cells: Cells) -> bytes:
    import openpyxl  # Importing it at the top would slow the start of every process.
    from openpyxl.styles import Font
    from openpyxl.utils import get_column_letter

    workbook = openpyxl.Workbook()
    sheet = workbook.worksheets[0]
    sheet.title, sheet.freeze_panes = "quotas", "A2"
    for number, row in enumerate(cells, 1):
        for index, value in enumerate(row, 1):
            cell = sheet.cell(number, index, None if value == "" else value)
            if value and isinstance(value, str):
                # openpyxl treats a leading = as a formula. With quotePrefix, the cell also stays text after an edit.
                cell.data_type, cell.number_format, cell.quotePrefix = "s", "@", bool(FORMULA.match(value))
    for index, column in enumerate(zip(*cells, strict=True), 1):
        sheet.cell(1, index).font = Font(bold=True)
        sheet.column_dimensions[get_column_letter(index)].width = max(len(str(each)) for each in column) + 4
    content = io.BytesIO()
    workbook.save(content)
    return content.getvalue()
