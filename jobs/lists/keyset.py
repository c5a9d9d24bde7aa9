"""Keyset pagination: reads the next few jobs of a list, at a cost that does not depend on how many jobs there are.

No database does that for "these projects, in that order": it sorts them all, or walks past everyone else's. So each
project and each role in an array gets a short scan of one index, and the scans are merged. The SQL is written out, as
Django can neither name an index nor, on SQLite, limit the parts of a union.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from django.db import connection
from django.db.models import Q
from django.db.models.expressions import RawSQL
from more_itertools import chunked

from jobs.codes import FINAL
from jobs.models import ArrayRole
from jobs.models.jobs import LIST_KEYS

_MAX_UNION_PARTS = 200  # SQLite takes 500.

Cursor = tuple[int | str, int]  # A job's value of the order's column, and its id.


class Sql(NamedTuple):
    text: str
    values: tuple[object, ...] = ()


@dataclass(frozen=True)
class Order:
    key: str  # The key is one of LIST_KEYS. Ties are ordered by id, in the same direction.
    descending: bool

    @property
    def column(self) -> str:
        return (*LIST_KEYS[self.key], "id")[0]

    @property
    def columns(self) -> list[str]:
        return [f"-{name}" if self.descending else name for name in (*LIST_KEYS[self.key], "id")]

    def reversed(self) -> "Order":
        return replace(self, descending=not self.descending)

    def beyond(self, start: Cursor) -> Q:
        past = "lt" if self.descending else "gt"
        return Q((f"{self.column}__{past}", start[0])) | Q((self.column, start[0]), (f"id__{past}", start[1]))


@dataclass(frozen=True)
class Scope:
    """A scope covers all jobs, one project's jobs, or one user's jobs in a project."""

    project: int | None = None
    user: int | None = None

    def scan(self, key: str, role: ArrayRole, *conditions: Sql) -> Sql:
        """Returns the part of a query that follows FROM."""
        name = "user" if self.user else "project" if self.project else "all"
        owner = {"project_id": self.project, "user_id": self.user}
        fixed = [Sql(f"{column} = %s", (value,)) for column, value in owner.items() if value]
        where = _joined(" AND ", [*fixed, Sql("array_role = %s", (role.value,)), *conditions])
        return Sql(f"jobs_job job {_using(f'list_{name}_by_{key}')} WHERE {where.text}", where.values)


@dataclass(frozen=True)
class IndexScans:
    scopes: Sequence[Scope]
    states: Sequence[str] = ()
    folded: bool = False

    def first(self, count: int, order: Order, start: Cursor | None) -> RawSQL | list[int]:
        """Returns the ids of the first jobs after `start`, for `pk__in`."""
        parts = [
            _limited(source, by, count, select=order.column)
            for scope, (bounds, by) in product(self.scopes, _split_ranges(order, start))
            for source in self._sources(scope, order, bounds)
        ]
        if not parts:
            return []
        while len(parts) > 1:
            parts = [_merged(some, order, count) for some in chunked(parts, _MAX_UNION_PARTS)]
        return RawSQL(f"SELECT id FROM ({parts[0].text}) page", parts[0].values)

    def count_by_state(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        scans = (scope.scan("state", role, _among(self.states)) for scope, role in product(self.scopes, ArrayRole))
        parts = [Sql(f"SELECT state, COUNT(*) FROM {scan.text} GROUP BY state", scan.values) for scan in scans]
        with connection.cursor() as cursor:
            for some in chunked(parts, _MAX_UNION_PARTS):
                cursor.execute(*_joined(" UNION ALL ", some))  # type: ignore[arg-type]
                for state, count in cursor.fetchall():
                    counts[state] += count
        return dict(counts)

    def _sources(self, scope: Scope, order: Order, bounds: list[Sql]) -> Iterator[Sql]:
        if not self.states:
            roles = [ArrayRole.ALONE, ArrayRole.FIRST] if self.folded else list(ArrayRole)
            yield from (scope.scan(order.key, role, *bounds) for role in roles)
            return
        in_state, finished = _among(self.states), any(state in FINAL for state in self.states)
        # Unfinished jobs are few enough to sort. Finished ones are not, so they are read in order and filtered.
        index_key = order.key if order.key != "id" else "state"
        groups = [(index_key, [state]) for state in self.states if state in FINAL]
        if unfinished := [state for state in self.states if state not in FINAL]:
            groups.append(("state", unfinished))
        for (key, states), role in product(groups, [ArrayRole.ALONE] if self.folded else ArrayRole):
            yield scope.scan(key, role, _among(states), *bounds)
        if self.folded and finished:
            members = f"jobs_job member {_using('jobs_of_array')} WHERE member.array_id = job.id AND {in_state.text}"
            # LIMIT stops MariaDB from turning the subquery into a join that begins with the members.
            has_one = Sql(f"(SELECT 1 FROM {members} LIMIT 1) = 1", in_state.values)
            yield scope.scan(order.key, ArrayRole.FIRST, has_one, *bounds)
        elif self.folded:
            scans = (scope.scan("state", role, in_state) for role in (ArrayRole.FIRST, ArrayRole.LATER))
            selects = [Sql(f"SELECT array_id AS lead_id FROM {scan.text}", scan.values) for scan in scans]
            arrays, where = _joined(" UNION ", selects), _joined(" AND ", [Sql("job.id = lead_id"), *bounds])
            source = f"({arrays.text}) active CROSS JOIN jobs_job job WHERE {where.text}"
            yield Sql(source, arrays.values + where.values)


def _split_ranges(order: Order, start: Cursor | None) -> list[tuple[list[Sql], Order]]:
    """Splits the rows after `start` into the rest of its tie and what follows. No index serves both at once."""
    if start is None:
        return [([], order)]
    past = "<" if order.descending else ">"
    later = [Sql(f"{order.column} {past} %s", (start[0],))]
    tied = [Sql(f"{order.column} = %s AND id {past} %s", start)]
    return [(later, order)] if order.key == "id" else [(tied, replace(order, key="id")), (later, order)]


def _limited(source: Sql, order: Order, count: int, *, select: str) -> Sql:
    by = ", ".join(f"{name[1:]} DESC" if order.descending else name for name in order.columns)
    columns = ", ".join(dict.fromkeys(("id", select)))
    return Sql(f"SELECT {columns} FROM {source.text} ORDER BY {by} LIMIT {count:d}", source.values)


def _merged(parts: Sequence[Sql], order: Order, count: int) -> Sql:
    union = _joined(" UNION ALL ", [Sql(f"SELECT * FROM ({part.text}) scan", part.values) for part in parts])
    return _limited(Sql(f"({union.text}) scans", union.values), order, count, select=order.column)


def _among(states: Sequence[str]) -> Sql:
    return Sql(f"state IN ({', '.join(['%s'] * len(states))})", tuple(map(str, states)))


def _using(index: str) -> str:
    return f"INDEXED BY {index}" if connection.vendor == "sqlite" else f"FORCE INDEX ({index})"


def _joined(between: str, parts: Sequence[Sql]) -> Sql:
    return Sql(between.join(part.text for part in parts), tuple(value for part in parts for value in part.values))
