"""The file's columns. A new field of the quotas needs a line in `VALUES`, and one in `plan` if members have it."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from quotas.models import MemberQuota, ProjectQuota
from quotas.sheets.numbers import parse_count, parse_memory_cell
from quotas.spelling import format_card_memory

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


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _letters(heading: str) -> str:
    return "".join(filter(str.isalnum, folded(heading[:100])))


_BY_NAME = {_letters(name): column for column in COLUMNS for name in (column.heading, *column.aliases)}


def column_headed(heading: str) -> Column | None:
    return _BY_NAME.get(_letters(heading))
