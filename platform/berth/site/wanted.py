"""What a site file says, row by row, with the place in the file of each value."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from berth.documents.items import Item
from berth.site.tables import Name, RowId, Table, Values, defaults_of
from jobs.models import ProjectPolicy
from quotas.models import ProjectCaps


@dataclass
class WantedRow:
    table: Table
    item: Item
    given: Values = field(default_factory=dict)
    omitted: set[str] = field(default_factory=set)  # The columns for which the file means their default.
    places: dict[str, Item] = field(default_factory=dict)
    must_exist: bool = False  # The file adjusts it, and does not say enough to create it.

    def set(self, column: str, value: Any, item: Item, *, kept: bool = False) -> None:
        """None is an omitted value. If that is `kept`, the file says nothing about the column."""
        self.places[column] = item
        if value is not None:
            self.given[column] = value
        elif not kept:
            self.omitted.add(column)

    @property
    def values(self) -> Values:
        defaults = defaults_of(self.table)
        return {column: empty for column, empty in defaults.items() if column in self.omitted} | self.given

    @property
    def is_empty_section(self) -> bool:
        """Caps or a policy without a value need no row."""
        return self.table in (ProjectCaps, ProjectPolicy) and not self.given

    def place_of(self, column: str) -> Item:
        return self.places.get(column, self.item)


class Wanted:
    def __init__(self) -> None:
        self.rows: defaultdict[Table, dict[Name, WantedRow]] = defaultdict(dict)
        self.lists: dict[RowId, Item] = {}  # By table and owner. The file means to remove what it leaves out of these.

    def row(self, table: Table, name: Name, item: Item) -> WantedRow:
        if name not in self.rows[table]:
            self.rows[table][name] = WantedRow(table, item)
        return self.rows[table][name]
