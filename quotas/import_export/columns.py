"""Defines the quota file's columns, and finds them in a file.

A new quota field needs a line in `VALUE_COLUMNS`. If members have it too, `_edit_quota` in `importing` must know it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from django.utils.translation import gettext as _

from core.suggestions import fold_case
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
    """The heading is the same in every language. The aliases are labels that people copy from the admin pages."""

    heading: str
    aliases: tuple[str, ...]
    required: bool = True


@dataclass(frozen=True, kw_only=True)
class ValueColumn(Column):
    """A column for a field of ProjectQuota. MemberQuota has only some of these fields."""

    field: str
    parse: Callable[[str], Any] = parse_count  # It raises ValidationError.
    show: Callable[[Any], int | str] = int

    def applies_to(self, quota: Quota) -> bool:
        return hasattr(quota, self.field)

    def format_cell(self, quota: Quota) -> int | str | None:
        value = getattr(quota, self.field, None)
        return None if value is None else self.show(value)


PROJECT = Column("project", ("project name", "项目", "项目名称"))
USER = Column("user", ("username", "member", "用户", "用户名", "成员"))
DEVICE_TYPE = Column("deviceType", ("type", "设备类型"))
LIMIT = ValueColumn("limit", ("devices", "quota", "上限", "配额"), field="devices")

_MEMORY: dict[str, Any] = {"parse": parse_memory_cell, "show": format_card_memory, "required": False}
CORES = ValueColumn("cores", ("算力",), required=False, field="cores")
MEMORY = ValueColumn("memory", ("card memory", "显存"), field="memory_mib", **_MEMORY)

VALUE_COLUMNS = (
    LIMIT,
    ValueColumn("memberDefault", ("default for members", "成员默认上限"), required=False, field="member_devices"),
    CORES,
    MEMORY,
    ValueColumn("memberDefaultCores", ("default cores", "默认算力"), required=False, field="member_cores"),
    ValueColumn("memberDefaultMemory", ("default card memory", "默认显存"), field="member_memory_mib", **_MEMORY),
)
COLUMNS = (PROJECT, USER, DEVICE_TYPE, *VALUE_COLUMNS)


def _heading_key(heading: str) -> str:
    return "".join(filter(str.isalnum, fold_case(heading[:100])))


_BY_NAME = {_heading_key(name): column for column in COLUMNS for name in (column.heading, *column.aliases)}


def find_column(heading: str) -> Column | None:
    return _BY_NAME.get(_heading_key(heading))


_MAX_TITLE_ROWS = 50
_REQUIRED = [column for column in COLUMNS if column.required]

Rows = list[tuple[int, dict[str, str]]]  # Each row has its number, and its cells by heading.


@dataclass(frozen=True)
class QuotaTable:
    rows: Rows
    ignored_columns: list[str]


@dataclass(frozen=True)
class _Header:
    table: Table
    number: int
    columns: list[Column | None]

    @property
    def missing(self) -> list[str]:
        return [column.heading for column in _REQUIRED if column not in self.columns]


def read_quota_table(content: bytes) -> QuotaTable:
    """Finds the table with the quota headings, and returns its rows. Raises TableError."""
    header = _find_header(read_tables(content))
    if header.table.failure:
        raise header.table.failure
    headings = header.table.rows[header.number]
    for column in COLUMNS:
        if header.columns.count(column) > 1:
            raise table_error(_("The column %(name)s is there twice.") % {"name": column.heading}, header.number)
    width = max(index for index, heading in enumerate(headings, 1) if heading)
    body = {
        number: cells for number, cells in header.table.rows.items() if number > header.number and cells != headings
    }
    if not body:
        raise table_error(_("There are no rows under the headings."), header.number)
    stray = _("A value stands under no heading. Look for a separator too many.")
    if problems := [RowProblem(stray, number) for number, cells in body.items() if any(cells[width:])]:
        raise TableError(problems)
    positions = {column.heading: index for index, column in enumerate(header.columns) if column}
    return QuotaTable(
        rows=[(number, {name: _cell(cells, at) for name, at in positions.items()}) for number, cells in body.items()],
        ignored_columns=[text[:60] for text in headings if text and not find_column(text)][:20],
    )


def _cell(cells: list[str], index: int) -> str:
    """Drops the leading apostrophe with which the export escapes formulas. No name begins with one."""
    return cells[index].removeprefix("'") if index < len(cells) else ""


def _find_header(tables: list[Table]) -> _Header:
    candidates = [
        _Header(table, number, list(map(find_column, cells)))
        for table in tables
        for number, cells in islice(table.rows.items(), _MAX_TITLE_ROWS)
    ]
    if not candidates:
        raise next((table.failure for table in tables if table.failure), table_error(_("The file is empty.")))
    best = min(candidates, key=lambda header: len(header.missing))
    if len(best.missing) > len(_REQUIRED) // 2:
        message = _("No row has the headings %(names)s. Export the quotas to see the layout.")
        raise table_error(message % {"names": ", ".join(column.heading for column in _REQUIRED)}, candidates[0].number)
    if best.missing:
        raise table_error(_("These headings are missing: %(names)s.") % {"names": ", ".join(best.missing)}, best.number)
    sheets = dict.fromkeys(header.table.sheet for header in candidates if not header.missing)
    if len(sheets) > 1:
        raise table_error(_("Several sheets hold quotas: %(names)s. Keep one.") % {"names": ", ".join(sheets)})
    return best
