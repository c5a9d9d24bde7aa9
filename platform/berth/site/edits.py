"""An edit that a site file did not make, as a sentence: who changed what, when and where."""

from collections.abc import Collection
from dataclasses import dataclass

from django.contrib.contenttypes.models import ContentType
from django.utils import timezone
from django.utils.translation import gettext as _

from berth.documents.items import Item, Remark
from berth.site.history import Event, label_of
from berth.site.tables import Name, Table
from core.audit.models import Entry
from core.audit.origin import Source
from core.audit.wording import change_lines


@dataclass
class Edit:
    item: Item  # The place in the file that says otherwise.
    table: Table
    name: Name
    event: Event | None  # None if the audit trail does not have it.
    columns: Collection[str] = ()  # Empty: the whole row.

    @property
    def remark(self) -> Remark:
        return Remark(self._sentence(), self.item.path, self.item.line)

    def _sentence(self) -> str:
        event, kind = self.event, self.table._meta.verbose_name
        if event is None:
            message = _("The %(kind)s %(name)s was changed, and the audit trail does not say by whom.")
            return message % {"kind": kind, "name": label_of(self.name)}
        source = str(Source(event.source).label)
        if event.file and (file := event.file.partition("file:")[2]):
            source = f"{source} {file}"
        changes = {column: pair for column, pair in event.changes.items() if column in self.columns} or event.changes
        entry = Entry(action=event.action, changes=changes, content_type=ContentType.objects.get_for_model(self.table))
        parts = {
            "kind": kind,
            "name": event.object_repr,
            "who": f"{event.actor_name} ({source})" if event.actor_name else source,
            "when": f"{timezone.localtime(event.timestamp):%Y-%m-%d %H:%M %Z}",
            "values": "; ".join(change_lines(entry)),
        }
        if event.deletes:
            return _("%(who)s deleted the %(kind)s %(name)s on %(when)s.") % parts
        if event.creates and not self.columns:
            return _("%(who)s added the %(kind)s %(name)s on %(when)s.") % parts
        return _("%(who)s changed the %(kind)s %(name)s on %(when)s. %(values)s") % parts
