"""The last-applied record: what a site file said the last time, which tells the file's changes from people's.

It holds the values of the format's keys and none of the file's text. No key takes a password, token or secret.
"""

import json
from dataclasses import dataclass

from accounts.models import Membership
from berth.site.models import LastApplied
from berth.site.tables import NAMED_BY, DesiredSite, RowId, Site
from core.audit.bulk import RowsChanged
from quotas.models import MemberQuota

FILE_NAME_PATTERN = r"[a-z0-9._-]{1,63}"  # No capitals, which MySQL would not tell apart.

_TABLES = {table._meta.label_lower: table for table in NAMED_BY}


@dataclass(frozen=True)
class Applier:
    """Each has a record of its own. To any other, its changes are edits like those made in the admin pages."""

    file: str = ""  # The name that the file is applied under, if any.
    user: str = ""  # Who called the API. Empty for the command.

    @property
    def name(self) -> str:
        return f"file:{self.file}" if self.file or not self.user else f"user:{self.user}"


class AppliedRecord(Site):
    """Only the values that the file gave, and the lists that it gave in full."""

    def __init__(self, applier: Applier) -> None:
        super().__init__()
        self.applier = applier
        self._stored = LastApplied.objects.filter(name=applier.name).first() or LastApplied(name=applier.name)
        content = json.loads(self._stored.content or "{}")
        for label, name, values in content.get("rows", ()):
            self.rows[_TABLES[label]][tuple(name)] = values
        self.lists: set[RowId] = {(_TABLES[label], tuple(owner)) for label, owner in content.get("lists", ())}

    def check_is_current(self) -> None:
        revision = LastApplied.objects.filter(name=self._stored.name).values_list("revision", flat=True).first()
        if (revision or 0) != self._stored.revision:
            raise RowsChanged

    def content_after(self, wanted: DesiredSite) -> str | None:
        """None if it would stay the same. Entries that the file does not name stay, as another file may name them."""
        after = self.copy()
        for table in NAMED_BY:
            for name in self.rows[table].keys() - wanted.rows[table].keys():
                owner_is_gone = table is MemberQuota and name[:-1] not in after.rows[Membership]
                if (table, name[:-1]) in wanted.lists or owner_is_gone:
                    del after.rows[table][name]
            for name, row in wanted.rows[table].items():
                earlier = self.rows[table].get(name, {})
                after.rows[table][name] = {key: earlier[key] for key in earlier.keys() - row.omitted} | row.given
                if row.is_empty_section:
                    del after.rows[table][name]
        rows = [(label, name, values) for label, table in _TABLES.items() for name, values in after.rows[table].items()]
        lists = sorted((table._meta.label_lower, owner) for table, owner in self.lists | wanted.lists.keys())
        content = json.dumps({"rows": sorted(rows), "lists": lists}, sort_keys=True, separators=(",", ":"))
        return None if content == self._stored.content else content

    def write(self, content: str | None) -> None:
        """Call it first in the transaction: another apply of this name waits for it, and then plans again."""
        name, revision = self._stored.name, self._stored.revision
        if not revision:
            LastApplied.objects.create(name=name, revision=1, content=content or "")
            return
        changes = {"revision": revision + 1} | ({} if content is None else {"content": content})
        if not LastApplied.objects.filter(name=name, revision=revision).update(**changes):
            raise RowsChanged
