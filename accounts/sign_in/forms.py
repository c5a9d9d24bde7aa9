from typing import Any

from django.contrib.auth import forms
from django.core.exceptions import ValidationError
from django.http import HttpRequest

from accounts.models import User
from accounts.sign_in.lockouts import failure_count, is_locked_out
from accounts.sign_in.refusals import SignInRefused


class SignInForm(forms.AuthenticationForm):
    def clean(self) -> dict[str, Any]:
        try:
            return super().clean()
        except SignInRefused:
            # A local password of that name was tried first. While the directory is down, that must still count.
            name = self.cleaned_data["username"]
            if self.request and any(user.has_usable_password() for user in User.objects.filter(username=name)):
                failure_count(request=self.request, name=name)
            raise


class PasswordChangeForm(forms.PasswordChangeForm):
    """Throttled like the sign-in, or an unattended browser would be a way to guess the password."""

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
            failure_count(request=self.request, name=name)
            raise
