import runpy
from urllib.parse import parse_qsl, urlsplit

import pytest
import requests
from django.test import Client

from accounts.models import GroupRule
from berth.settings import sign_in as sign_in_settings
from tests.admin.conftest import console  # noqa: F401
from tests.site.conftest import apply, refused  # noqa: F401
from tests.support.oidc_provider import CLIENT_ID, Provider

DAY = 24 * 3600
PASSWORD = "a long enough phrase"


@pytest.fixture
def configure(settings, monkeypatch):
    """Puts environment variables into effect, as a start with them would."""

    def run(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        for name, value in runpy.run_path(sign_in_settings.__file__).items():
            if name.isupper():
                setattr(settings, name, value)

    return run


@pytest.fixture
def owner(lab):
    """Returns `owner`, with a local password."""
    user = lab.user()
    user.set_password(PASSWORD)
    user.save()
    return user


@pytest.fixture
def provider(lab, configure, settings):
    GroupRule.objects.create(project=lab.project, name="vision")
    with Provider(f"{settings.BERTH_URL}/sign-in/oidc/callback") as provider:
        provider.person = {"sub": "id-1", "preferred_username": "mei", "email": "mei@example.org", "groups": ["vision"]}
        configure(
            BERTH_OIDC_ISSUER=provider.issuer,
            BERTH_OIDC_CLIENT_ID=CLIENT_ID,
            BERTH_OIDC_CLIENT_SECRET=provider.client_secret,
        )
        yield provider


def answer_for(client, **query):
    """Returns the query with which the provider sends the browser back."""
    reply = requests.get(client.get("/sign-in/oidc", query).url, allow_redirects=False)
    return dict(parse_qsl(urlsplit(reply.headers["Location"]).query))


def sign_in(client, **query):
    return client.get("/sign-in/oidc/callback", answer_for(client, **query))


def with_token(secret, path="/api/v1/me"):
    return Client().get(path, headers={"Authorization": f"Bearer {secret}"})


def new_token(browser):
    return browser.post("/api/v1/tokens", {}, content_type="application/json").json()["token"]


def who(client):
    return client.get("/api/v1/me").json().get("username")


def roles(client):
    return {each["name"]: each["role"] for each in client.get("/api/v1/me").json()["projects"]}


def sign_in_with(client, name, password=PASSWORD, **request):
    return client.post("/sign-in", {"username": name, "password": password}, **request)
