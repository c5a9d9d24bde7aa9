"""The way to the OIDC provider and back. It begins with a link: the content security policy lets no form lead away."""

import logging
from typing import Any

from django.conf import settings
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.decorators import method_decorator
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from mozilla_django_oidc.views import OIDCAuthenticationCallbackView, OIDCAuthenticationRequestView, get_next_url

from accounts.sign_in.identities import SignInRefused
from accounts.sign_in.oidc import callback_url, discover
from web.views.accounts import after_provider_sign_in, refused

logger = logging.getLogger(__name__)


@method_decorator(never_cache, name="dispatch")
class DepartureView(OIDCAuthenticationRequestView):  # type: ignore[misc]  # The library ships no types.
    def __init__(self) -> None:
        self.OIDC_RP_CLIENT_ID = settings.OIDC_RP_CLIENT_ID  # The library's would want the endpoint as a setting.

    def get(self, request: HttpRequest) -> HttpResponse:
        _require_oidc()
        try:
            endpoint = self.OIDC_OP_AUTH_ENDPOINT = discover()["authorization_endpoint"]
        except SignInRefused as refusal:
            return refused(request, refusal, get_next_url(request, "next") or "")
        query = super().get(request).url.rpartition("?")[2]
        return HttpResponseRedirect(f"{endpoint}{'&' if '?' in endpoint else '?'}{query}")

    def get_extra_params(self, request: HttpRequest) -> dict[str, str]:
        return {"redirect_uri": callback_url()}


@method_decorator(never_cache, name="dispatch")
class CallbackView(OIDCAuthenticationCallbackView):  # type: ignore[misc]
    def get(self, request: HttpRequest) -> Any:
        _require_oidc()
        try:
            _check_answer(request)
            return super().get(request)
        except SignInRefused as refusal:
            return refused(request, refusal, request.session.get("oidc_login_next") or "")

    def login_success(self) -> Any:
        reply = super().login_success()
        after_provider_sign_in(self.request, self.user)
        return reply


def _require_oidc() -> None:
    if not settings.BERTH_OIDC_ISSUER:
        raise Http404


def _check_answer(request: HttpRequest) -> None:
    """The library would answer these with a bare 400, or sign the user out on any other site's word."""
    if request.GET.get("state") not in request.session.get("oidc_states", ()):
        raise SignInRefused("expired", _("This sign-in has expired, or was begun in another browser. Try again."))
    if request.GET.get("error") or not request.GET.get("code"):
        said = (request.GET.get(name, "")[:200] for name in ("error", "error_description"))
        logger.warning("The OIDC provider refused a sign-in: %r, %r", *said)
        raise SignInRefused("declined", _("Your organisation's sign-in service did not let you in."))
