"""Who someone is to Berth, once a provider has vouched for them.

Only issuer and subject count. People can often choose their name or email there, so neither ever finds an account.
"""

import hashlib
import json
import logging
from dataclasses import dataclass

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db import IntegrityError, transaction
from django.utils.translation import gettext as _

from accounts.access import sessions_end
from accounts.models import DIRECTORY_ISSUER, Identity, User
from accounts.sign_in.groups import memberships_follow_groups, roles_for
from accounts.sign_in.refusals import NotLinked, SignInRefused
from accounts.users import user_save
from berth.audit.origin import Source, changes_from

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Person:
    issuer: str
    subject: str
    name: str
    email: str
    groups: frozenset[str]


def identity_sign_in(*, person: Person) -> User:
    """Finds or creates the user, and gives them the projects of their groups. Raises SignInRefused."""
    with transaction.atomic(), changes_from(Source.SIGN_IN):
        identity = Identity.objects.filter(digest=_digest(person.issuer, person.subject)).first() or _enrol(person)
        user = User.objects.select_for_update().get(pk=identity.user_id)
        if not user.is_active:
            raise SignInRefused("inactive", _("Your account is switched off. Ask an administrator."))
        # Only the first time: later, an empty address means that they want no email.
        if identity.groups is None and not user.email and _is_email(person.email):
            user.email = person.email
            user.save(update_fields=["email"])
        _keep_groups(identity, person.groups)
        memberships_follow_groups(user=user)
    return user


def identity_check(identity: Identity) -> None:
    same = Identity.objects.filter(digest=_digest(identity.issuer, identity.subject)).exclude(pk=identity.pk)
    if other := same.select_related("user").first():
        raise ValidationError({"subject": _("This is already linked to %(name)s.") % {"name": other.user}})


@transaction.atomic
def identity_save(*, identity: Identity) -> None:
    identity_check(identity)
    digest = _digest(identity.issuer, identity.subject)
    relinked = identity.pk is not None and identity.digest != digest
    if relinked:
        identity.groups = None
    identity.digest = digest
    identity.full_clean()
    identity.save()
    if relinked:
        sessions_end(user=identity.user)


@transaction.atomic
def identity_delete(*, identity: Identity) -> None:
    identity.delete()
    sessions_end(user=identity.user)
    memberships_follow_groups(user=identity.user, join=False)


def _keep_groups(identity: Identity, groups: frozenset[str]) -> None:
    if identity.groups and not groups:
        logger.warning(
            "User %s now has no groups at %s. Check the settings for groups.", identity.user_id, identity.issuer
        )
    Identity.objects.filter(pk=identity.pk).update(groups=sorted(groups))
    # No sign-in will ever correct what a provider that is switched off once said.
    in_use = {identity.issuer, settings.BERTH_OIDC_ISSUER, DIRECTORY_ISSUER if settings.BERTH_LDAP_URL else ""}
    Identity.objects.filter(user=identity.user_id).exclude(issuer__in=in_use).update(groups=[])


def _enrol(person: Person) -> Identity:
    """Only for someone whom a group rule expects: a provider may vouch for a whole university, or for anyone."""
    if not roles_for(person.groups):
        message = _("You have no account here, and none of your groups belongs to a project.")
        raise NotLinked(message, person.issuer, person.subject)
    user = User(username=person.name)
    try:
        with transaction.atomic():
            user_save(user=user)
            identity_save(identity=(identity := Identity(user=user, issuer=person.issuer, subject=person.subject)))
    except (ValidationError, IntegrityError):
        message = _("Berth cannot make you an account, because the name “%(name)s” is taken or not allowed.")
        raise NotLinked(message % {"name": person.name[:150]}, person.issuer, person.subject) from None
    return identity


def _digest(issuer: str, subject: str) -> str:
    return hashlib.sha256(json.dumps([issuer, subject]).encode()).hexdigest()


def _is_email(text: str) -> bool:
    try:
        validate_email(text)
    except ValidationError:
        return False
    return len(text) <= 254
