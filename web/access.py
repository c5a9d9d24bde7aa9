from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.views import csrf
from django.views.decorators.cache import never_cache
from django_htmx.http import HttpResponseClientRedirect
from django_htmx.middleware import HtmxDetails

from accounts.models import User
from core.idempotency.decorators import idempotent_form
from web.saved_forms import Origin, form_save, read_origin


class PageRequest(HttpRequest):
    """What a view under `signed_in` can rely on."""

    user: User
    htmx: HtmxDetails


def signed_in(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    @never_cache  # A page and its live fragment share one address.
    @wraps(view)
    def guarded(request: PageRequest, **kwargs: Any) -> HttpResponse:
        if (origin := read_origin(request)) and origin.user_id != request.user.pk:
            return _save_for_author(request, origin)
        if request.user.is_authenticated:
            return idempotent_form(view)(request, **kwargs)
        if request.htmx:
            # htmx would follow a plain redirect and put the sign-in page inside the present one.
            return HttpResponseClientRedirect(redirect_to_login(request.htmx.current_url_abs_path or "/").url)
        # Signing in ends with a GET, which an address that only takes POST would refuse.
        return redirect_to_login(request.get_full_path() if request.method == "GET" else "/")

    return guarded


def csrf_failure(request: PageRequest, reason: str = "") -> HttpResponse:
    """Signing in from another tab replaces the CSRF token. A filled form then comes back with the new one, unsent."""
    origin = read_origin(request)
    return _save_for_author(request, origin) if origin else csrf.csrf_failure(request, reason)


def _save_for_author(request: PageRequest, origin: Origin) -> HttpResponse:
    """Their session has ended since the form was opened, and someone else may have signed in."""
    address = origin.path if request.user.is_authenticated else redirect_to_login(origin.path).url
    response = HttpResponseClientRedirect(address) if request.htmx else HttpResponseRedirect(address)
    form_save(origin=origin, form=request.POST, response=response)
    return response
