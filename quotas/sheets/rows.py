"""Finds the table in a file, and names each row's cells by their columns."""

from dataclasses import dataclass
from itertools import islice

from django.utils.translation import gettext as _

from quotas.sheets.columns import COLUMNS, Column, column_headed
from quotas.sheets.faults import BadFile, Fault, bad_file
from quotas.sheets.grids import Grid, grids_of

_MOST_TITLE_ROWS = 50
_REQUIRED = [column for column in COLUMNS if column.required]

Rows = list[tuple[int, dict[str, str]]]  # Each row's number, and its cells by heading.


@dataclass(frozen=True)
class Table:
    rows: Rows
    ignored_columns: list[str]


@dataclass(frozen=True)
class _Header:
    grid: Grid
    number: int
    columns: list[Column | None]

    @property
    def missing(self) -> list[str]:
        return [column.heading for column in _REQUIRED if column not in self.columns]


def table_read(content: bytes) -> Table:
    """Raises BadFile."""
    header = _find_header(grids_of(content))
    if header.grid.failure:
        raise header.grid.failure
    headings = header.grid.rows[header.number]
    for column in COLUMNS:
        if header.columns.count(column) > 1:
            raise bad_file(_("The column %(name)s is there twice.") % {"name": column.heading}, header.number)
    width = max(index for index, heading in enumerate(headings, 1) if heading)
    body = {number: cells for number, cells in header.grid.rows.items() if number > header.number and cells != headings}
    if not body:
        raise bad_file(_("There are no rows under the headings."), header.number)
    stray = _("A value stands under no heading. Look for a separator too many.")
    if faults := [Fault(stray, number) for number, cells in body.items() if any(cells[width:])]:
        raise BadFile(faults)
    places = {column.heading: index for index, column in enumerate(header.columns) if column}
    return Table(
        rows=[(number, {name: _cell(cells, at) for name, at in places.items()}) for number, cells in body.items()],
        ignored_columns=[text[:60] for text in headings if text and not column_headed(text)][:20],
    )


def _cell(cells: list[str], index: int) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking text for a formula. No name has one."""
    return cells[index].removeprefix("'") if index < len(cells) else ""


def _find_header(grids: list[Grid]) -> _Header:
    candidates = [
        _Header(grid, number, list(map(column_headed, cells)))
        for grid in grids
        for number, cells in islice(grid.rows.items(), _MOST_TITLE_ROWS)
    ]
    if not candidates:
        raise next((grid.failure for grid in grids if grid.failure), bad_file(_("The file is empty.")))
    best = min(candidates, key=lambda header: len(header.missing))
    if len(best.missing) > len(_REQUIRED) // 2:
        message = _("No row has the headings %(names)s. Export the quotas to see the layout.")
        raise bad_file(message % {"names": ", ".join(column.heading for column in _REQUIRED)}, candidates[0].number)
    if best.missing:
        raise bad_file(_("These headings are missing: %(names)s.") % {"names": ", ".join(best.missing)}, best.number)
    sheets = dict.fromkeys(header.grid.sheet for header in candidates if not header.missing)
    if len(sheets) > 1:
        raise bad_file(_("Several sheets hold quotas: %(names)s. Keep one.") % {"names": ", ".join(sheets)})
    return best
