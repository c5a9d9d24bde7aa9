"""Passwords, OIDC and LDAP. docs/sign-in.md explains them."""

from datetime import timedelta
from importlib.util import find_spec
from urllib.parse import urlsplit

from berth.settings.environment import env, refuse_to_start, secret

AUTH_USER_MODEL = "accounts.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
# Each stored session names its backend's dotted path, so moving a backend signs its users out.
AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
LOGIN_URL = LOGOUT_REDIRECT_URL = "sign-in"
LOGIN_REDIRECT_URL = "/"
PASSWORD_RESET_TIMEOUT = 7 * 24 * 3600

BERTH_TOKEN_DAYS = env.int("BERTH_TOKEN_DAYS", 90)


def _positive(name: str, default: int) -> int:
    text = env.str(name, "") or str(default)
    if not (text.isdecimal() and 1 <= int(text) <= 100_000):
        refuse_to_start(f"{name} is {text!r}. Give a whole number from 1 to 100000.")
    return int(text)


AXES_FAILURE_LIMIT = _positive("BERTH_LOCKOUT_FAILURES", 5)
AXES_COOLOFF_TIME = timedelta(minutes=_positive("BERTH_LOCKOUT_MINUTES", 15))
# Both must match, so that nobody can lock out a user at another address.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_USERNAME_CALLABLE = "accounts.sign_in.lockouts.attempted_username"
AXES_CLIENT_IP_CALLABLE = "accounts.sign_in.lockouts.client_network"
AXES_LOCKOUT_CALLABLE = "web.views.accounts.locked_out"
# Axes stores each failed form without these fields.
AXES_SENSITIVE_PARAMETERS = ["username", "old_password", "new_password1", "new_password2", "csrfmiddlewaretoken"]
AXES_DISABLE_ACCESS_LOG = True
AXES_ENABLE_ADMIN = False
AXES_VERBOSE = False

BERTH_PROVIDER_TIMEOUT = 10  # The OIDC provider or the directory has this many seconds to answer.
# Groups are read only at sign-in, so sessions from a provider are short.
BERTH_PROVIDER_SESSION_HOURS = _positive("BERTH_PROVIDER_SESSION_HOURS", 12)
# How long tokens work after the last sign-in, and memberships after the provider last sent the groups.
BERTH_PROVIDER_GRACE_DAYS = _positive("BERTH_PROVIDER_GRACE_DAYS", 30)

BERTH_OIDC_ISSUER = env.str("BERTH_OIDC_ISSUER", "")
BERTH_OIDC_NAME = env.str("BERTH_OIDC_NAME", "")
BERTH_OIDC_USERNAME_CLAIM = env.str("BERTH_OIDC_USERNAME_CLAIM", "") or "preferred_username"
BERTH_OIDC_GROUPS_CLAIM = env.str("BERTH_OIDC_GROUPS_CLAIM", "") or "groups"
BERTH_OIDC_OMITS_EMPTY_GROUPS = env.bool("BERTH_OIDC_OMITS_EMPTY_GROUPS", False)
BERTH_OIDC_TRUST_NAMES = env.bool("BERTH_OIDC_TRUST_NAMES", False)
OIDC_RP_CLIENT_ID = env.str("BERTH_OIDC_CLIENT_ID", "")
OIDC_RP_CLIENT_SECRET = secret("BERTH_OIDC_CLIENT_SECRET")
OIDC_RP_SCOPES = " ".join(dict.fromkeys(["openid", *(env.str("BERTH_OIDC_SCOPES", "") or "profile email").split()]))
OIDC_USE_PKCE = True
OIDC_TIMEOUT = BERTH_PROVIDER_TIMEOUT
OIDC_AUTHENTICATION_CALLBACK_URL = "oidc-callback"

if BERTH_OIDC_ISSUER:
    _issuer = urlsplit(BERTH_OIDC_ISSUER)
    _is_local = _issuer.scheme == "http" and _issuer.hostname in ("127.0.0.1", "localhost", "::1")
    if not (_is_local or BERTH_OIDC_ISSUER.startswith("https://")):
        refuse_to_start("BERTH_OIDC_ISSUER must begin with https://.")
    if not OIDC_RP_CLIENT_ID:
        refuse_to_start("BERTH_OIDC_ISSUER is set, so set BERTH_OIDC_CLIENT_ID too.")
    AUTHENTICATION_BACKENDS.append("accounts.sign_in.oidc.OIDCBackend")

BERTH_LDAP_URL = env.str("BERTH_LDAP_URL", "")
BERTH_LDAP_START_TLS = BERTH_LDAP_URL.startswith("ldap://") and not env.bool("BERTH_LDAP_UNENCRYPTED", False)
BERTH_LDAP_CA_FILE = env.str("BERTH_LDAP_CA_FILE", "")
BERTH_LDAP_BIND_DN = env.str("BERTH_LDAP_BIND_DN", "")
BERTH_LDAP_BIND_PASSWORD = secret("BERTH_LDAP_BIND_PASSWORD")
BERTH_LDAP_USER_BASE = env.str("BERTH_LDAP_USER_BASE", "")
BERTH_LDAP_USER_FILTER = env.str("BERTH_LDAP_USER_FILTER", "") or "(objectClass=*)"
BERTH_LDAP_NAME_ATTRIBUTE = env.str("BERTH_LDAP_NAME_ATTRIBUTE", "") or "uid"
BERTH_LDAP_TRUST_NAMES = env.bool("BERTH_LDAP_TRUST_NAMES", False)
BERTH_LDAP_ID_ATTRIBUTE = env.str("BERTH_LDAP_ID_ATTRIBUTE", "") or "entryUUID"
BERTH_LDAP_GROUP_BASE = env.str("BERTH_LDAP_GROUP_BASE", "")
BERTH_LDAP_MEMBER_ATTRIBUTE = env.str("BERTH_LDAP_MEMBER_ATTRIBUTE", "") or "member"

if BERTH_LDAP_URL:
    if not find_spec("django_auth_ldap"):
        refuse_to_start(
            "BERTH_LDAP_URL is set, but Berth was installed without its extra `ldap`. Install it with that extra, as in"
            " `./run setup ldap`. On Debian, building it needs gcc, libldap-dev and libsasl2-dev."
        )
    if not BERTH_LDAP_URL.startswith(("ldap://", "ldaps://")):
        refuse_to_start("BERTH_LDAP_URL must begin with ldap:// or ldaps://.")
    if not BERTH_LDAP_USER_BASE:
        refuse_to_start("BERTH_LDAP_URL is set, so set BERTH_LDAP_USER_BASE too.")
    if not (BERTH_LDAP_USER_FILTER.startswith("(") and BERTH_LDAP_USER_FILTER.endswith(")")):
        refuse_to_start("Put BERTH_LDAP_USER_FILTER in brackets, as in (objectClass=person).")
    AUTHENTICATION_BACKENDS.append("accounts.sign_in.directory.DirectoryBackend")
