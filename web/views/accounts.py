from datetime import timedelta
from math import ceil
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import views
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse_lazy
from django.utils import timezone
from django.utils.formats import date_format
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from accounts.models import User, grace_end
from accounts.services import link_tokens
from accounts.sign_in.forms import PasswordChangeForm, SetPasswordForm, SignInForm
from accounts.sign_in.identities import SignInRefused, identities_confirm, identities_without_groups
from accounts.sign_in.lockouts import lockout_lift

_LOCAL = "django.contrib.auth.backends.ModelBackend"


class SignInView(views.LoginView):
    template_name = "web/sign_in.html"
    form_class = SignInForm

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(**kwargs) | _ways_in()

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().post(request, *args, **kwargs)
        except SignInRefused as refusal:
            return refused(request, refusal, self.get_redirect_url())

    def form_valid(self, form: Any) -> HttpResponse:
        reply = super().form_valid(form)
        if (user := form.get_user()).backend == _LOCAL:
            identities_confirm(user=user)
        else:
            after_provider_sign_in(self.request, user)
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
        _tell_of_revoked_tokens(self.request, form.tokens_revoked)
        return reply


class PasswordChangeView(views.PasswordChangeView):
    """Django ends the user's other sessions, whose hash no longer fits the password."""

    template_name = "web/change_password.html"
    form_class = PasswordChangeForm
    success_url = reverse_lazy("home")

    def get_form_kwargs(self) -> dict[str, Any]:
        return super().get_form_kwargs() | {"request": self.request}

    def form_valid(self, form: Any) -> HttpResponse:
        messages.success(self.request, _("Your password is changed, and you are signed out everywhere else."))
        reply = super().form_valid(form)
        _tell_of_revoked_tokens(self.request, form.tokens_revoked)
        return reply


def locked_out(request: HttpRequest, response: HttpResponse, credentials: Any) -> HttpResponse:
    seconds = int(settings.AXES_COOLOFF_TIME.total_seconds())
    reply = render(request, "web/locked_out.html", {"minutes": ceil(seconds / 60)}, status=429)
    reply["Retry-After"] = seconds
    return reply


def refused(request: HttpRequest, refusal: SignInRefused, next_address: str) -> HttpResponse:
    form = SignInForm(request, initial={"username": request.POST.get("username", "")})
    context = {"form": form, "refusal": refusal, "next": next_address, **_ways_in()}
    return render(request, SignInView.template_name, context, status=refusal.status)


def after_provider_sign_in(request: HttpRequest, user: User) -> None:
    request.session.set_expiry(timezone.now() + timedelta(hours=settings.BERTH_PROVIDER_SESSION_HOURS))
    if identity := identities_without_groups().filter(user=user).first():
        warning = _(
            "Your organisation's sign-in service did not tell Berth your groups. You keep your projects for now, "
            "but this way of signing in stops working on %(date)s unless that is mended. Tell an administrator."
        )
        end = timezone.localtime(grace_end(identity.confirmed_at))
        messages.warning(request, warning % {"date": date_format(end)})


def _tell_of_revoked_tokens(request: HttpRequest, count: int) -> None:
    if count:
        told = ngettext("%(count)s token was revoked.", "%(count)s tokens were revoked.", count)
        messages.success(request, told % {"count": count})


def _ways_in() -> dict[str, Any]:
    return {
        "has_oidc": bool(settings.BERTH_OIDC_ISSUER),
        "oidc_name": settings.BERTH_OIDC_NAME,
        "has_directory": bool(settings.BERTH_LDAP_URL),
    }
