from contextlib import suppress
from http import HTTPStatus

import urllib3
from django.conf import settings
from urllib3 import exceptions

from core.outbound import is_timeout
from notices.codes import Event, Fault
from notices.failures import PAUSE_SECONDS, NotDelivered
from notices.models import Delivery, Webhook
from notices.signing import signed_headers

_OVERLOADED = (429, 502, 503, 504)
_LONGEST_PAUSE_SECONDS = 3600


def post(delivery: Delivery, webhook: Webhook) -> None:
    if not webhook.enabled and delivery.event != Event.TEST:
        raise NotDelivered(Fault.DISABLED, final=True)
    body = delivery.body.encode()
    headers = {"Content-Type": "application/json", "User-Agent": "Berth"}
    headers |= signed_headers(webhook, delivery.message_id, body)
    try:
        with urllib3.PoolManager(retries=False, timeout=settings.BERTH_NOTICE_TIMEOUT) as pool:
            reply = pool.request("POST", webhook.url, body=body, headers=headers, redirect=False, preload_content=False)
            reply.close()  # Unread: it could be endless, or a page that is not for Berth's users to see.
    except exceptions.HTTPError as error:
        fault, detail = (Fault.TIMEOUT, "") if is_timeout(error) else (Fault.UNREACHABLE, error)
        raise NotDelivered(fault, detail, pause=PAUSE_SECONDS) from None
    if not 200 <= reply.status < 300:
        raise _refusal(reply)


def _refusal(reply: urllib3.BaseHTTPResponse) -> NotDelivered:
    status = f"HTTP {reply.status}"
    if reply.status == HTTPStatus.GONE:
        return NotDelivered(Fault.GONE, status, final=True)
    if 300 <= reply.status < 400:
        return NotDelivered(Fault.REDIRECTED, status)
    pause: float = PAUSE_SECONDS if reply.status in _OVERLOADED else 0
    with suppress(exceptions.InvalidHeader, ValueError, OverflowError):
        pause = urllib3.Retry().get_retry_after(reply) or pause
    return NotDelivered(Fault.REFUSED, status, pause=min(pause, _LONGEST_PAUSE_SECONDS))
