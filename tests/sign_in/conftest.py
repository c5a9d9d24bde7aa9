import runpy

import pytest

from berth.settings import sign_in
from tests.admin.conftest import console  # noqa: F401
from tests.site.conftest import apply, refused  # noqa: F401

PASSWORD = "a long enough phrase"


@pytest.fixture
def configure(settings, monkeypatch):
    """Puts environment variables into effect, as a start with them would."""

    def run(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        for name, value in runpy.run_path(sign_in.__file__).items():
            if name.isupper():
                setattr(settings, name, value)

    return run


@pytest.fixture
def owner(lab):
    """With a local password."""
    user = lab.user()
    user.set_password(PASSWORD)
    user.save()
    return user


def who(client):
    return client.get("/api/v1/me").json().get("username")


def roles(client):
    return {each["name"]: each["role"] for each in client.get("/api/v1/me").json()["projects"]}


def sign_in_with(client, name, password=PASSWORD, **request):
    return client.post("/sign-in", {"username": name, "password": password}, **request)
