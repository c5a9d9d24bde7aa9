"""Who listens, and the rows written for them. They commit or roll back with the caller's transaction."""

import json
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any

from django.conf import settings
from django.core.serializers.json import DjangoJSONEncoder
from django.db.models import Q

from accounts.models import Membership, User
from notices.codes import Event
from notices.emails import Letter
from notices.models import Delivery, Preferences, Webhook


def enabled_webhooks(*, project_ids: Collection[int]) -> list[Webhook]:
    """Those of these projects, and those for every project."""
    webhooks = Webhook.objects.filter(Q(project=None) | Q(project__in=project_ids), enabled=True)
    return list(webhooks.only("events", "project"))


def readers(*, owners: Collection[tuple[int, int]]) -> dict[tuple[int, int], Preferences]:
    """By project and user, the preferences of those whom email can reach and who may still see the project's jobs."""
    if not settings.BERTH_EMAIL_ON:
        return {}
    users = User.objects.filter(pk__in={user for _, user in owners}, is_active=True).exclude(email="").in_bulk()
    members = set(Membership.objects.filter(user__in=users).values_list("project", "user"))
    stored = {each.user_id: each for each in Preferences.objects.filter(user__in=users).select_related("user")}
    reached = [each for each in owners if each[1] in users and (each in members or users[each[1]].is_superuser)]
    return {(project, user): stored.get(user) or Preferences(user=users[user]) for project, user in reached}


def posts_for(*, webhooks: Iterable[Webhook], event: Event, at: datetime, data: dict[str, Any]) -> list[Delivery]:
    body = payload(event, at, data)
    return [Delivery(webhook=each, event=event, job_id=data["id"], body=body) for each in webhooks]


def email_for(*, user: User, event: Event, job_id: int, letter: Letter, once: str | None = None) -> Delivery:
    return Delivery(user=user, event=event, job_id=job_id, subject=letter.subject, body=letter.body, once=once)


def deliveries_enqueue(deliveries: Collection[Delivery]) -> None:
    """Of several with the same `once`, only the first is kept."""
    Delivery.objects.bulk_create(deliveries, ignore_conflicts=any(each.once for each in deliveries), batch_size=500)


def payload(event: Event, at: datetime, data: dict[str, Any]) -> str:
    content = {"type": event, "timestamp": at, "data": data}
    return json.dumps(content, cls=DjangoJSONEncoder, separators=(",", ":"), ensure_ascii=False)
