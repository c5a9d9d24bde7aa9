"""A file's bytes as rows of text, whichever program saved it. Its name is not asked: names are often wrong."""

import codecs
import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from django.utils.translation import gettext as _

from quotas.sheets.faults import BadFile, bad_file

if TYPE_CHECKING:
    from openpyxl import Workbook

MOST_BYTES = 2 * 2**20
MOST_ROWS = 20_000
_MOST_UNPACKED_BYTES = 20 * 2**20
_MOST_COLUMNS = 64
_LAST_XLSX_ROW = 2**20
_DELIMITERS = ",;\t|，；"
_MARKS = (  # UTF-32's begins like UTF-16's.
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    ((codecs.BOM_UTF8,), "utf-8-sig"),
)
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\x1a"))


@dataclass
class Grid:
    """One sheet of a workbook, or a text split at one delimiter."""

    sheet: str = ""
    rows: dict[int, list[str]] = field(default_factory=dict)  # By number, without the empty ones.
    failure: BadFile | None = None  # What ended the reading. It matters only if this grid holds the quotas.

    def add(self, number: int, cells: Iterable[str]) -> None:
        if any(texts := [cell.translate(_INVISIBLE).strip() for cell in cells]):
            self.rows[number] = texts
        if len(self.rows) > MOST_ROWS:
            raise bad_file(_("The file has more than %(most)s rows. Split it.") % {"most": MOST_ROWS})


def grids_of(content: bytes) -> list[Grid]:
    if len(content) > MOST_BYTES:
        raise bad_file(_("The file is larger than %(most)s MiB. Split it.") % {"most": MOST_BYTES // 2**20})
    if content.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _workbook_grids(content)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise bad_file(_("This is an old .xls file, or it has a password. Save it as XLSX or CSV, without one."))
    text = _decode(content)
    # A stray control character further down is reported with its row.
    if re.search(r"[\x00-\x08]", text[:16]) or text.count("\0") > 16 or text.startswith("%PDF"):
        raise bad_file(_("This is neither a CSV nor an XLSX file."))
    return [_text_grid(text, delimiter) for delimiter in _DELIMITERS if delimiter in text or delimiter == ","]


def _decode(content: bytes) -> str:
    for encoding in _likely_encodings(content):
        with suppress(UnicodeDecodeError):
            return content.decode(encoding)
    raise bad_file(_("This is not text in UTF-8, UTF-16 or GBK. Save it as XLSX, or as CSV in UTF-8."))


def _likely_encodings(content: bytes) -> list[str]:
    if marked := [encoding for marks, encoding in _MARKS if content.startswith(marks)]:
        return marked
    if content.count(0) > len(content) // 10:  # UTF-16 without its mark, not a stray NUL.
        return ["utf-16-le" if content[1::2].count(0) > content[::2].count(0) else "utf-16-be"]
    # Chinese comes as pairs of high bytes. A lone one is an accent, which GBK would swallow with the next letter.
    return ["utf-8", "gb18030", "cp1252"] if re.search(rb"[\x80-\xff]{2}", content) else ["utf-8", "cp1252", "gb18030"]


def _text_grid(text: str, delimiter: str) -> Grid:
    grid, number = Grid(), 0
    lines = io.StringIO(text.replace("\r\r\n", "\n"), newline=None)
    try:
        for number, cells in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1):
            # An open quotation mark swallows the rows after it, which in an ignored column nobody would notice.
            if any(line.count(delimiter) >= 3 for cell in cells for line in cell.split("\n")[1:]):
                raise bad_file(_("A quotation mark is not closed."), number)
            grid.add(number, cells)
    except csv.Error:
        grid.failure = bad_file(_("A cell is too long, or a quotation mark is not closed."), number + 1)
    except BadFile as failure:
        grid.failure = failure
    return grid


def _workbook_grids(content: bytes) -> list[Grid]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > _MOST_UNPACKED_BYTES:
                raise bad_file(_("The workbook is too large once unpacked. Copy the quotas into a new one."))
        with warnings.catch_warnings(action="ignore"), _opened(content, True) as values, _opened(content) as typed:
            sheets = [sheet for sheet in values.worksheets if sheet.sheet_state == "visible"]
            return [_sheet_grid(sheet, typed[sheet.title]) for sheet in sheets]
    except BadFile:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip, XML and number parsers raise.
        raise bad_file(_("This is not an XLSX workbook, or it is damaged. Save it again as XLSX or CSV.")) from error


def _opened(content: bytes, computed: bool = False) -> closing["Workbook"]:
    import openpyxl  # Here, as it would slow the start of every process.

    return closing(openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=computed, keep_links=False))


def _sheet_grid(values: Any, typed: Any) -> Grid:
    grid = Grid(values.title)
    try:
        for number, (results, entries) in enumerate(zip(_cells(values), _cells(typed), strict=True), 1):
            if entries.count(None) < len(entries):
                # A formula that was never computed stays as typed. Read as empty, it would remove a limit.
                pairs = zip(results, entries, strict=True)
                grid.add(number, (_text(entry if result is None else result) for result, entry in pairs))
    except BadFile as failure:
        grid.failure = failure
    return grid


def _cells(sheet: Any) -> Iterator[tuple[Any, ...]]:
    # The bounds are given because the size that a sheet states for itself is often wrong.
    yield from sheet.iter_rows(min_row=1, max_row=_LAST_XLSX_ROW, max_col=_MOST_COLUMNS, values_only=True)


def _text(value: Any) -> str:
    if isinstance(value, float):
        text = f"{value:.15g}"
        return f"{text}0" if re.fullmatch(r"\d+\.\d{3}", text) else text  # So that it is not taken for thousands.
    return "" if value is None else str(value)
