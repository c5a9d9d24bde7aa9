"""Saves a filled form while its author switches the language or signs in again.

The fields are stored on the server, encrypted. The browser gets only a cookie that names them, so its next user
learns nothing. They are shown once, to the same user in the same browser.
"""

import secrets
from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

from django.conf import settings
from django.contrib import messages
from django.core import signing
from django.http import HttpRequest, HttpResponse, QueryDict
from django.utils import timezone
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_variables

from accounts.models import User
from accounts.secrets import decrypt, encrypt
from web.models import SavedForm

RETENTION = timedelta(days=7)
MAX_SAVED_FORMS = 10  # The limit is for each user.
_MAX_PAGE_AGE = timedelta(days=30)
_FIELD, _COOKIE = "formOrigin", "berth-form-"


class Origin(NamedTuple):
    """A form sends this back, signed. It says whose the form is, even after their session has ended."""

    user_id: int
    path: str
    key: str


def sign_origin(*, user: User, path: str) -> str:
    return signing.dumps(Origin(user.pk, path, secrets.token_hex(16)), salt=_FIELD)


def read_origin(request: HttpRequest) -> Origin | None:
    try:
        return Origin(*signing.loads(request.POST.get(_FIELD, ""), salt=_FIELD, max_age=_MAX_PAGE_AGE))
    except signing.BadSignature:
        return None


@sensitive_variables()
def form_save(*, origin: Origin, form: QueryDict, response: HttpResponse) -> None:
    if not User.objects.filter(pk=origin.user_id, is_active=True).exists():
        return
    now = timezone.now()
    content = {"path": origin.path, "ciphertext": encrypt(form.urlencode().encode()), "saved_at": now}
    SavedForm.objects.update_or_create(user_id=origin.user_id, key=origin.key, defaults=content)
    newest_first = SavedForm.objects.filter(user=origin.user_id).order_by("-saved_at").values_list("pk", flat=True)
    SavedForm.objects.filter(pk__in=list(newest_first[MAX_SAVED_FORMS:])).delete()
    SavedForm.objects.filter(saved_at__lt=now - RETENTION).delete()
    response.set_cookie(
        _COOKIE + origin.key, "1", RETENTION, secure=settings.SESSION_COOKIE_SECURE, httponly=True, samesite="Lax"
    )


@sensitive_variables()
def form_restore(request: HttpRequest, render_page: Callable[[QueryDict], HttpResponse]) -> HttpResponse | None:
    """Renders the page with the form that was last saved for this address. Returns None if there is none."""
    keys = [name.removeprefix(_COOKIE) for name in request.COOKIES if name.startswith(_COOKIE)]
    forms = SavedForm.objects.filter(user=request.user.pk, key__in=keys, path=request.get_full_path())
    saved = forms.filter(saved_at__gte=timezone.now() - RETENTION).order_by("saved_at").last()
    if request.method != "GET" or saved is None or (fields := decrypt(saved.ciphertext)) is None:
        return None
    messages.info(request, _("The form is as you left it. Nothing has been submitted from it since."))
    response = render_page(QueryDict(fields))
    response.delete_cookie(_COOKIE + saved.key, samesite="Lax")
    saved.delete()
    return response
