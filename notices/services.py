"""Writes to the outbox, to users' preferences and to webhooks."""

import json
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any

from django.core.serializers.json import DjangoJSONEncoder
from django.db import transaction
from django.http import HttpRequest
from django.utils import timezone
from django.views.decorators.debug import sensitive_variables

from accounts.models import User
from notices.models import Delivery, Event, Preferences, Webhook, every_event
from notices.sender import send_due
from notices.transports import new_secret

EDITABLE = ["name", "url", "project", "events", "enabled"]


def build_webhook_deliveries(
    *, webhooks: Iterable[Webhook], event: Event, at: datetime, data: dict[str, Any]
) -> list[Delivery]:
    body = _build_payload(event, at, data)
    return [Delivery(webhook=each, event=event, job_id=data["id"], body=body) for each in webhooks]


def deliveries_enqueue(deliveries: Collection[Delivery]) -> None:
    """Stores deliveries in the caller's transaction. Of several with the same `once`, only the first is stored."""
    Delivery.objects.bulk_create(deliveries, ignore_conflicts=any(each.once for each in deliveries), batch_size=500)


def _build_payload(event: Event, at: datetime, data: dict[str, Any]) -> str:
    content = {"type": event, "timestamp": at, "data": data}
    return json.dumps(content, cls=DjangoJSONEncoder, separators=(",", ":"), ensure_ascii=False)


@transaction.atomic
def preferences_set(
    *, user: User, email: str | None = None, events: Collection[str] | None = None, language: str | None = None
) -> Preferences:
    """Changes only the given values. The email address is stored on the user's account."""
    if email is not None and email != user.email:
        user.email = email
        user.save(update_fields=["email"])
    changes: dict[str, Any] = {"language": language} if language else {}
    if events is not None:
        changes["events"] = [event for event in every_event() if event in events]
    return Preferences.objects.update_or_create(user=user, defaults=changes)[0]


def adopt_language(*, request: HttpRequest, user: User, **signal: Any) -> None:
    """Until a user chooses a language, their emails are in the language of their first sign-in."""
    if language := getattr(request, "LANGUAGE_CODE", None):
        Preferences.objects.get_or_create(user=user, defaults={"language": language})


@sensitive_variables("secret")
def webhook_save(*, webhook: Webhook) -> str | None:
    """Returns the secret if the webhook is new. The secret is never shown again."""
    webhook.full_clean()
    webhook.events = [event for event in every_event() if event in webhook.events]
    if webhook.pk:
        webhook.save(update_fields=EDITABLE)  # A full save could undo a concurrent change of the secret.
        return None
    secret, webhook.ciphertext = new_secret()
    webhook.save()
    return secret


@sensitive_variables("secret")
@transaction.atomic
def webhook_renew_secret(*, webhook: Webhook) -> str:
    webhook.refresh_from_db(from_queryset=Webhook.objects.select_for_update())
    webhook.former_ciphertext, webhook.secret_made_at = webhook.ciphertext, timezone.now()
    secret, webhook.ciphertext = new_secret()
    webhook.save(update_fields=["ciphertext", "former_ciphertext", "secret_made_at"])
    return secret


def webhook_delete(*, webhook: Webhook) -> None:
    webhook.delete()


def webhooks_test(*, webhooks: Iterable[Webhook]) -> list[Delivery]:
    """Sends each webhook one test now, even if the webhook is disabled."""
    keys = []
    for webhook in webhooks:
        body = _build_payload(Event.TEST, timezone.now(), {"id": webhook.pk, "name": webhook.name})
        keys.append(webhook.deliveries.create(event=Event.TEST, body=body).pk)
    tests = Delivery.objects.filter(pk__in=keys)
    send_due(tests)
    return list(tests.select_related("webhook").order_by("pk"))
