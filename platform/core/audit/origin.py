"""Context variables that tell the audit trail who is making changes, and through which interface."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from django.db.models import TextChoices
from django.http import HttpRequest, HttpResponseBase
from django.utils.translation import gettext_lazy as _


class Source(TextChoices):
    ADMIN = "admin", _("Admin pages")
    PAGE = "page", _("Web page")
    API = "api", "API"
    IMPORT = "import", _("Quota import")
    SITE_FILE = "site-file", _("Site file")
    SIGN_IN = "sign-in", _("OIDC or LDAP sign-in")
    SERVER = "server", _("Discovery or a command")


_request: ContextVar[HttpRequest | None] = ContextVar("audit_request", default=None)
# This holds the source, and the name under which a site file is being applied.
current_origin: ContextVar[tuple[Source, str | None]] = ContextVar("audit_origin", default=(Source.SERVER, None))


@contextmanager
def changes_from(source: Source, *, site_file: str | None = None) -> Iterator[None]:
    outer = current_origin.set((source, site_file))
    try:
        yield
    finally:
        current_origin.reset(outer)


def current_actor() -> Any:
    user = getattr(_request.get(), "user", None)
    return user if user and user.is_authenticated else None


class OriginMiddleware:
    """Stores the request, not its user as django-auditlog does: a token is read only once the view runs."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponseBase]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        section = request.path_info.lstrip("/").partition("/")[0]
        outer = _request.set(request)
        try:
            with changes_from({"admin": Source.ADMIN, "api": Source.API}.get(section, Source.PAGE)):
                return self.get_response(request)
        finally:
            _request.reset(outer)
