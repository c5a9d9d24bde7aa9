"""Every change to a delivery. Senders can race: claims and failures depend on what was read, and a success wins."""

import logging
import random
from datetime import timedelta

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from notices.codes import DeliveryState, Event, Fault
from notices.failures import NotDelivered
from notices.models import Delivery, Webhook

# After each failed try: ten tries in all, over about three days.
BACKOFF_SECONDS = (5, 60, 300, 1800, 2 * 3600, 5 * 3600, 10 * 3600, 24 * 3600, 24 * 3600)
CLAIM = timedelta(minutes=2)  # After it, a delivery whose sender died is due again.
_BATCH = 5000

logger = logging.getLogger(__name__)


def delivery_claim(*, delivery: Delivery) -> bool:
    """False if another sender has it."""
    now = timezone.now()
    if not _as_read(delivery).filter(due_at__lte=now).update(tries=delivery.tries + 1, due_at=now + CLAIM):
        return False
    delivery.tries += 1
    return True


def delivery_succeed(*, delivery: Delivery) -> None:
    sent = {"state": DeliveryState.SENT, "sent_at": timezone.now(), "due_at": None, "fault": "", "fault_detail": ""}
    Delivery.objects.filter(pk=delivery.pk).update(**sent)


def delivery_fail(*, delivery: Delivery, failure: NotDelivered) -> None:
    why = {"fault": failure.fault, "fault_detail": failure.detail}
    if failure.final or delivery.event == Event.TEST or delivery.tries > len(BACKOFF_SECONDS):
        _as_read(delivery).update(state=DeliveryState.FAILED, due_at=None, **why)
        logger.warning("Gave up on notice %s: %s %s", delivery, failure.fault, failure.detail)
    else:
        wait = max(BACKOFF_SECONDS[delivery.tries - 1], failure.pause) * random.uniform(1, 1.1)
        _as_read(delivery).update(due_at=timezone.now() + timedelta(seconds=wait), **why)
    if failure.pause:
        _pause(delivery.webhook_id, timedelta(seconds=failure.pause))
    if failure.fault == Fault.GONE and delivery.webhook:
        _disable(delivery.webhook)


def delivery_retry(*, delivery: Delivery) -> None:
    """Send it soon, under the same id. One that is over gets a fresh set of tries."""
    row, now = Delivery.objects.filter(pk=delivery.pk), timezone.now()
    if not row.filter(state=DeliveryState.PENDING).update(due_at=now):
        row.update(state=DeliveryState.PENDING, tries=0, due_at=now, sent_at=None)
    delivery.refresh_from_db()


def deliveries_prune() -> None:
    old = Delivery.objects.filter(created_at__lt=timezone.now() - timedelta(days=settings.BERTH_NOTICE_DAYS))
    _by_key(old).delete()


def _pause(webhook_id: int | None, length: timedelta) -> None:
    """The destination's other messages wait too, without using up tries."""
    until = timezone.now() + length
    sooner = Delivery.objects.filter(webhook=webhook_id, due_at__lt=until)
    _by_key(sooner).filter(due_at__lt=until).update(due_at=until)


def _disable(as_tried: Webhook) -> None:
    if webhook := Webhook.objects.filter(pk=as_tried.pk, url=as_tried.url, enabled=True).first():
        webhook.enabled = False
        webhook.save(update_fields=["enabled"])  # Not update(), which the audit trail would miss.


def _as_read(delivery: Delivery) -> QuerySet[Delivery]:
    return Delivery.objects.filter(pk=delivery.pk, state=DeliveryState.PENDING, tries=delivery.tries)


def _by_key(rows: QuerySet[Delivery]) -> QuerySet[Delivery]:
    """On MySQL, a write to a range would wait for the jobs' transactions that are adding to it."""
    return Delivery.objects.filter(pk__in=list(rows.values_list("pk", flat=True)[:_BATCH]))
