"""Pagination: by cursor for database rows, and by page number for lists that are computed in memory."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django.core.paginator import Paginator
from django.utils.translation import gettext as _
from rest_framework import serializers
from rest_framework.exceptions import NotFound
from rest_framework.pagination import Cursor, CursorPagination, PageNumberPagination
from rest_framework.request import Request
from rest_framework.utils.urls import replace_query_param

from core.api.serializers import ResponseSerializer
from core.errors import InvalidField

_MAX_PAGE_SIZE = 500


class IdCursorPagination(CursorPagination):
    """Pages by row id, newest first."""

    ordering = "-id"
    page_size = 50
    page_size_query_param = "limit"
    max_page_size = _MAX_PAGE_SIZE

    def get_paginated_response_schema(self, schema: dict[str, Any]) -> dict[str, Any]:
        """DRF's schema says `nullable`, which OpenAPI 3.1 does not know."""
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
    limit = serializers.IntegerField(min_value=1, max_value=_MAX_PAGE_SIZE, default=100)


class NumberedPage(ResponseSerializer):
    count = serializers.IntegerField(help_text="On all pages.")
    next = serializers.URLField(allow_null=True)
    previous = serializers.URLField(allow_null=True)


class _LenientPaginator(Paginator[Any]):
    def validate_number(self, number: Any) -> int:
        """A page past the end is empty, not missing: the list may have shrunk since the link was made."""
        return int(number)


class _NumberedPagination(PageNumberPagination):
    django_paginator_class = _LenientPaginator

    def __init__(self, query: Mapping[str, Any]) -> None:
        self.number, self.page_size = query["page"], query["limit"]

    def get_page_number(self, request: Request, paginator: Any) -> Any:
        return self.number

    def get_previous_link(self) -> str | None:
        """DRF's link to the first page would leave out `page`."""
        link = super().get_previous_link()
        return link and replace_query_param(link, "page", self.number - 1)


def numbered_page(request: Request, query: Mapping[str, Any], items: Any) -> dict[str, Any]:
    """Returns the fields of NumberedPage, and `results`. `query` is validated by PageQuery, and `items` is sliced."""
    pagination = _NumberedPagination(query)
    return dict(pagination.get_paginated_response(pagination.paginate_queryset(items, request)).data)
