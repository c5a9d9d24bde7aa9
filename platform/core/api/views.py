"""The base of every API view. It refuses any input that the route's OpenAPI description does not have."""

import json
from collections.abc import Callable, Collection, Mapping
from functools import cached_property, partial, wraps
from typing import Any, NamedTuple

from django.db import transaction
from django.http import Http404
from django.utils.crypto import salted_hmac
from django.utils.http import parse_etags
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers, views
from rest_framework.permissions import BasePermission
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.serializers import refuse_unknown
from core.errors import BerthError, InvalidField


class _Input(NamedTuple):
    parameters: dict[str, bool]  # Of the query, each with whether it may be repeated.
    has_body: bool
    body_fields: Collection[str]


_inputs: dict[tuple[type, str], _Input] = {}


class APIView(views.APIView):
    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)  # 401 and 403 come first.
        if (taken := self._input_of("GET" if request.method == "HEAD" else str(request.method))) is None:
            return
        query = {name: values for name, values in request.query_params.lists() if name != "format"}  # That is DRF's.
        if misplaced := [name for name in query if name in taken.body_fields and name not in taken.parameters]:
            raise InvalidField(misplaced[0], _("Send this in the body, not in the address."))
        refuse_unknown(query, taken.parameters)
        for name, values in query.items():
            if len(set(values)) > 1 and not taken.parameters[name]:
                raise InvalidField(name, _("Give it only once."))
        if not taken.has_body and request.data:
            if isinstance(request.data, Mapping) and (name := next(iter(request.data))) in taken.parameters:
                raise InvalidField(name, _("Send this in the address, not in the body."))
            raise InvalidField("", _("This route takes no body."))

    def _input_of(self, method: str) -> _Input | None:
        """None for a method that the route does not describe."""
        if (key := (type(self), method)) not in _inputs:
            described = getattr(getattr(self, method.lower(), None), "kwargs", {}).get("schema")
            if described is None:
                return None
            schema = described()
            schema.view, schema.method = self, method
            parameters = self._paging_parameters(method)
            for each in schema.get_override_parameters():
                if not isinstance(each, OpenApiParameter):
                    parameters |= {name: isinstance(field, _REPEATABLE) for name, field in each().fields.items()}
                elif each.location == OpenApiParameter.QUERY:
                    parameters[each.name] = bool(each.many)
            body = None if method in ("GET", "DELETE") else schema.get_request_serializer()
            _inputs[key] = _Input(parameters, body is not None, getattr(body, "_declared_fields", ()))
        return _inputs[key]

    def _paging_parameters(self, method: str) -> dict[str, bool]:
        paging = getattr(self, "pagination_class", None) if method == "GET" else None
        return {each["name"]: False for each in paging().get_schema_operation_parameters(self)} if paging else {}


_REPEATABLE = (serializers.ListField, serializers.MultipleChoiceField)


class IsAdministrator(BasePermission):
    message = gettext_lazy("Only an administrator can do this.")
    code = "administrators_only"

    def has_permission(self, request: Request, view: views.APIView) -> bool:
        return bool(getattr(request.user, "is_superuser", False))


# `ETag` and `If-Match`, with which a client changes a thing only if it is still as the client read it.


class PreconditionFailed(BerthError):
    status = 412

    def __init__(self) -> None:
        super().__init__("precondition_failed", _("This has changed since you read it. Read it again."))


class ConditionalView(APIView):
    """A view of one thing. A write locks it, checks `If-Match` and runs its handler, all in one transaction.

    The ETag covers what people can set. It leaves out what Berth works out, such as use, forecasts and errors.
    """

    etag_fields: Collection[str] = ()  # Empty: all of the row's.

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
        return [each.value_from_object(self.row) for each in fields if each.name in (self.etag_fields or [each.name])]

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        method = str(request.method).lower()
        is_write = method in ("put", "patch", "delete") or (method == "post" and "If-Match" in request.headers)
        if (is_write or method in ("get", "head")) and (handler := getattr(self, method, None)):
            # DRF looks the handler up after this.
            setattr(self, method, wraps(handler)(partial(self.write if is_write else self.read, handler)))

    def read(self, handler: Callable[..., Response], request: Request, **kwargs: Any) -> Response:
        state = self.state()  # First, so that the tag is never newer than the body.
        return with_etag(handler(request, **kwargs), state)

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
            require_etag_match(request, self.state)
        response = handler(request, **kwargs)
        if response.status_code == 200:
            vars(self).pop("row", None)  # Read it again.
            with_etag(response, self.state())
        return response


def require_etag_match(request: Request, state: Callable[[], object]) -> None:
    if (header := request.headers.get("If-Match")) is not None:
        # A proxy that compresses a reply marks its tag as weak.
        tags = {tag.removeprefix("W/") for tag in parse_etags(header)}
        if "*" not in tags and _etag(state()) not in tags:
            raise PreconditionFailed


def with_etag(response: Response, state: object) -> Response:
    response["ETag"] = _etag(state)
    response["Cache-Control"] = "no-store"  # The body can change while the tag does not.
    return response


def _etag(state: object) -> str:
    """Keyed, so that a reader cannot test guesses at a value that is hidden from them."""
    digest = salted_hmac("berth.etag", json.dumps(state, sort_keys=True, default=str), algorithm="sha256")
    return f'"{digest.hexdigest()[:32]}"'
