"""The base of every API view. It refuses any input that the route's OpenAPI description does not have."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from django.utils.translation import gettext as _
from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers, views
from rest_framework.request import Request

from core.api.serializers import refuse_unknown
from core.errors import InvalidField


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
