"""Sends the outbox's deliveries, and records each outcome.

A destination (a webhook, or the mail server) gets one message at a time. Destinations are served side by side, so a
dead one delays only its own messages. Senders can race: a claim or a failure is written only if the row is still as
it was read, and a success always wins.
"""

import logging
import random
import threading
import time
from collections.abc import Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from datetime import timedelta

from django.conf import settings
from django.db.models import F, Min, QuerySet
from django.utils import timezone

from notices.models import Delivery, DeliveryErrorCode, DeliveryState, Event, Webhook
from notices.transports import PAUSE_SECONDS, NotDelivered, send_email, send_webhook

# The wait after each failed try. That makes ten tries in all, over about three days.
BACKOFF_SECONDS = (5, 60, 300, 1800, 2 * 3600, 5 * 3600, 10 * 3600, 24 * 3600, 24 * 3600)
CLAIM_DURATION = timedelta(minutes=2)  # A delivery whose sender died is due again after this long.
_BATCH_SIZE = 5000
_MAX_DESTINATIONS = 32
_RUN_SECONDS = 15
_POLL_SECONDS = 0.5

logger = logging.getLogger(__name__)


class _Try:
    """One try at a delivery, on a thread of its own."""

    def __init__(self, delivery: Delivery) -> None:
        self.delivery = delivery
        self.outcome: Future[NotDelivered | None] = Future()
        # Socket timeouts apply to each read, so they would never stop a peer that trickles its answer.
        self._deadline = time.monotonic() + 3 * settings.BERTH_NOTICE_TIMEOUT
        threading.Thread(target=lambda: self.outcome.set_result(_transmit(delivery)), daemon=True).start()

    def is_over(self) -> bool:
        return self.outcome.done() or time.monotonic() > self._deadline

    def record(self) -> None:
        timeout = NotDelivered(DeliveryErrorCode.TIMEOUT, pause=PAUSE_SECONDS)
        failure = self.outcome.result() if self.outcome.done() else timeout
        if failure:
            delivery_fail(delivery=self.delivery, failure=failure)
        else:
            delivery_succeed(delivery=self.delivery)


def send_due(outbox: QuerySet[Delivery]) -> None:
    """Sends the deliveries that are due. The caller must not be in a transaction."""
    run_ends = time.monotonic() + _RUN_SECONDS
    running: dict[int | None, _Try] = {}
    while True:
        if time.monotonic() < run_ends:
            for delivery in _load_next_due(outbox, busy=set(running)):
                if delivery_claim(delivery=delivery):
                    running[delivery.webhook_id] = _Try(delivery)
        if not running:
            return
        wait([each.outcome for each in running.values()], _POLL_SECONDS, FIRST_COMPLETED)
        for destination in [key for key, each in running.items() if each.is_over()]:
            running.pop(destination).record()


def _load_next_due(outbox: QuerySet[Delivery], *, busy: Collection[int | None]) -> Iterator[Delivery]:
    """Yields the oldest due delivery of each destination that is not busy."""
    # Adding 0 keeps SQLite off the webhooks' index, where it would read every message that was ever sent.
    due = outbox.filter(due_at__lte=timezone.now()).annotate(destination=F("webhook") + 0)
    waiting = due.values_list("destination").annotate(since=Min("due_at")).order_by("since")
    for destination in [each for each, _since in waiting if each not in busy][: _MAX_DESTINATIONS - len(busy)]:
        yield from due.filter(destination=destination).select_related("webhook", "user").order_by("due_at", "pk")[:1]


def _transmit(delivery: Delivery) -> NotDelivered | None:
    try:
        if delivery.webhook:
            send_webhook(delivery, delivery.webhook)
        elif delivery.user:
            send_email(delivery, delivery.user)
    except NotDelivered as failure:
        return failure
    except Exception as error:
        logger.exception("Notification %s could not be sent", delivery)
        return NotDelivered(DeliveryErrorCode.INTERNAL, type(error).__name__)
    return None


def delivery_claim(*, delivery: Delivery) -> bool:
    """Returns False if another sender claimed the delivery first."""
    now = timezone.now()
    due = _if_unchanged(delivery).filter(due_at__lte=now)
    if not due.update(tries=delivery.tries + 1, due_at=now + CLAIM_DURATION):
        return False
    delivery.tries += 1
    return True


def delivery_succeed(*, delivery: Delivery) -> None:
    sent = {"state": DeliveryState.SENT, "sent_at": timezone.now(), "due_at": None, "fault": "", "fault_detail": ""}
    Delivery.objects.filter(pk=delivery.pk).update(**sent)


def delivery_fail(*, delivery: Delivery, failure: NotDelivered) -> None:
    why = {"fault": failure.code, "fault_detail": failure.detail}
    if failure.final or delivery.event == Event.TEST or delivery.tries > len(BACKOFF_SECONDS):
        _if_unchanged(delivery).update(state=DeliveryState.FAILED, due_at=None, **why)
        logger.warning("Gave up on notification %s: %s %s", delivery, failure.code, failure.detail)
    else:
        wait = max(BACKOFF_SECONDS[delivery.tries - 1], failure.pause) * random.uniform(1, 1.1)
        _if_unchanged(delivery).update(due_at=timezone.now() + timedelta(seconds=wait), **why)
    if failure.pause:
        _pause(delivery.webhook_id, timedelta(seconds=failure.pause))
    if failure.code == DeliveryErrorCode.GONE and delivery.webhook:
        _disable(delivery.webhook)


def delivery_retry(*, delivery: Delivery) -> None:
    """Makes a delivery due now, under the same id. A sent or failed delivery gets a new set of tries."""
    row, now = Delivery.objects.filter(pk=delivery.pk), timezone.now()
    if not row.filter(state=DeliveryState.PENDING).update(due_at=now):
        row.update(state=DeliveryState.PENDING, tries=0, due_at=now, sent_at=None)
    delivery.refresh_from_db()


def deliveries_prune() -> None:
    old = Delivery.objects.filter(created_at__lt=timezone.now() - timedelta(days=settings.BERTH_NOTICE_DAYS))
    _by_primary_key(old).delete()


def _pause(webhook_id: int | None, length: timedelta) -> None:
    """Postpones the destination's other messages too, without using up their tries."""
    until = timezone.now() + length
    sooner = Delivery.objects.filter(webhook=webhook_id, due_at__lt=until)
    _by_primary_key(sooner).filter(due_at__lt=until).update(due_at=until)


def _disable(tried: Webhook) -> None:
    if webhook := Webhook.objects.filter(pk=tried.pk, url=tried.url, enabled=True).first():
        webhook.enabled = False
        webhook.save(update_fields=["enabled"])  # The audit trail would miss an update().


def _if_unchanged(delivery: Delivery) -> QuerySet[Delivery]:
    return Delivery.objects.filter(pk=delivery.pk, state=DeliveryState.PENDING, tries=delivery.tries)


def _by_primary_key(rows: QuerySet[Delivery]) -> QuerySet[Delivery]:
    """Selects rows by key. On MySQL, a write to a range would wait for the jobs' transactions that add to it."""
    return Delivery.objects.filter(pk__in=list(rows.values_list("pk", flat=True)[:_BATCH_SIZE]))
