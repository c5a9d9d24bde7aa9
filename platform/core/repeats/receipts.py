"""Runs an action once for each key, across all web processes.

The unique index on the key decides which of two simultaneous requests acts. The other waits for its reply. The action
runs in no transaction of this module's, because it may call the network, and SQLite would be locked meanwhile.

A reply can hold a secret that is shown only once. So it is encrypted with the request's key, which is never stored.
"""

import base64
import json
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

from cryptography.fernet import Fernet
from django.conf import settings
from django.db import DatabaseError
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_variables

from core.errors import Conflict, Unprocessable
from core.repeats.models import Receipt

T = TypeVar("T")

WAIT_SECONDS = 30
_POLL_SECONDS = 0.1
_PRUNED_AT_ONCE = 100


@sensitive_variables()
def run_once(
    *,
    key: object,
    content: object,
    action: Callable[[], T],
    record: Callable[[T], Any],
    replay: Callable[[Any, timedelta], T],
) -> T:
    """Returns the action's result or, for a repeat, what `replay` makes of the recorded reply and its age.

    `record` turns a result into JSON. If it returns None, or the action raises, the request counts as refused, and a
    repeat runs the action again.
    """
    cipher = Fernet(base64.urlsafe_b64encode(_digest("reply", key)))
    receipt, is_first = _claim(_digest("key", key).hex(), _digest("content", [key, content]).hex())
    if not is_first:
        return replay(json.loads(zlib.decompress(cipher.decrypt(receipt.reply))), timezone.now() - receipt.created_at)
    try:
        result = action()
    except Exception:
        with suppress(DatabaseError):  # The action's own error says more.
            receipt.delete()
        raise
    if (reply := record(result)) is None:
        receipt.delete()
    else:
        receipt.reply = cipher.encrypt(zlib.compress(json.dumps(reply).encode())).decode()
        receipt.save(update_fields=["reply"])
        _prune()
    return result


def _claim(key: str, content: str) -> tuple[Receipt, bool]:
    """A new receipt and True, or that of an earlier request once it has its reply."""
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        receipt, created = Receipt.objects.get_or_create(key=key, defaults={"content": content})
        if receipt.content != content:
            raise Unprocessable("idempotency_key_reused", _("This Idempotency-Key was used for a different request."))
        if created or receipt.reply:
            return receipt, created
        if time.monotonic() >= deadline:
            message = _("This was sent before, and is still running or was interrupted. Check whether it took effect.")
            raise Conflict("in_progress", message)
        time.sleep(_POLL_SECONDS)


def _prune() -> None:
    """A form can be sent again for as long as its session lasts."""
    old = Receipt.objects.filter(created_at__lt=timezone.now() - timedelta(seconds=settings.SESSION_COOKIE_AGE))
    # By id, because on MySQL deleting a range would block the inserts of other requests.
    if ids := list(old.values_list("pk", flat=True)[:_PRUNED_AT_ONCE]):
        Receipt.objects.filter(pk__in=ids).delete()


def _digest(purpose: str, value: object) -> bytes:
    return salted_hmac(f"core.repeats.{purpose}", json.dumps(value, sort_keys=True), algorithm="sha256").digest()
