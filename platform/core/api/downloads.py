"""Helpers for API routes that return a file."""

import csv
import io
import re
from collections.abc import Iterable

from django.http import HttpResponse
from django.utils.http import content_disposition_header
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request

from core.api.views import APIView

FORMULA = re.compile(r"\s|[=+\-@\uff1d\uff0b\uff0d\uff20]")  # These include the full-width signs.
_NUMBER_OR_DATE = re.compile(r"(?![1-9]\d{0,10}$)\d[\d.eE+-]*")  # A user 007 would come back from Excel as 7.


class DownloadView(APIView):
    def perform_content_negotiation(self, request: Request, force: bool = False) -> tuple[BaseRenderer, str]:
        """A download uses no renderer, so `Accept: text/csv` must not be refused."""
        return super().perform_content_negotiation(request, force=True)


def download(name: str, content: bytes | str, media_type: str) -> HttpResponse:
    headers = {"Content-Disposition": content_disposition_header(True, name)}
    return HttpResponse(content, content_type=media_type, headers=headers)


def to_csv(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_escape_cell, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")  # Without the BOM, Excel reads the file in the system's code page.


def _escape_cell(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and (FORMULA.match(cell) or _NUMBER_OR_DATE.fullmatch(cell)) else cell
