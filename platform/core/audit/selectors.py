from datetime import datetime
from typing import Any

from django.contrib.contenttypes.models import ContentType
from django.db.models import Q, QuerySet

from core.audit.models import ACTIONS, Entry
from core.audit.tracked import tracked_models


def entries_matching(
    entries: QuerySet[Entry],
    *,
    search: str = "",
    history: str = "",
    kind: str = "",
    action: str = "",
    since: datetime | None = None,
    until: datetime | None = None,
    **columns: Any,
) -> QuerySet[Entry]:
    """`history` is a row's key, and also finds the changes to what belongs to that row."""
    wanted = Q(**columns)
    for word in search.split():
        places = ("object_repr", "actor_name", "project_name", "changes_text")
        wanted &= Q(*((f"{place}__icontains", word) for place in places), _connector=Q.OR)
    if history:
        wanted &= Q(histories__contains=f" {history} ")
    if kind:
        wanted &= Q(content_type=ContentType.objects.get_for_model(tracked_models()[kind]))
    if action:
        wanted &= Q(action=list(dict(ACTIONS)).index(action))
    if since:
        wanted &= Q(timestamp__gte=since)
    if until:
        wanted &= Q(timestamp__lt=until)
    return entries.filter(wanted)
