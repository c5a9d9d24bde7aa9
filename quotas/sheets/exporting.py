import csv
import io
import re

from django.http import HttpResponse
from django.utils import timezone
from django.utils.http import content_disposition_header

from quotas.sheets.columns import COLUMNS, VALUES
from quotas.sheets.plan import stored_quotas

MEDIA_TYPES = {"csv": "text/csv", "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"}

_FORMULA = re.compile(r"\s|[=+\-@\uff1d\uff0b\uff0d\uff20]")  # Also the full-width signs.
_NUMBER_OR_DATE = re.compile(r"(?![1-9]\d{0,10}$)\d[\d.eE+-]*")  # A user 007 would come back from Excel as 7.

Cells = list[list[int | str | None]]


def export_download(file_type: str) -> HttpResponse:
    cells: Cells = [[column.heading for column in COLUMNS]]
    cells += [[*key, *(value.cell_of(quota) for value in VALUES)] for key, quota in sorted(stored_quotas().items())]
    name = f"quotas-{timezone.now():%Y-%m-%d}.{file_type}"
    return HttpResponse(
        _as_csv(cells) if file_type == "csv" else _as_xlsx(cells),
        content_type=MEDIA_TYPES[file_type],
        headers={"Content-Disposition": content_disposition_header(True, name)},
    )


def _as_csv(cells: Cells) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([kept_as_text(cell) for cell in row] for row in cells)
    return text.getvalue().encode("utf-8-sig")  # Without the mark, Excel reads it in the system's code page.


def kept_as_text(cell: int | str | None) -> int | str | None:
    return f"'{cell}" if isinstance(cell, str) and (_FORMULA.match(cell) or _NUMBER_OR_DATE.fullmatch(cell)) else cell


def _as_xlsx(cells: Cells) -> bytes:
    import openpyxl  # Here, as it would slow the start of every process.
    from openpyxl.styles import Font
    from openpyxl.utils import get_column_letter

    workbook = openpyxl.Workbook()
    sheet = workbook.worksheets[0]
    sheet.title, sheet.freeze_panes = "quotas", "A2"
    for number, row in enumerate(cells, 1):
        for index, value in enumerate(row, 1):
            cell = sheet.cell(number, index, None if value == "" else value)
            if value and isinstance(value, str):
                # openpyxl takes a leading = for a formula. The prefix keeps it text when someone edits the cell.
                cell.data_type, cell.number_format, cell.quotePrefix = "s", "@", bool(_FORMULA.match(value))
    for index, column in enumerate(zip(*cells, strict=True), 1):
        sheet.cell(1, index).font = Font(bold=True)
        sheet.column_dimensions[get_column_letter(index)].width = max(len(str(each)) for each in column) + 4
    content = io.BytesIO()
    workbook.save(content)
    return content.getvalue()
