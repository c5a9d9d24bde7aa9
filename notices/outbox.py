"""Who listens, and the rows written for them. They commit or roll back with the caller's transaction."""

import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from django.conf import settings
from django.core.serializers.json import DjangoJSONEncoder
from django.db.models import Q

from accounts.models import User
from notices.codes import Event
from notices.emails import Letter
from notices.models import Delivery, Preferences, Webhook
from notices.preferences import preferences_of


def listening_webhooks(*, project_id: int, event: Event) -> list[Webhook]:
    webhooks = Webhook.objects.filter(Q(project=None) | Q(project=project_id), enabled=True).only("events")
    return [webhook for webhook in webhooks if event in webhook.events]


def reader(*, user_id: int, project_id: int) -> Preferences | None:
    """The user's preferences, if email can reach them and they may still see the project's jobs."""
    if not settings.BERTH_EMAIL_ON:
        return None
    may_see = Q(is_superuser=True) | Q(memberships__project=project_id)
    user = User.objects.filter(may_see, pk=user_id, is_active=True).exclude(email="").first()
    return preferences_of(user) if user else None


def webhooks_enqueue(*, webhooks: Iterable[Webhook], event: Event, at: datetime, data: dict[str, Any]) -> None:
    body = payload(event, at, data)
    Delivery.objects.bulk_create(Delivery(webhook=each, event=event, job_id=data["id"], body=body) for each in webhooks)


def email_enqueue(*, user: User, event: Event, job_id: int, letter: Letter, once: str | None = None) -> None:
    """Of several with the same `once`, only the first is kept."""
    row = Delivery(user=user, event=event, job_id=job_id, subject=letter.subject, body=letter.body, once=once)
    Delivery.objects.bulk_create([row], ignore_conflicts=once is not None)


def payload(event: Event, at: datetime, data: dict[str, Any]) -> str:
    content = {"type": event, "timestamp": at, "data": data}
    return json.dumps(content, cls=DjangoJSONEncoder, separators=(",", ":"), ensure_ascii=False)
