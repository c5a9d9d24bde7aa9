from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone
from rest_framework.test import APIClient

from accounts.models import Token, User


def me(secret):
    return APIClient().get("/api/v1/me", headers={"Authorization": f"Bearer {secret}"})


@pytest.fixture
def token(lab):
    return lab.post("/tokens", {"name": "laptop", "days": 2}).json()


def test_a_token_signs_its_user_in(token):
    assert me(token["token"]).json() == {
        "username": "owner",
        "email": "",
        "administrator": False,
        "projects": [{"name": "vision", "role": "member"}],
    }


def test_the_secret_is_neither_stored_nor_shown_again(lab, token):
    assert token["token"] not in str(Token.objects.values()) + lab.get("/tokens").content.decode()


def test_a_token_expires(token):
    with time_machine.travel(timezone.now() + timedelta(days=2, seconds=1)):
        assert (me(token["token"]).status_code, me(token["token"]).json()["code"]) == (401, "invalid_token")


def test_only_its_owner_can_revoke_a_token(lab, token):
    assert lab.client("teammate").delete(f"/api/v1/tokens/{token['id']}").status_code == 404
    assert me(token["token"]).status_code == 200
    assert lab.client().delete(f"/api/v1/tokens/{token['id']}").status_code == 204
    assert me(token["token"]).status_code == 401


def test_a_deactivated_users_token_stops_working(token):
    User.objects.filter(username="owner").update(is_active=False)
    assert me(token["token"]).status_code == 401


@pytest.mark.parametrize("days", [0, 10**9, "soon"])
def test_a_lifetime_out_of_range_names_its_field(lab, days):
    assert lab.post("/tokens", {"days": days}).json()["errors"][0]["field"] == "days"


def test_no_credentials_is_401_with_a_challenge(db):
    reply = APIClient().get("/api/v1/jobs")
    assert (reply.status_code, reply["WWW-Authenticate"]) == (401, "Bearer")
    assert (reply["Content-Type"], reply.json()["code"]) == ("application/problem+json", "not_authenticated")


def test_a_token_cannot_make_one_that_outlives_it(token):
    reply = APIClient().post("/api/v1/tokens", {"days": 99}, headers={"Authorization": f"Bearer {token['token']}"})
    assert reply.json()["expiresAt"] == token["expiresAt"]
