"""mozilla-django-oidc runs the code flow. This adds discovery, and the checks of issuer and audience that it lacks."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import jwt
import requests
from django.conf import settings
from django.contrib.auth.backends import ModelBackend
from django.core.exceptions import SuspiciousOperation
from django.http import HttpRequest
from django.urls import reverse
from mozilla_django_oidc.auth import OIDCAuthenticationBackend

from accounts.models import User
from accounts.sign_in.identities import ProviderFailed, ProviderProfile, identity_sign_in

Claims = dict[str, Any]

_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_CLOCK_SKEW_SECONDS = 60

logger = logging.getLogger(__name__)


def callback_url() -> str:
    """The URL is built from BERTH_URL, since the provider accepts only the one that was registered."""
    return f"{settings.BERTH_URL}{reverse(settings.OIDC_AUTHENTICATION_CALLBACK_URL)}"


def discover() -> dict[str, Any]:
    """Fetches the provider's configuration. It is not cached, so that nobody is sent to a provider that is down."""
    issuer = settings.BERTH_OIDC_ISSUER
    with _provider_errors():
        reply = requests.get(f"{issuer.rstrip('/')}/.well-known/openid-configuration", timeout=settings.OIDC_TIMEOUT)
        reply.raise_for_status()
        provider = dict(reply.json())
        if provider["issuer"] != issuer:
            raise ValueError(f"It calls itself {provider['issuer']!r}. BERTH_OIDC_ISSUER must be exactly that.")
        if missing := {"authorization_endpoint", "token_endpoint", "jwks_uri"} - provider.keys():
            raise ValueError(f"Its configuration lacks {', '.join(sorted(missing))}.")
    return provider


class OIDCBackend(OIDCAuthenticationBackend):  # type: ignore[misc]  # The library ships no types.
    get_user = ModelBackend.get_user  # The library's `get_user` would keep a deactivated user signed in.

    def __init__(self) -> None:
        """Django creates a backend for every request, so the provider is asked only in `authenticate`."""
        self._provider: dict[str, Any] = {}

    def authenticate(self, request: HttpRequest, *, nonce: str, code_verifier: str) -> User | None:
        """With this signature, Django skips this backend for the password form, where no state has been checked."""
        self._provider = discover()
        super().__init__()
        with _provider_errors():
            person = super().authenticate(request, nonce=nonce, code_verifier=code_verifier)
        return identity_sign_in(person=person) if person else None

    def get_settings(self, name: str, *default: Any) -> Any:
        methods = self._provider.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
        discovered = {
            "OIDC_OP_TOKEN_ENDPOINT": self._provider["token_endpoint"],
            "OIDC_OP_USER_ENDPOINT": self._provider.get("userinfo_endpoint"),
            "OIDC_OP_JWKS_ENDPOINT": self._provider["jwks_uri"],
            "OIDC_TOKEN_USE_BASIC_AUTH": bool(settings.OIDC_RP_CLIENT_SECRET) and "client_secret_basic" in methods,
        }
        return discovered[name] if name in discovered else super().get_settings(name, *default)

    def get_token(self, payload: dict[str, str]) -> Any:
        payload = {**payload, "redirect_uri": callback_url()}
        if self.get_settings("OIDC_TOKEN_USE_BASIC_AUTH"):
            payload["client_secret"] = quote(payload["client_secret"], safe="")  # RFC 6749, section 2.3.1.
        return super().get_token({name: value for name, value in payload.items() if value})

    def verify_token(self, token: str, nonce: str | None = None) -> Claims:
        claims: Claims = jwt.decode(
            token,
            self.retrieve_matching_jwk(token).key,
            algorithms=_ALGORITHMS,
            issuer=settings.BERTH_OIDC_ISSUER,
            audience=self.OIDC_RP_CLIENT_ID,
            leeway=_CLOCK_SKEW_SECONDS,
            options={"require": ["sub", "exp", "iat"]},
        )
        if claims.get("nonce") != nonce or claims.get("azp", self.OIDC_RP_CLIENT_ID) != self.OIDC_RP_CLIENT_ID:
            raise ValueError("The ID token was issued for another sign-in.")
        return claims

    def get_or_create_user(self, access_token: str, id_token: str, payload: Claims) -> ProviderProfile:
        """This stores nothing, so that an error of Berth's own is not blamed on the provider."""
        more = self.get_userinfo(access_token, id_token, payload) if self.OIDC_OP_USER_ENDPOINT else payload
        if more["sub"] != payload["sub"]:
            raise ValueError("The user info is about someone else than the ID token.")
        return _read_profile(payload | {name: value for name, value in more.items() if value is not None})


def _read_profile(claims: Claims) -> ProviderProfile:
    if not 0 < len(claims["sub"]) <= 255:
        raise ValueError("The subject is empty or longer than 255 characters.")
    return ProviderProfile(
        issuer=settings.BERTH_OIDC_ISSUER,
        subject=claims["sub"],
        name=str(claims.get(settings.BERTH_OIDC_USERNAME_CLAIM) or ""),
        email="" if claims.get("email_verified") in (False, "false") else str(claims.get("email") or ""),
        groups=_read_groups(claims),
    )


def _read_groups(claims: Claims) -> frozenset[str] | None:
    claim = settings.BERTH_OIDC_GROUPS_CLAIM
    groups = claims.get(claim)
    if groups is None:
        # Entra ID has two ways to say that there are too many to send.
        if claim in claims.get("_claim_names", ()):
            raise ValueError(f"The claim {claim} is only referred to, as happens when it is long. Send fewer groups.")
        return frozenset() if settings.BERTH_OIDC_OMITS_EMPTY_GROUPS and not claims.get("hasgroups") else None
    groups = [groups] if isinstance(groups, str) else groups
    if not (isinstance(groups, list) and all(isinstance(each, str) for each in groups)):
        raise ValueError(f"The claim {claim} is not a list of names.")
    return frozenset(filter(None, groups))


@contextmanager
def _provider_errors() -> Iterator[None]:
    malformed = (ValueError, KeyError, TypeError, AttributeError)
    try:
        yield
    except (requests.RequestException, jwt.PyJWTError, SuspiciousOperation, *malformed) as error:
        logger.error("Sign-in through %s failed: %s: %s", settings.BERTH_OIDC_ISSUER, type(error).__name__, error)
        raise ProviderFailed from None
