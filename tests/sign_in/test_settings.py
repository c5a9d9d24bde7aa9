import sys

import pytest


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({"BERTH_OIDC_ISSUER": "https://id.example.org"}, "set BERTH_OIDC_CLIENT_ID"),
        ({"BERTH_OIDC_ISSUER": "http://id.example.org", "BERTH_OIDC_CLIENT_ID": "berth"}, "must begin with https"),
        ({"BERTH_LOCKOUT_FAILURES": "0"}, "whole number from 1"),
        ({"BERTH_LOCKOUT_MINUTES": "1h"}, "whole number from 1"),
        pytest.param({"BERTH_LDAP_URL": "example.org"}, "must begin with ldap", marks=pytest.mark.ldap),
        pytest.param({"BERTH_LDAP_URL": "ldaps://example.org"}, "set BERTH_LDAP_USER_BASE", marks=pytest.mark.ldap),
    ],
)
def test_a_wrong_setting_stops_the_start_and_says_what_to_do(configure, variables, advice):
    with pytest.raises(SystemExit, match=advice):
        configure(**variables)


def test_ldap_without_its_extra_stops_the_start(configure, monkeypatch):
    monkeypatch.setitem(sys.modules, "django_auth_ldap", None)
    with pytest.raises(SystemExit, match="without its extra `ldap`"):
        configure(BERTH_LDAP_URL="ldaps://example.org", BERTH_LDAP_USER_BASE="dc=example,dc=org")


def test_without_a_provider_there_is_no_way_to_one(db, client):
    assert "/sign-in/oidc" not in client.get("/sign-in").text
    assert [client.get(path).status_code for path in ("/sign-in/oidc", "/sign-in/oidc/callback")] == [404, 404]
