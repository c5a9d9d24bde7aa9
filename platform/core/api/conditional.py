"""`ETag` and `If-Match`, with which a client changes a thing only if it is still as the client read it."""

import json
from collections.abc import Callable, Collection
from functools import cached_property, partial, wraps
from typing import Any

from django.db import transaction
from django.http import Http404
from django.utils.crypto import salted_hmac
from django.utils.http import parse_etags
from django.utils.translation import gettext as _
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.views import APIView
from core.errors import BerthError


class PreconditionFailed(BerthError):
    status = 412

    def __init__(self) -> None:
        super().__init__("precondition_failed", _("This has changed since you read it. Read it again."))


class ConditionalView(APIView):
    """A view of one thing. A write locks it, checks `If-Match` and runs its handler, all in one transaction.

    The ETag covers what people can set. It leaves out what Berth works out, such as use, forecasts and errors.
    """

    tagged_fields: Collection[str] = ()  # Empty: all of the row's.

    def find(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        """Gets the handler's arguments. Raises Http404 unless the caller may see the thing."""
        raise NotImplementedError

    @cached_property
    def row(self) -> Any:
        return self.find(self.request, **self.kwargs)

    def lock(self) -> None:
        model = type(self.row)
        try:
            self.row.refresh_from_db(from_queryset=model._base_manager.select_for_update())
        except model.DoesNotExist:
            raise Http404 from None

    def state(self) -> object:
        fields = self.row._meta.concrete_fields
        return [each.value_from_object(self.row) for each in fields if each.name in (self.tagged_fields or [each.name])]

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        method = str(request.method).lower()
        is_write = method in ("put", "patch", "delete") or (method == "post" and "If-Match" in request.headers)
        if (is_write or method in ("get", "head")) and (handler := getattr(self, method, None)):
            # DRF looks the handler up after this.
            setattr(self, method, wraps(handler)(partial(self.write if is_write else self.read, handler)))

    def read(self, handler: Callable[..., Response], request: Request, **kwargs: Any) -> Response:
        state = self.state()  # First, so that the tag is never newer than the body.
        return tagged(handler(request, **kwargs), state)

    @transaction.atomic
    def write(self, handler: Callable[..., Response], request: Request, **kwargs: Any) -> Response:
        try:
            self.lock()
        except Http404:
            if request.method != "PUT":  # Which can create it.
                raise
            if "If-Match" in request.headers:
                raise PreconditionFailed from None
        else:
            require_match(request, self.state)
        response = handler(request, **kwargs)
        if response.status_code == 200:
            vars(self).pop("row", None)  # Read it again.
            tagged(response, self.state())
        return response


def require_match(request: Request, state: Callable[[], object]) -> None:
    if (header := request.headers.get("If-Match")) is not None:
        # A proxy that compresses a reply marks its tag as weak.
        tags = {tag.removeprefix("W/") for tag in parse_etags(header)}
        if "*" not in tags and _etag(state()) not in tags:
            raise PreconditionFailed


def tagged(response: Response, state: object) -> Response:
    response["ETag"] = _etag(state)
    response["Cache-Control"] = "no-store"  # The body can change while the tag does not.
    return response


def _etag(state: object) -> str:
    """Keyed, so that a reader cannot test guesses at a value that is hidden from them."""
    digest = salted_hmac("berth.etag", json.dumps(state, sort_keys=True, default=str), algorithm="sha256")
    return f'"{digest.hexdigest()[:32]}"'
