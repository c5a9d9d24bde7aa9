"""The file's columns. A new field of the quotas needs a line in `VALUES`, and one in `plan` if members have it."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from django.utils.translation import gettext as _

from quotas.import_export.tables import (
    RowProblem,
    Table,
    TableError,
    parse_count,
    parse_memory_cell,
    read_tables,
    table_error,
)
from quotas.models import MemberQuota, ProjectQuota
from quotas.values import format_card_memory

Quota = ProjectQuota | MemberQuota


@dataclass(frozen=True)
class Column:
    """The heading is the same in every language. The aliases are what people copy from the admin pages."""

    heading: str
    aliases: tuple[str, ...]
    required: bool = True


@dataclass(frozen=True, kw_only=True)
class Value(Column):
    """A field of ProjectQuota, and of MemberQuota if that has it too."""

    field: str
    parse: Callable[[str], Any] = parse_count  # Raises ValidationError.
    show: Callable[[Any], int | str] = int

    def applies_to(self, quota: Quota) -> bool:
        return hasattr(quota, self.field)

    def cell_of(self, quota: Quota) -> int | str | None:
        value = getattr(quota, self.field, None)
        return None if value is None else self.show(value)


PROJECT = Column("project", ("project name", "项目", "项目名称"))
USER = Column("user", ("username", "member", "用户", "用户名", "成员"))
DEVICE_TYPE = Column("deviceType", ("type", "设备类型"))
LIMIT = Value("limit", ("devices", "quota", "上限", "配额"), field="devices")

_MEMORY: dict[str, Any] = {"parse": parse_memory_cell, "show": format_card_memory, "required": False}
CORES = Value("cores", ("算力",), required=False, field="cores")
MEMORY = Value("memory", ("card memory", "显存"), field="memory_mib", **_MEMORY)

VALUES = (
    LIMIT,
    Value("memberDefault", ("default for members", "成员默认上限"), required=False, field="member_devices"),
    CORES,
    MEMORY,
    Value("memberDefaultCores", ("default cores", "默认算力"), required=False, field="member_cores"),
    Value("memberDefaultMemory", ("default card memory", "默认显存"), field="member_memory_mib", **_MEMORY),
)
COLUMNS = (PROJECT, USER, DEVICE_TYPE, *VALUES)


def fold_case(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _letters(heading: str) -> str:
    return "".join(filter(str.isalnum, fold_case(heading[:100])))


_BY_NAME = {_letters(name): column for column in COLUMNS for name in (column.heading, *column.aliases)}


def find_column(heading: str) -> Column | None:
    return _BY_NAME.get(_letters(heading))


# Finds the table in a file, and names each row's cells by their columns.


_MOST_TITLE_ROWS = 50
_REQUIRED = [column for column in COLUMNS if column.required]

Rows = list[tuple[int, dict[str, str]]]  # Each row's number, and its cells by heading.


@dataclass(frozen=True)
class QuotaTable:
    rows: Rows
    ignored_columns: list[str]


@dataclass(frozen=True)
class _Header:
    grid: Table
    number: int
    columns: list[Column | None]

    @property
    def missing(self) -> list[str]:
        return [column.heading for column in _REQUIRED if column not in self.columns]


def read_quota_table(content: bytes) -> QuotaTable:
    """Raises BadFile."""
    header = _find_header(read_tables(content))
    if header.grid.failure:
        raise header.grid.failure
    headings = header.grid.rows[header.number]
    for column in COLUMNS:
        if header.columns.count(column) > 1:
            raise table_error(_("The column %(name)s is there twice.") % {"name": column.heading}, header.number)
    width = max(index for index, heading in enumerate(headings, 1) if heading)
    body = {number: cells for number, cells in header.grid.rows.items() if number > header.number and cells != headings}
    if not body:
        raise table_error(_("There are no rows under the headings."), header.number)
    stray = _("A value stands under no heading. Look for a separator too many.")
    if faults := [RowProblem(stray, number) for number, cells in body.items() if any(cells[width:])]:
        raise TableError(faults)
    places = {column.heading: index for index, column in enumerate(header.columns) if column}
    return QuotaTable(
        rows=[(number, {name: _cell(cells, at) for name, at in places.items()}) for number, cells in body.items()],
        ignored_columns=[text[:60] for text in headings if text and not find_column(text)][:20],
    )


def _cell(cells: list[str], index: int) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking text for a formula. No name has one."""
    return cells[index].removeprefix("'") if index < len(cells) else ""


def _find_header(grids: list[Table]) -> _Header:
    candidates = [
        _Header(grid, number, list(map(find_column, cells)))
        for grid in grids
        for number, cells in islice(grid.rows.items(), _MOST_TITLE_ROWS)
    ]
    if not candidates:
        raise next((grid.failure for grid in grids if grid.failure), table_error(_("The file is empty.")))
    best = min(candidates, key=lambda header: len(header.missing))
    if len(best.missing) > len(_REQUIRED) // 2:
        message = _("No row has the headings %(names)s. Export the quotas to see the layout.")
        raise table_error(message % {"names": ", ".join(column.heading for column in _REQUIRED)}, candidates[0].number)
    if best.missing:
        raise table_error(_("These headings are missing: %(names)s.") % {"names": ", ".join(best.missing)}, best.number)
    sheets = dict.fromkeys(header.grid.sheet for header in candidates if not header.missing)
    if len(sheets) > 1:
        raise table_error(_("Several sheets hold quotas: %(names)s. Keep one.") % {"names": ", ".join(sheets)})
    return best
