"""Reads the same thousands of rows pass after pass, fetching in full only those that have changed."""

from typing import Any, Generic, TypeVar

from django.conf import settings
from django.db.models import CharField, Model, QuerySet
from django.db.models.functions import Cast
from more_itertools import chunked

M = TypeVar("M", bound=Model)

_AT_ONCE = 2000


class RowCache(Generic[M]):
    """An unchanged row comes back as the same object, which several threads may hold. Nobody may change it."""

    def __init__(self, *changing: str) -> None:
        """Besides the key, these columns must tell one state of a row from any other."""
        self._changing = [Cast(name, CharField()) for name in changing]  # As text, no moment needs parsing.
        self._rows: dict[object, dict[tuple[Any, ...], M]] = {}

    def read(self, shelf: object, rows: QuerySet[M]) -> list[M]:
        """In the order of their keys. `shelf` names the query."""
        known = self._rows.get(shelf, {})
        signs = sorted(rows.order_by().values_list("pk", *self._changing))
        if len(signs) <= settings.BERTH_FEW_JOBS:
            self._rows.pop(shelf, None)
            return list(rows.order_by("pk")) if signs else []
        wanted = (sign[0] for sign in signs if sign not in known)
        fetched: dict[int, M] = {}
        for keys in chunked(wanted, _AT_ONCE):
            fetched |= {row.pk: row for row in rows.filter(pk__in=keys)}
        found = {sign: row for sign in signs if (row := known.get(sign) or fetched.get(sign[0]))}
        self._rows[shelf] = found
        return list(found.values())
