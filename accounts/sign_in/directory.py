"""LDAP sign-in. django-auth-ldap finds the entry, checks the password and reads the groups. Needs the extra `ldap`."""

import logging
from typing import Any, NoReturn
from uuid import UUID

import ldap
from django.conf import settings
from django.contrib.auth.backends import ModelBackend
from django.dispatch import receiver
from django_auth_ldap.backend import LDAPBackend, ldap_error
from django_auth_ldap.config import LDAPSearch, NestedMemberDNGroupType, PosixGroupType
from ldap.filter import escape_filter_chars

from accounts.models import DIRECTORY_ISSUER, GroupRule, User
from accounts.sign_in.identities import ProviderFailed, ProviderProfile, identity_sign_in

logger = logging.getLogger(__name__)


class DirectoryBackend(LDAPBackend):  # type: ignore[misc]  # The library ships no types.
    # The library's `get_user` would keep a deactivated user signed in.
    get_user, user_can_authenticate = ModelBackend.get_user, ModelBackend.user_can_authenticate

    @property
    def default_settings(self) -> dict[str, Any]:
        name, member = settings.BERTH_LDAP_NAME_ATTRIBUTE, settings.BERTH_LDAP_MEMBER_ATTRIBUTE
        wanted = f"(&({name}=%(user)s){settings.BERTH_LDAP_USER_FILTER.replace('%', '%%')})"
        attributes = [name, settings.BERTH_LDAP_ID_ATTRIBUTE, "mail", "uid", "gidNumber"]
        return {
            "SERVER_URI": settings.BERTH_LDAP_URL,
            "START_TLS": settings.BERTH_LDAP_START_TLS,
            "CONNECTION_OPTIONS": _connection_options(),
            "BIND_DN": settings.BERTH_LDAP_BIND_DN,
            "BIND_PASSWORD": settings.BERTH_LDAP_BIND_PASSWORD,
            "USER_SEARCH": LDAPSearch(settings.BERTH_LDAP_USER_BASE, ldap.SCOPE_SUBTREE, wanted, attributes),
            "GROUP_SEARCH": LDAPSearch(settings.BERTH_LDAP_GROUP_BASE, ldap.SCOPE_SUBTREE, attrlist=["cn"]),
            "GROUP_TYPE": PosixGroupType() if _has_posix_groups() else NestedMemberDNGroupType(member),
            "ALWAYS_UPDATE_USER": False,
        }

    def authenticate_ldap_user(self, ldap_user: Any, password: str) -> Any:
        try:
            return super().authenticate_ldap_user(ldap_user, password)
        except ValueError as error:  # Setting the connection's options raises this.
            _fail(f"{error}. Can BERTH_LDAP_CA_FILE be read?")

    def get_or_build_user(self, username: str, ldap_user: Any) -> tuple[User, bool]:
        """The library calls this once the password is right. Its own method would take any account of that name."""
        person = ProviderProfile(
            issuer=DIRECTORY_ISSUER,
            subject=_read_subject(ldap_user),
            name=ldap_user.attrs.get(settings.BERTH_LDAP_NAME_ATTRIBUTE, [username])[0],
            email=ldap_user.attrs.get("mail", [""])[0],
            groups=_read_groups(ldap_user),
        )
        return identity_sign_in(person=person), False


def _connection_options() -> dict[int, Any]:
    trusted = {ldap.OPT_X_TLS_CACERTFILE: settings.BERTH_LDAP_CA_FILE or ldap.get_option(ldap.OPT_X_TLS_CACERTFILE)}
    return {
        ldap.OPT_NETWORK_TIMEOUT: settings.BERTH_PROVIDER_TIMEOUT,
        ldap.OPT_TIMEOUT: settings.BERTH_PROVIDER_TIMEOUT,
        ldap.OPT_REFERRALS: 0,
        **{option: path for option, path in trusted.items() if path},
        ldap.OPT_X_TLS_REQUIRE_CERT: ldap.OPT_X_TLS_DEMAND,
        ldap.OPT_X_TLS_NEWCTX: 0,  # This must come last: it puts the other TLS options into effect.
    }


def _has_posix_groups() -> bool:
    return bool(settings.BERTH_LDAP_MEMBER_ATTRIBUTE.lower() == "memberuid")


def _read_groups(ldap_user: Any) -> frozenset[str] | None:
    """Returns the user's groups, or None if they are missing.

    A search with the wrong base, attribute or rights also finds nothing, so an empty result is checked further.
    """
    if not settings.BERTH_LDAP_GROUP_BASE or (_has_posix_groups() and "uid" not in ldap_user.attrs):
        return None
    names = frozenset(filter(None, ldap_user.group_names))
    return names if names or _can_read_project_groups(ldap_user.connection) else None


def _can_read_project_groups(connection: Any) -> bool:
    """Returns whether Berth can find the members of any group that belongs to a project."""
    names = set(GroupRule.objects.values_list("name", flat=True))
    if not names:
        return False
    any_name = "".join(f"(cn={escape_filter_chars(name)})" for name in names)
    wanted = f"(&({settings.BERTH_LDAP_MEMBER_ATTRIBUTE}=*)(|{any_name}))"
    try:
        found = connection.search_s(settings.BERTH_LDAP_GROUP_BASE, ldap.SCOPE_SUBTREE, wanted, ["cn"])
    except ldap.SIZELIMIT_EXCEEDED:
        return True
    return any(dn and attributes for dn, attributes in found)  # A referral has no dn.


def _read_subject(ldap_user: Any) -> str:
    attribute = settings.BERTH_LDAP_ID_ATTRIBUTE
    value = ldap_user.attrs.get(attribute, [""])[0]
    if not value:
        _fail(f"{ldap_user.dn} has no {attribute} that Berth may read. See BERTH_LDAP_ID_ATTRIBUTE.")
    raw = value.encode() if isinstance(value, str) else value  # The library decodes whatever happens to be UTF-8.
    if attribute.lower() == "objectguid" and len(raw) == 16:
        return str(UUID(bytes_le=raw))
    return value if isinstance(value, str) else str(raw.hex())


@receiver(ldap_error, sender=DirectoryBackend)
def _report(exception: Exception, **details: Any) -> None:
    """Reports a failure of the directory, which the library would treat as a wrong password."""
    _fail(repr(exception))


def _fail(cause: str) -> NoReturn:
    logger.error("Sign-in through %s failed: %s", settings.BERTH_LDAP_URL, cause)
    raise ProviderFailed from None
