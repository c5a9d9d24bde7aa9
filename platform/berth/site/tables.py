"""A site as tables of plain values. The database, a file and its last-applied record are all compared in this form."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from django.db.models import Model

from accounts.models import GroupRule, Identity, Membership, Project, User
from core.audit.tracked import tracked_fields
from core.parsing.documents import Item
from jobs.models import Image, ProjectPolicy, Volume
from quotas.models import MemberQuota, ProjectCaps, ProjectCluster, ProjectQuota
from resources.models import Cluster, DeviceType

Table = type[Model]
Name = tuple[str, ...]  # With the names of the row's owners: a member's quota is ("vision", "student", "A100").
Values = dict[str, Any]  # By column. A value that refers to other rows has their names.
RowId = tuple[Table, Name]

# The fields that name a row. Each table comes after those that it refers to.
NAMED_BY: dict[Table, tuple[str, ...]] = {
    Cluster: ("name",),
    DeviceType: ("name",),
    User: ("username",),
    Identity: ("user", "issuer"),
    Project: ("name",),
    ProjectCluster: ("project",),  # One row for all of a project's clusters: its home, and `further_clusters`.
    ProjectQuota: ("project", "device_type"),
    ProjectCaps: ("project",),
    ProjectPolicy: ("project",),
    Volume: ("project", "name"),
    GroupRule: ("project", "name"),
    Membership: ("project", "user"),
    MemberQuota: ("membership", "device_type"),
    Image: ("reference",),
}
_LISTS: dict[Table, Values] = {ProjectCluster: {"further_clusters": []}, Image: {"device_types": []}}


@cache
def column_defaults(table: Table) -> Values:
    fields = (each for each in tracked_fields(table) if each.name not in NAMED_BY[table])
    return {each.name: each.get_default() for each in fields} | _LISTS.get(table, {})


@cache
def owner_tables(table: Table) -> dict[str, Any]:
    """By the field that refers to each."""
    targets = {name: table._meta.get_field(name).related_model for name in NAMED_BY[table]}
    return {name: target for name, target in targets.items() if target}


def find_owners(table: Table, name: Name) -> Iterator[tuple[str, RowId]]:
    """The rows that the name refers to, each with its field."""
    start = 0
    for attribute, owner in owner_tables(table).items():
        end = start + len(NAMED_BY[owner])
        yield attribute, (owner, name[start:end])
        start = end


@dataclass
class Site:
    rows: defaultdict[Table, dict[Name, Values]] = field(default_factory=lambda: defaultdict(dict))

    def copy(self) -> "Site":
        """The values are shared, so replace a row's values instead of editing them."""
        return Site(defaultdict(dict, {table: dict(rows) for table, rows in self.rows.items()}))


@dataclass
class ListIndex:
    """Finds the rows in a list, such as a project's members, as they were at the first call."""

    site: Site

    def under(self, table: Table, owner: Name) -> list[Name]:
        return self._lists.get((table, owner), [])

    @cached_property
    def _lists(self) -> dict[RowId, list[Name]]:
        lists = defaultdict(list)
        for table, rows in self.site.rows.items():
            for name in sorted(rows):
                lists[table, name[:-1]].append(name)
        return lists


class StoredSite(Site):
    """The database's site, read with one query a table and no lock."""

    def __init__(self) -> None:
        super().__init__()
        self.models: dict[Table, dict[Name, Any]] = {table: {} for table in NAMED_BY}
        self.names: dict[Table, dict[int, Name]] = {table: {} for table in NAMED_BY}  # By id.
        for table in NAMED_BY:
            if table is not ProjectCluster:
                for row in table._default_manager.order_by("pk"):
                    self._add(row)
        for project_id, values in links_by_project().items():
            if name := self.names[Project].get(project_id):
                self.rows[ProjectCluster][name] = values
        for values in self.rows[Volume].values():
            values["also_in"] = self.cluster_names(values["also_in"])
        self.image_types = list(Image.device_types.through.objects.select_related("devicetype"))
        for link in self.image_types:
            if image := self.rows[Image].get(self.names[Image].get(link.image_id, ())):
                image["device_types"] = sorted([*image["device_types"], link.devicetype.name])

    def cluster_names(self, ids: list[int]) -> list[str]:
        return sorted(self.names[Cluster][pk][0] for pk in ids if pk in self.names[Cluster])

    def _add(self, row: Model) -> None:
        table = type(row)
        owners = owner_tables(table)
        name: Name = ()
        for attribute in NAMED_BY[table]:
            if attribute not in owners:
                name += (getattr(row, attribute),)
            elif owner := self.names[owners[attribute]].get(getattr(row, f"{attribute}_id")):
                setattr(row, attribute, self.models[owners[attribute]][owner])
                name += owner
            else:
                return  # Its owner was created after that table was read.
        self.models[table][name], self.names[table][row.pk] = row, name
        self.rows[table][name] = {
            column: vars(row).get(column, empty) for column, empty in column_defaults(table).items()
        }


def links_by_project(**filters: Any) -> dict[int, Values]:
    links: defaultdict[int, list[Values]] = defaultdict(list)
    rows = ProjectCluster.objects.filter(**filters).values_list("project", "cluster__name", "namespace", "queue")
    for project_id, cluster, namespace, queue in rows:
        links[project_id].append({"cluster": cluster, "namespace": namespace, "queue": queue})
    return {project_id: {**home, "further_clusters": further} for project_id, (home, *further) in links.items()}


# What a site file says, row by row, with the place in the file of each value.


@dataclass
class DesiredRow:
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
        defaults = column_defaults(self.table)
        return {column: empty for column, empty in defaults.items() if column in self.omitted} | self.given

    @property
    def is_empty_section(self) -> bool:
        """Caps or a policy without a value need no row."""
        return self.table in (ProjectCaps, ProjectPolicy) and not self.given

    def place_of(self, column: str) -> Item:
        return self.places.get(column, self.item)


class DesiredSite:
    def __init__(self) -> None:
        self.rows: defaultdict[Table, dict[Name, DesiredRow]] = defaultdict(dict)
        self.lists: dict[RowId, Item] = {}  # By table and owner. The file means to remove what it leaves out of these.

    def row(self, table: Table, name: Name, item: Item) -> DesiredRow:
        if name not in self.rows[table]:
            self.rows[table][name] = DesiredRow(table, item)
        return self.rows[table][name]
