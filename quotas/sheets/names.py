from collections import defaultdict
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Generic, TypeVar

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from quotas.sheets.columns import folded

T = TypeVar("T")

_MOST_SUGGESTIONS = 20  # Each compares with every name.


class Names(Generic[T]):
    """Finds rows by name in any letter case, and alike on every database."""

    def __init__(self, rows: Iterable[T], unknown: str) -> None:
        self._exact = {str(row): row for row in rows}
        self._folded: defaultdict[str, list[T]] = defaultdict(list)
        for name, row in self._exact.items():
            self._folded[folded(name)].append(row)
        self._unknown, self._misses = unknown, 0

    def find(self, name: str) -> T:
        if not name:
            raise ValidationError(_("This cell is empty."))
        if name in self._exact:
            return self._exact[name]
        if len(alike := self._folded.get(folded(name), [])) == 1:
            return alike[0]
        self._misses += 1
        message = self._unknown % {"name": name[:150]}
        if self._misses <= _MOST_SUGGESTIONS and (near := get_close_matches(folded(name[:150]), self._folded, n=1)):
            message += " " + _("Did you mean %(name)s?") % {"name": self._folded[near[0]][0]}
        raise ValidationError(message)
