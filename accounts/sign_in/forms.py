from typing import Any

from django.contrib.auth import forms
from django.core.exceptions import ValidationError
from django.forms import BooleanField
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from accounts.models import User
from accounts.services import password_set
from accounts.sign_in.identities import SignInRefused
from accounts.sign_in.lockouts import failure_record, is_locked_out


class SignInForm(forms.AuthenticationForm):
    def clean(self) -> dict[str, Any]:
        try:
            return super().clean()
        except SignInRefused:
            # A local password of that name was tried first. That failure must count even while the directory is down.
            name = self.cleaned_data["username"]
            if self.request and any(user.has_usable_password() for user in User.objects.filter(username=name)):
                failure_record(request=self.request, name=name)
            raise


class SetPasswordForm(forms.SetPasswordForm):  # type: ignore[type-arg]  # It is generic only in the stubs.
    user: User
    keep_tokens = BooleanField(
        label=_("Keep my API tokens"),
        help_text=_("Otherwise they are revoked. Keep them only if nobody else can have known your password."),
        required=False,
    )
    tokens_revoked = 0

    def __init__(self, user: User, **kwargs: Any) -> None:
        super().__init__(user, **kwargs)
        if not (user and user.tokens.active().exists()):  # Django also builds it for a link that names no user.
            del self.fields["keep_tokens"]

    def save(self, commit: bool = True) -> User:
        password, keep = self.cleaned_data["new_password1"], self.cleaned_data.get("keep_tokens", False)
        self.tokens_revoked = password_set(user=self.user, password=password, keep_tokens=keep)
        return self.user


class PasswordChangeForm(SetPasswordForm, forms.PasswordChangeForm):
    """This form is throttled like the sign-in, or an unattended browser would be a way to guess the password."""

    def __init__(self, request: HttpRequest, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.request = request

    def clean_old_password(self) -> str:
        name = self.user.get_username()
        try:
            if is_locked_out(self.request, name):
                vars(self.request)["axes_locked_out"] = True  # The lock-out page then takes the place of this one.
                raise ValidationError(self.error_messages["password_incorrect"])
            return super().clean_old_password()
        except ValidationError:
            failure_record(request=self.request, name=name)
            raise
