"""Signing in, passwords, and the language switch."""

import logging
from datetime import timedelta
from math import ceil
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import views
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.urls import reverse_lazy
from django.utils import timezone
from django.utils.decorators import method_decorator
from django.utils.formats import date_format
from django.utils.translation import gettext as _
from django.utils.translation import ngettext
from django.views.decorators.cache import never_cache
from django.views.i18n import set_language
from mozilla_django_oidc.views import OIDCAuthenticationCallbackView, OIDCAuthenticationRequestView, get_next_url

from accounts.models import User, grace_end
from accounts.services import link_tokens
from accounts.sign_in.forms import PasswordChangeForm, SetPasswordForm, SignInForm
from accounts.sign_in.identities import SignInRefused, identities_confirm, identities_without_groups
from accounts.sign_in.lockouts import lockout_lift
from accounts.sign_in.oidc import callback_url, discover
from web.saved_forms import form_save, read_origin

_LOCAL = "django.contrib.auth.backends.ModelBackend"

logger = logging.getLogger(__name__)


class SignInView(views.LoginView):
    template_name = "web/sign_in.html"
    form_class = SignInForm

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(**kwargs) | _list_sign_in_methods()

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().post(request, *args, **kwargs)
        except SignInRefused as refusal:
            return _render_refusal(request, refusal, self.get_redirect_url())

    def form_valid(self, form: Any) -> HttpResponse:
        reply = super().form_valid(form)
        if (user := form.get_user()).backend == _LOCAL:
            identities_confirm(user=user)
        else:
            _after_provider_sign_in(self.request, user)
        return reply


@method_decorator(never_cache, name="dispatch")
class OIDCRequestView(OIDCAuthenticationRequestView):  # type: ignore[misc]  # The library ships no types.
    """Sends the user to the provider. A link leads here, since the content security policy lets no form lead away."""

    def __init__(self) -> None:
        self.OIDC_RP_CLIENT_ID = settings.OIDC_RP_CLIENT_ID  # The library's own would need the endpoint as a setting.

    def get(self, request: HttpRequest) -> HttpResponse:
        _require_oidc()
        try:
            endpoint = self.OIDC_OP_AUTH_ENDPOINT = discover()["authorization_endpoint"]
        except SignInRefused as refusal:
            return _render_refusal(request, refusal, get_next_url(request, "next") or "")
        query = super().get(request).url.rpartition("?")[2]
        return HttpResponseRedirect(f"{endpoint}{'&' if '?' in endpoint else '?'}{query}")

    def get_extra_params(self, request: HttpRequest) -> dict[str, str]:
        return {"redirect_uri": callback_url()}


@method_decorator(never_cache, name="dispatch")
class OIDCCallbackView(OIDCAuthenticationCallbackView):  # type: ignore[misc]
    def get(self, request: HttpRequest) -> Any:
        _require_oidc()
        try:
            _check_callback(request)
            return super().get(request)
        except SignInRefused as refusal:
            return _render_refusal(request, refusal, request.session.get("oidc_login_next") or "")

    def login_success(self) -> Any:
        reply = super().login_success()
        _after_provider_sign_in(self.request, self.user)
        return reply


class SetPasswordView(views.PasswordResetConfirmView):
    template_name = "web/set_password.html"
    form_class = SetPasswordForm
    token_generator = link_tokens
    post_reset_login = True
    post_reset_login_backend = _LOCAL
    success_url = reverse_lazy("home")

    def get_user(self, uidb64: str) -> Any:
        user = super().get_user(uidb64)
        return user if isinstance(user, User) and user.is_active else None

    def form_valid(self, form: Any) -> HttpResponse:
        lockout_lift(name=form.user.username)
        reply = super().form_valid(form)
        identities_confirm(user=form.user)
        _report_revoked_tokens(self.request, form.tokens_revoked)
        return reply


class PasswordChangeView(views.PasswordChangeView):
    """Django ends the user's other sessions, since their hash no longer matches the password."""

    template_name = "web/change_password.html"
    form_class = PasswordChangeForm
    success_url = reverse_lazy("home")

    def get_form_kwargs(self) -> dict[str, Any]:
        return super().get_form_kwargs() | {"request": self.request}

    def form_valid(self, form: Any) -> HttpResponse:
        messages.success(self.request, _("Your password is changed, and you are signed out everywhere else."))
        reply = super().form_valid(form)
        _report_revoked_tokens(self.request, form.tokens_revoked)
        return reply


def locked_out(request: HttpRequest, response: HttpResponse, credentials: Any) -> HttpResponse:
    seconds = int(settings.AXES_COOLOFF_TIME.total_seconds())
    reply = render(request, "web/locked_out.html", {"minutes": ceil(seconds / 60)}, status=429)
    reply["Retry-After"] = seconds
    return reply


def switch_language(request: HttpRequest) -> HttpResponse:
    """If the page has a filled form, page.js sends it along, and it is saved to be shown again."""
    response = set_language(request)
    if origin := read_origin(request):
        response["Location"] = origin.path
        form_save(origin=origin, form=request.POST, response=response)
    return response


def _render_refusal(request: HttpRequest, refusal: SignInRefused, next_address: str) -> HttpResponse:
    form = SignInForm(request, initial={"username": request.POST.get("username", "")})
    context = {"form": form, "refusal": refusal, "next": next_address, **_list_sign_in_methods()}
    return render(request, SignInView.template_name, context, status=refusal.status)


def _after_provider_sign_in(request: HttpRequest, user: User) -> None:
    request.session.set_expiry(timezone.now() + timedelta(hours=settings.BERTH_PROVIDER_SESSION_HOURS))
    if identity := identities_without_groups().filter(user=user).first():
        warning = _(
            "Your organisation's sign-in service did not tell Berth your groups. You keep your projects for now, "
            "but this way of signing in stops working on %(date)s unless that is mended. Tell an administrator."
        )
        end = timezone.localtime(grace_end(identity.confirmed_at))
        messages.warning(request, warning % {"date": date_format(end)})


def _report_revoked_tokens(request: HttpRequest, count: int) -> None:
    if count:
        message = ngettext("%(count)s token was revoked.", "%(count)s tokens were revoked.", count)
        messages.success(request, message % {"count": count})


def _list_sign_in_methods() -> dict[str, Any]:
    return {
        "has_oidc": bool(settings.BERTH_OIDC_ISSUER),
        "oidc_name": settings.BERTH_OIDC_NAME,
        "has_directory": bool(settings.BERTH_LDAP_URL),
    }


def _require_oidc() -> None:
    if not settings.BERTH_OIDC_ISSUER:
        raise Http404


def _check_callback(request: HttpRequest) -> None:
    """Without these checks, the library would answer with a bare 400, or let any other site sign the user out."""
    if request.GET.get("state") not in request.session.get("oidc_states", ()):
        raise SignInRefused("expired", _("This sign-in has expired, or was begun in another browser. Try again."))
    if request.GET.get("error") or not request.GET.get("code"):
        said = (request.GET.get(name, "")[:200] for name in ("error", "error_description"))
        logger.warning("The OIDC provider refused a sign-in: %r, %r", *said)
        raise SignInRefused("declined", _("Your organisation's sign-in service did not let you in."))
