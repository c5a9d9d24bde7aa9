"""Lists by the page: with a cursor for rows of the database, by number for what is worked out in memory."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Protocol

from django.utils.translation import gettext as _
from rest_framework import serializers
from rest_framework.exceptions import NotFound
from rest_framework.pagination import Cursor, CursorPagination
from rest_framework.request import Request
from rest_framework.utils.urls import replace_query_param

from core.api.serializers import ResponseSerializer
from core.errors import InvalidField

_LARGEST_PAGE = 500


class IdCursorPagination(CursorPagination):
    """A cursor that holds a row's id. The newest row comes first."""

    ordering = "-id"
    page_size = 50
    page_size_query_param = "limit"
    max_page_size = _LARGEST_PAGE

    def get_paginated_response_schema(self, schema: dict[str, Any]) -> dict[str, Any]:
        """DRF's own says `nullable`, which OpenAPI 3.1 does not know."""
        links = {name: {"type": ["string", "null"], "format": "uri"} for name in ("next", "previous")}
        return {"type": "object", "required": [*links, "results"], "properties": {**links, "results": schema}}

    def get_page_size(self, request: Request) -> int | None:
        if not re.fullmatch("0*[1-9][0-9]{0,17}", request.query_params.get("limit") or "1"):  # DRF would ignore it.
            raise InvalidField("limit", _("Write a whole number above 0."))
        return super().get_page_size(request)

    def decode_cursor(self, request: Request) -> Cursor | None:
        with suppress(NotFound):
            cursor = super().decode_cursor(request)
            if cursor is None or cursor.position is None or re.fullmatch("[0-9]{1,18}", str(cursor.position)):
                return cursor
        raise InvalidField("cursor", _("Use the address in `next` as it is."))


class PageQuery(serializers.Serializer[Any]):
    page = serializers.IntegerField(min_value=1, max_value=1_000_000, default=1)
    limit = serializers.IntegerField(min_value=1, max_value=_LARGEST_PAGE, default=100)


class NumberedPage(ResponseSerializer):
    count = serializers.IntegerField(help_text="On all pages.")
    next = serializers.URLField(allow_null=True)
    previous = serializers.URLField(allow_null=True)


class _Sliceable(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, part: slice, /) -> Any: ...


def numbered_page(request: Request, asked: Mapping[str, Any], items: _Sliceable) -> dict[str, Any]:
    """A page past the end is empty, not missing: the list may have shrunk since its link was made."""
    number, limit = asked["page"], asked["limit"]
    here = request.build_absolute_uri()
    return {
        "count": len(items),
        "next": replace_query_param(here, "page", number + 1) if number * limit < len(items) else None,
        "previous": replace_query_param(here, "page", number - 1) if number > 1 else None,
        "results": items[(number - 1) * limit : number * limit],
    }
