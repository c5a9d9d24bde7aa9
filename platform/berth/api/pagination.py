import re
from contextlib import suppress
from typing import Any

from django.utils.translation import gettext as _
from rest_framework.exceptions import NotFound
from rest_framework.pagination import Cursor, CursorPagination
from rest_framework.request import Request

from berth.errors import InvalidField


class NewestFirst(CursorPagination):
    ordering = "-id"
    page_size = 50
    page_size_query_param = "limit"
    max_page_size = 500

    def get_paginated_response_schema(self, schema: dict[str, Any]) -> dict[str, Any]:
        """DRF's own says `nullable`, which OpenAPI 3.1 does not know."""
        links = {name: {"type": ["string", "null"], "format": "uri"} for name in ("next", "previous")}
        return {"type": "object", "required": [*links, "results"], "properties": {**links, "results": schema}}

    def decode_cursor(self, request: Request) -> Cursor | None:
        with suppress(NotFound):
            cursor = super().decode_cursor(request)
            if cursor is None or cursor.position is None or re.fullmatch("[0-9]{1,18}", str(cursor.position)):
                return cursor
        raise InvalidField("cursor", _("Use the address in `next` as it is."))
