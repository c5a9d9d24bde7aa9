"""Runs a small OIDC provider on 127.0.0.1, which checks the client, redirect address and PKCE, and signs tokens."""

import base64
import hashlib
import json
import secrets
import time
from functools import cache
from urllib.parse import parse_qsl, unquote_plus, urlencode

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from sandbox.loopback import HOST, LoopbackServer, Reply

CLIENT_ID = "berth"


@cache
def key_named(name):
    return rsa.generate_private_key(65537, 2048)


class Provider:
    """Signs everyone in with the user info in `person`. If that is None, the provider declines."""

    def __init__(self, redirect_uri):
        self.redirect_uri = redirect_uri
        self.client_secret = f"$a+b %{secrets.token_hex(8)}"
        self.auth_method = "client_secret_basic"
        self.person = None
        self.id_token_changes = {}
        self.signing_key = key_named("published")
        self._grants, self._access = {}, {}

    def __enter__(self):
        self._server = LoopbackServer(self._answer)
        self._server.start()
        self.issuer = f"http://{HOST}:{self._server.port}/realm"
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._server.stop()

    def _answer(self, request):
        route = {
            "GET realm/.well-known/openid-configuration": self.configuration,
            "GET realm/keys": self.keys,
            "GET realm/authorize": self.authorize,
            "POST realm/token": self.token,
            "GET realm/userinfo": self.userinfo,
        }.get(f"{request.method} {'/'.join(request.parts)}")
        parameters = dict(parse_qsl(request.body.decode())) if request.method == "POST" else request.query
        status, body = route(parameters, request.headers) if route else (404, {})
        return Reply(status, json.dumps(body).encode(), "application/json", {"Location": body} if status == 302 else {})

    def configuration(self, query, headers):
        return 200, {
            "issuer": self.issuer,
            "authorization_endpoint": f"{self.issuer}/authorize?policy=default",
            "token_endpoint": f"{self.issuer}/token",
            "userinfo_endpoint": f"{self.issuer}/userinfo",
            "jwks_uri": f"{self.issuer}/keys",
            "token_endpoint_auth_methods_supported": [self.auth_method],
            "code_challenge_methods_supported": ["S256"],
        }

    def keys(self, query, headers):
        public = jwt.algorithms.RSAAlgorithm.to_jwk(key_named("published").public_key(), as_dict=True)
        return 200, {"keys": [{**public, "kid": "one", "alg": "RS256"}]}

    def authorize(self, query, headers):
        wanted = {
            "policy": "default",
            "client_id": CLIENT_ID,
            "redirect_uri": self.redirect_uri,
            "response_type": "code",
            "code_challenge_method": "S256",
        }
        if not wanted.items() <= query.items() or "openid" not in query["scope"].split():
            return 400, {"error": "invalid_request"}
        code = secrets.token_hex(16)
        self._grants[code] = query, self.person
        answer = {"code": code} if self.person else {"error": "access_denied"}
        return 302, f"{self.redirect_uri}?{urlencode({**answer, 'state': query['state']})}"

    def token(self, form, headers):
        if self._read_client(form, headers) != (CLIENT_ID, self.client_secret):
            return 401, {"error": "invalid_client"}
        asked, person = self._grants.pop(form["code"], ({}, None))
        digest = hashlib.sha256(form.get("code_verifier", "").encode()).digest()
        challenge = base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
        if (challenge, form["redirect_uri"]) != (asked.get("code_challenge"), self.redirect_uri):
            return 400, {"error": "invalid_grant"}
        now, access = int(time.time()), secrets.token_hex(16)
        self._access[f"Bearer {access}"] = person
        claims = {"iss": self.issuer, "aud": CLIENT_ID, "sub": person["sub"], "iat": now, "exp": now + 300}
        claims |= {"nonce": asked["nonce"], **self.id_token_changes}
        id_token = jwt.encode(claims, self.signing_key, "RS256", headers={"kid": "one"})
        return 200, {"token_type": "Bearer", "access_token": access, "id_token": id_token}

    def userinfo(self, query, headers):
        person = self._access.get(headers["Authorization"])
        return (200, person) if person else (401, {"error": "invalid_token"})

    def _read_client(self, form, headers):
        if self.auth_method != "client_secret_basic":
            return form.get("client_id"), form.get("client_secret")
        pair = base64.b64decode(headers.get("Authorization", "").removeprefix("Basic ")).decode()
        return tuple(map(unquote_plus, pair.split(":")))
