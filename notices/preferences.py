from collections.abc import Collection
from typing import Any

from django.db import transaction
from django.http import HttpRequest

from accounts.models import User
from notices.models import Preferences, every_event


def preferences_of(user: User) -> Preferences:
    preferences = Preferences.objects.filter(user=user).first() or Preferences()
    preferences.user = user
    return preferences


@transaction.atomic
def preferences_set(
    *, user: User, email: str | None = None, events: Collection[str] | None = None, language: str | None = None
) -> Preferences:
    """What is left out stays. The address is the account's own."""
    if email is not None and email != user.email:
        user.email = email
        user.save(update_fields=["email"])
    changes: dict[str, Any] = {"language": language} if language else {}
    if events is not None:
        changes["events"] = [event for event in every_event() if event in events]
    return Preferences.objects.update_or_create(user=user, defaults=changes)[0]


def adopt_language(*, request: HttpRequest, user: User, **signal: Any) -> None:
    """Until a user chooses, their emails are in the language in which they first signed in."""
    if language := getattr(request, "LANGUAGE_CODE", None):
        Preferences.objects.get_or_create(user=user, defaults={"language": language})
