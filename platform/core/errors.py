"""What services raise when they say no. The API, pages and commands each show these in their own way."""

from typing import Any

MAX_ERRORS = 100  # In one answer, about one body or file.


class BerthError(Exception):
    status = 400

    def __init__(self, code: str, message: str, **extra: Any) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.extra = extra


class InvalidField(BerthError):
    """`field` has the API's spelling."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__("invalid", message)
        self.field = field


class Forbidden(BerthError):
    status = 403


class Conflict(BerthError):
    status = 409


class LengthRequired(BerthError):
    status = 411


class TooLarge(BerthError):
    status = 413


class Unprocessable(BerthError):
    status = 422


class TooManyRequests(BerthError):
    status = 429


class Unavailable(BerthError):
    status = 503
