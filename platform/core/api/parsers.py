from collections.abc import Mapping
from typing import IO, Any

import msgspec
from django.utils.translation import gettext as _
from rest_framework import exceptions, parsers


class JSONParser(parsers.BaseParser):
    """Unlike DRF's own, it refuses deep nesting and broken Unicode instead of crashing."""

    media_type = "application/json"

    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> Any:
        try:
            return msgspec.json.decode(stream.read().removeprefix(b"\xef\xbb\xbf"))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise exceptions.ParseError(_("The body is not valid JSON: %(cause)s") % {"cause": error}) from None
