"""A report's rows as CSV, with the columns that they have as JSON."""

import csv
import io
from collections.abc import Iterable, Mapping
from typing import Any

from django.http import HttpResponse
from django.utils.http import content_disposition_header

from quotas.sheets.exporting import kept_as_text


def csv_download(name: str, columns: list[str], rows: Iterable[Mapping[str, Any]]) -> HttpResponse:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows([kept_as_text(row[column]) for column in columns] for row in rows)
    return HttpResponse(
        text.getvalue().encode("utf-8-sig"),  # Without the mark, Excel reads it in the system's code page.
        content_type="text/csv",
        headers={"Content-Disposition": content_disposition_header(True, f"{name}.csv")},
    )
