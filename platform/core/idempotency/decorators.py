"""Decorators for API routes and forms that run a view once for each key, across all web processes.

The unique index on the key decides which of two simultaneous requests acts. The other waits for its reply. This module
opens no transaction around the view, which may call the network while SQLite would be locked.

A reply can hold a secret that is shown only once, so it is encrypted with the request's key, which is never stored.
"""

import base64
import json
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial, wraps
from typing import Any, TypeVar

from cryptography.fernet import Fernet
from django.conf import settings
from django.contrib import messages
from django.db import DatabaseError
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import SimpleTemplateResponse
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_variables
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.views import APIView
from core.errors import Conflict, Unprocessable
from core.idempotency.models import Receipt

T = TypeVar("T")
R = TypeVar("R", bound=HttpResponse)

WAIT_SECONDS = 30
_POLL_SECONDS = 0.1
_PRUNE_BATCH_SIZE = 100
# After a double click the browser shows the second reply, so that one must have the secret too.
_SECRET_REPLAY_TIME = timedelta(minutes=1)
_HEADER = OpenApiParameter(
    "Idempotency-Key", str, "header", description="A repeat gets the first reply. With another request it gets 422."
)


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
        with suppress(DatabaseError):  # The action's own error is the more useful one.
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
    """Returns a new receipt and True, or waits for an earlier request's reply and returns its receipt and False."""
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
    """Deletes receipts that are older than a session, after which their form cannot be sent again."""
    old = Receipt.objects.filter(created_at__lt=timezone.now() - timedelta(seconds=settings.SESSION_COOKIE_AGE))
    # Rows are deleted by id, because on MySQL deleting a range would block the inserts of other requests.
    if ids := list(old.values_list("pk", flat=True)[:_PRUNE_BATCH_SIZE]):
        Receipt.objects.filter(pk__in=ids).delete()


def _digest(purpose: str, value: object) -> bytes:
    """Stored receipts depend on this salt."""
    return salted_hmac(f"berth.repeats.{purpose}", json.dumps(value, sort_keys=True), algorithm="sha256").digest()


def idempotent(post: Callable[..., Response]) -> Callable[..., Response]:
    """Adds `Idempotency-Key` to an API view's `post`. Put it above `extend_schema`.

    A job submission does not use this: its key is stored in the job's row.
    """

    @extend_schema(parameters=[_HEADER])
    @wraps(post)
    def guarded(view: APIView, request: Request, **kwargs: Any) -> Response:
        if not (key := request.headers.get(_HEADER.name)):
            return post(view, request, **kwargs)
        # With the credential in the key, a token cannot read a secret that was issued to another.
        credential = request.headers["Authorization"] if request.auth else request.session.session_key
        return run_once(
            key=[request.user.pk, credential, key],
            content=[request.get_full_path(), request.data],
            action=partial(post, view, request, **kwargs),
            record=lambda response: {"data": response.data, "status": response.status_code},
            replay=lambda reply, age: Response(**reply),
        )

    return guarded


def idempotent_form(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Makes a form that is sent twice act once. `signed_in` applies this to pages, and `BerthAdmin` to the admin.

    Django masks the CSRF token afresh each time it renders a page. So two posts with the same token and fields are one
    form sent twice, and no form needs a key of its own.

    The view has acted if it redirects or returns a `shown_once` page. Any other reply counts as a refusal.
    """

    @wraps(view)
    def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # htmx posts one rendering of a form again and again, such as for previews.
        if not request.POST.get("csrfmiddlewaretoken") or request.FILES or "HX-Request" in request.headers:
            return view(request, *args, **kwargs)
        try:
            response: HttpResponse = run_once(
                key=[request.user.pk, request.get_full_path(), dict(request.POST.lists())],
                content=None,
                action=lambda: view(request, *args, **kwargs),
                record=partial(_record_page, request),
                replay=partial(_replay_page, request),
            )
        except Conflict as error:
            if error.code != "in_progress":
                raise
            messages.warning(request, error.message)
            page = request.headers.get("Referer", "")
            return HttpResponseRedirect(page if url_has_allowed_host_and_scheme(page, request.get_host()) else "/")
        return response

    return guarded


def shown_once(response: R) -> R:
    """Marks a page that shows a new secret in answer to a form, in place of a redirect."""
    vars(response)["shown_once"] = True
    return response


def _record_page(request: HttpRequest, response: HttpResponse) -> dict[str, Any] | None:
    if isinstance(response, HttpResponseRedirect):
        storage: Any = messages.get_messages(request)
        pending = [(message.level, str(message.message), hasattr(message.message, "__html__")) for message in storage]
        storage.used = False  # Reading the messages would otherwise discard them.
        return {"location": response.url, "messages": pending}
    if vars(response).get("shown_once"):
        return {"page": (response.render() if isinstance(response, SimpleTemplateResponse) else response).text}
    return None


def _replay_page(request: HttpRequest, reply: dict[str, Any], age: timedelta) -> HttpResponse:
    if "page" in reply and age < _SECRET_REPLAY_TIME:
        return HttpResponse(reply["page"])
    for level, text, is_html in reply.get("messages", ()):  # The browser dropped the first reply, with its cookie.
        messages.add_message(request, level, SafeString(text) if is_html else text)
    messages.info(request, _("This form was already sent, so nothing was done a second time."))
    return HttpResponseRedirect(reply.get("location") or request.get_full_path())
