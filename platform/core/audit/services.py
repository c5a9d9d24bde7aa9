"""Adds audit entries for the changes that the trail does not see by itself."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.contrib.contenttypes.models import ContentType
from django.db.models import Model

from core.audit.models import Entry, entry_columns


def changes_record(changes: Iterable[tuple[Sequence[Model], dict[str, tuple[Any, Any]]]]) -> None:
    """Each change is a row followed by its owners, and the old and the new value of each field."""
    entries = [
        Entry(
            action=Entry.Action.UPDATE,
            content_type=ContentType.objects.get_for_model(rows[0]),
            object_pk=str(rows[0].pk),
            object_id=rows[0].pk,
            object_repr=str(rows[0]),
            **entry_columns(list(rows), values),
        )
        for rows, values in changes
    ]
    Entry.objects.bulk_create(entries, batch_size=500)
