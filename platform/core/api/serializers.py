"""Base serializers, and the parsers that read a request's body and headers."""

import threading
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import IO, Any, TypeVar

import msgspec
from django.utils.text import camel_case_to_spaces
from django.utils.translation import get_language
from django.utils.translation import gettext as _
from rest_framework import exceptions, negotiation, parsers, serializers

from core.suggestions import closest_name

S = TypeVar("S", bound=serializers.Serializer[Any])

# Django raises these for a header parameter such as `a*0=x; a*=y`, and for a charset such as `hex` or `idna`.
MALFORMED_HEADER_ERRORS = (TypeError, ValueError, LookupError)

_MAX_ENTRIES = 10_000
_MAX_LISTED_NAMES = 15
_thread_serializers = threading.local()


class ResponseSerializer(serializers.Serializer[Any]):
    """A response body."""

    def get_fields(self) -> dict[str, Any]:
        """A field without a `source` reads its own name in snake case, so `createdAt` reads `created_at`."""
        fields = super().get_fields()
        for name, field in fields.items():
            if field.source is None and not name.islower():
                field.source = camel_case_to_spaces(name).replace(" ", "_")
        return fields


@cache
def list_serializer(name: str, item: type[ResponseSerializer]) -> type[ResponseSerializer]:
    """Returns the serializer of `{"results": [...]}`. `name` is its component's name in the OpenAPI description."""
    return type(name, (ResponseSerializer,), {"results": item(many=True)})


class RequestSerializer(serializers.Serializer[Any]):
    """A request body. An unknown field is an error, so that a misspelt one is not silently ignored."""

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping):
            refuse_unknown(data, self.fields)
            for key, value in data.items():
                check_size(self.fields[key], value)
        return super().to_internal_value(data)


def validate(serializer_class: type[serializers.Serializer[Any]], data: Any, *, partial: bool = False) -> Any:
    """Returns the validated data, or raises ValidationError."""
    serializer = serializer_class(data=data, partial=partial)
    serializer.is_valid(raise_exception=True)
    return serializer.validated_data


def refuse_unknown(keys: Iterable[str], known: Collection[str]) -> None:
    if unknown := [str(key) for key in keys if key not in known]:
        errors = {key[:80]: [unknown_key_message(key, known)] for key in unknown[:20]}
        raise serializers.ValidationError(errors, code="unknown")


def check_size(field: serializers.Field[Any, Any, Any, Any], value: Any) -> None:
    """Refuses a list or mapping that is too long. DRF would validate every entry before it counts them."""
    limit = (field.max_length if isinstance(field, serializers.ListField) else None) or _MAX_ENTRIES
    if isinstance(value, list | dict) and len(value) > limit:
        message = _("Give at most %(most)s entries.") % {"most": limit}
        raise serializers.ValidationError({str(field.field_name): [message]}, code="max_length")


def unknown_key_message(key: str, known: Collection[str]) -> str:
    if nearest := closest_name(key, known, cutoff=0.7):
        return _("Unknown field. Did you mean %(name)s?") % {"name": nearest}
    if 0 < len(known) <= _MAX_LISTED_NAMES:
        return _("Unknown field. Known: %(names)s.") % {"names": ", ".join(sorted(known))}
    return _("Unknown field.")


def cached_serializer(serializer_class: type[S]) -> S:
    """Returns this thread's instance of the class, for `run_validation` and `to_representation`.

    A new instance copies all its fields, which for a job takes longer than the rest of the request.
    Each language has an instance, because DRF translates a field's message about its limits only once.
    """
    instances: dict[tuple[type[S], str], S] = vars(_thread_serializers)  # type: ignore[assignment]
    if (key := (serializer_class, get_language())) not in instances:
        instances[key] = serializer_class()
    return instances[key]


class JSONParser(parsers.BaseParser):
    """Refuses deep nesting and broken Unicode, on which DRF's parser crashes."""

    media_type = "application/json"

    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> Any:
        try:
            return msgspec.json.decode(stream.read().removeprefix(b"\xef\xbb\xbf"))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise exceptions.ParseError(_("The body is not valid JSON: %(cause)s") % {"cause": error}) from None


class MultiPartParser(parsers.MultiPartParser):
    def parse(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().parse(*args, **kwargs)
        except MALFORMED_HEADER_ERRORS:
            raise exceptions.ParseError(malformed_header_message()) from None


class ContentNegotiation(negotiation.DefaultContentNegotiation):
    def select_renderer(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().select_renderer(*args, **kwargs)
        except MALFORMED_HEADER_ERRORS:
            raise exceptions.ParseError(malformed_header_message()) from None


def malformed_header_message() -> str:
    return _("A header of the request has a malformed parameter, or names an unusable charset.")


class OneOrMany(serializers.ListField):
    """A list, for which its only entry may stand."""

    def to_internal_value(self, data: Any) -> list[Any]:
        if isinstance(data, str) and "," in data:
            raise serializers.ValidationError(_("Write a list, such as [a, b]. One value with a comma needs one too."))
        return super().to_internal_value(data if isinstance(data, list) else [data])
