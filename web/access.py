"""What every page's view shares: signing in, and reading the query string."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.views import csrf
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods
from django_htmx.http import HttpResponseClientRedirect
from django_htmx.middleware import HtmxDetails
from rest_framework.serializers import Serializer

from accounts.models import User
from core.errors import Forbidden
from core.idempotency.decorators import idempotent_form
from web.saved_forms import Origin, form_save, read_origin

View = Callable[..., HttpResponse]
Query = TypeVar("Query", bound=Serializer[Any])


class PageRequest(HttpRequest):
    """The request that a view under `signed_in` gets."""

    user: User
    htmx: HtmxDetails


def signed_in(*methods: str) -> Callable[[View], View]:
    """Makes a view a page for signed-in users that takes these HTTP methods. GET includes HEAD."""
    allowed = [*methods, "HEAD"] if "GET" in methods else list(methods)

    def decorate(view: View) -> View:
        checked = idempotent_form(require_http_methods(sorted(allowed))(view))

        @never_cache  # A page and its live fragment have the same address.
        @wraps(view)
        def guarded(request: PageRequest, **kwargs: Any) -> HttpResponse:
            if (origin := read_origin(request)) and origin.user_id != request.user.pk:
                return _save_for_author(request, origin)
            if not request.user.is_authenticated:
                return _redirect_to_sign_in(request)
            try:
                return checked(request, **kwargs)
            except Forbidden as error:
                raise PermissionDenied(error.message) from None

        return guarded

    return decorate


def _redirect_to_sign_in(request: PageRequest) -> HttpResponse:
    if request.htmx:
        # htmx would follow a plain redirect and put the sign-in page inside the present one.
        return HttpResponseClientRedirect(redirect_to_login(request.htmx.current_url_abs_path or "/").url)
    # Signing in ends with a GET, which a POST-only address would refuse.
    return redirect_to_login(request.get_full_path() if request.method == "GET" else "/")


def csrf_failure(request: PageRequest, reason: str = "") -> HttpResponse:
    """Signing in from another tab replaces the CSRF token. A filled form is then shown again, with the new token."""
    origin = read_origin(request)
    return _save_for_author(request, origin) if origin else csrf.csrf_failure(request, reason)


def _save_for_author(request: PageRequest, origin: Origin) -> HttpResponse:
    """Saves a form whose author's session has ended. Someone else may have signed in since."""
    address = origin.path if request.user.is_authenticated else redirect_to_login(origin.path).url
    response = HttpResponseClientRedirect(address) if request.htmx else HttpResponseRedirect(address)
    form_save(origin=origin, form=request.POST, response=response)
    return response


def parse_leniently(kind: type[Query], parameters: QueryDict) -> Query:
    """Validates a page's query string. An address that was edited by hand works without its invalid parameters."""
    query = kind(data=parameters)
    if not query.is_valid():
        valid = parameters.copy()
        for name in query.errors:
            valid.pop(name, None)
        query = kind(data=valid)
        query.is_valid(raise_exception=True)
    return query
