"""What administrators do with webhooks."""

from collections.abc import Iterable

from django.db import transaction
from django.utils import timezone
from django.views.decorators.debug import sensitive_variables

from notices.codes import Event
from notices.models import Delivery, Webhook, every_event
from notices.outbox import payload
from notices.sender import send_due
from notices.signing import new_secret

EDITABLE = ["name", "url", "project", "events", "enabled"]


@sensitive_variables("secret")
def webhook_save(*, webhook: Webhook) -> str | None:
    """Returns the secret of a new webhook, which nothing shows again."""
    webhook.full_clean()
    webhook.events = [event for event in every_event() if event in webhook.events]
    if webhook.pk:
        webhook.save(update_fields=EDITABLE)  # So that it cannot undo a change of secret made meanwhile.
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
    """Tries each once, now, even if it is disabled."""
    keys = []
    for webhook in webhooks:
        body = payload(Event.TEST, timezone.now(), {"id": webhook.pk, "name": webhook.name})
        keys.append(webhook.deliveries.create(event=Event.TEST, body=body).pk)
    tests = Delivery.objects.filter(pk__in=keys)
    send_due(tests)
    return list(tests.select_related("webhook").order_by("pk"))
