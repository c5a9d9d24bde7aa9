"""Drains the outbox. A destination, be it a webhook or the mail server, gets one message at a time.

Destinations are served side by side, so a dead one holds up only its own messages.
"""

import logging
import threading
import time
from collections.abc import Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait

from django.conf import settings
from django.db.models import F, Min, QuerySet
from django.utils import timezone

from notices.codes import Fault
from notices.deliveries import delivery_claim, delivery_fail, delivery_succeed
from notices.failures import PAUSE_SECONDS, NotDelivered
from notices.models import Delivery
from notices.transports.mail import mail
from notices.transports.webhook import post

_AT_ONCE = 32
_TURN_SECONDS = 15
_LOOK_SECONDS = 0.5

logger = logging.getLogger(__name__)


class _Try:
    def __init__(self, delivery: Delivery) -> None:
        self.delivery = delivery
        self.outcome: Future[NotDelivered | None] = Future()
        # Timeouts apply to each read, so a peer that trickles its answer would never meet one.
        self._deadline = time.monotonic() + 3 * settings.BERTH_NOTICE_TIMEOUT
        threading.Thread(target=lambda: self.outcome.set_result(_transmit(delivery)), daemon=True).start()

    def is_over(self) -> bool:
        return self.outcome.done() or time.monotonic() > self._deadline

    def record(self) -> None:
        failure = self.outcome.result() if self.outcome.done() else NotDelivered(Fault.TIMEOUT, pause=PAUSE_SECONDS)
        if failure:
            delivery_fail(delivery=self.delivery, failure=failure)
        else:
            delivery_succeed(delivery=self.delivery)


def send_due(outbox: QuerySet[Delivery]) -> None:
    """Call it outside any transaction."""
    turn_ends = time.monotonic() + _TURN_SECONDS
    under_way: dict[int | None, _Try] = {}
    while True:
        if time.monotonic() < turn_ends:
            for delivery in _next_for_each(outbox, busy=set(under_way)):
                if delivery_claim(delivery=delivery):
                    under_way[delivery.webhook_id] = _Try(delivery)
        if not under_way:
            return
        wait([each.outcome for each in under_way.values()], _LOOK_SECONDS, FIRST_COMPLETED)
        for destination in [key for key, each in under_way.items() if each.is_over()]:
            under_way.pop(destination).record()


def _next_for_each(outbox: QuerySet[Delivery], *, busy: Collection[int | None]) -> Iterator[Delivery]:
    # Adding 0 keeps SQLite off the webhooks' index, where it would read every message that was ever sent.
    due = outbox.filter(due_at__lte=timezone.now()).annotate(destination=F("webhook") + 0)
    waiting = due.values_list("destination").annotate(since=Min("due_at")).order_by("since")
    for destination in [each for each, _since in waiting if each not in busy][: _AT_ONCE - len(busy)]:
        yield from due.filter(destination=destination).select_related("webhook", "user").order_by("due_at", "pk")[:1]


def _transmit(delivery: Delivery) -> NotDelivered | None:
    try:
        if delivery.webhook:
            post(delivery, delivery.webhook)
        elif delivery.user:
            mail(delivery, delivery.user)
    except NotDelivered as failure:
        return failure
    except Exception as error:
        logger.exception("Notice %s could not be sent", delivery)
        return NotDelivered(Fault.INTERNAL, type(error).__name__)
    return None
