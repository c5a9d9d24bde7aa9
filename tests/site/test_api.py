import json

import jsonschema
import pytest
from drf_spectacular.generators import SchemaGenerator

from accounts.models import User
from berth.site.schema import site_export
from core.audit.models import Entry
from tests.site.conftest import vision
from tests.site.test_grants import everything


@pytest.fixture
def put(lab):
    def send(site, query="", user="admin", **headers):
        return lab.client(user).generic(
            "PUT", f"/api/v1/site{query}", json.dumps(site), "application/json", headers=headers
        )

    return send


@pytest.fixture
def errors(put):
    """Returns the messages by path, after checking that nothing changed."""

    def send(*arguments, **headers):
        before = site_export()
        reply = put(*arguments, **headers)
        assert (reply.status_code, reply.json()["code"], site_export()) == (400, "invalid", before)
        return {each["field"]: each["message"] for each in reply.json()["errors"]}

    return send


def test_only_administrators_read_or_change_it(lab, put):
    replies = [lab.get("/site", "manager"), put(vision(), user="manager")]
    assert [(each.status_code, each.json()["code"]) for each in replies] == [(403, "administrators_only")] * 2


def test_what_is_read_matches_its_schema_and_can_be_sent_back_unchanged(lab, put):
    assert put(everything()).json()["applied"]
    site = lab.get("/site", "admin").json()
    assert site["projects"][1]["volumes"]
    jsonschema.validate(site, SchemaGenerator().get_schema(public=True)["components"]["schemas"]["Site"])
    assert put(site).json()["changes"] == []


def test_a_dry_run_lists_the_changes_that_the_real_one_makes(put):
    put(vision(caps={"cpu": 8}, members=[{"user": "owner"}, {"user": "teammate"}]))
    wanted, before = vision(quotas={"T4": 16}, members=[{"user": "owner"}, {"user": "new"}]), site_export()
    dry = put(wanted, "?dryRun=true").json()
    assert (dry["applied"], site_export()) == (False, before)
    for change in (
        {"action": "created", "path": ["users", "new"], "old": None, "new": None},
        {"action": "changed", "path": ["projects", "vision", "quotas", "T4"], "old": 8, "new": 16},
        {"action": "deleted", "path": ["projects", "vision", "caps", "cpu"], "old": 8, "new": None},
        {"action": "deleted", "path": ["projects", "vision", "members", "teammate"], "old": None, "new": None},
    ):
        assert change in dry["changes"]
    assert put(wanted).json() == {**dry, "applied": True}
    assert not User.objects.get(username="new").has_usable_password()


@pytest.mark.parametrize(("query", "field"), [("?dryRun", "dryRun"), ("?dryrun=true", "dryrun")])
def test_a_misspelt_dry_run_applies_nothing(errors, query, field):
    assert list(errors(vision(), query)) == [field]


def test_changes_are_recorded_under_the_caller(put):
    Entry.objects.all().delete()
    put(vision())
    assert set(Entry.objects.values_list("actor_name", "source")) == {("admin", "site-file")}


def test_errors_come_together_each_at_its_path(errors):
    site = vision(qoutas={}, members=[{"user": "owner", "quotas": {"T4": -1}}, {"user": "Owner"}])
    assert errors(site | {"clusters": [{"name": "main", "kubeconfig": "main.kubeconfig"}]}) == {
        "clusters[0].kubeconfig": "Give the whole path, beginning with / or ~/.",
        "projects[0].qoutas": "Unknown field. Did you mean quotas?",
        "projects[0].members[0].quotas.T4": "Expected a whole number from 0 to 1000000, but found '-1'.",
        "projects[0].members[1].user": "owner is already named at projects[0].members[0].",
    }


def test_errors_are_in_the_callers_language(errors):
    assert errors({"users": "li"}, **{"Accept-Language": "zh-CN"}) == {"users": "应为：列表；实际为：'li'。"}


@pytest.mark.parametrize("body", [None, [], "site", 8, {"users": json.loads("[" * 50 + "]" * 50)}])
def test_a_body_that_is_no_site_is_refused(errors, body):
    assert len(errors(body)) == 1


def test_warnings_name_their_path(put):
    assert [each["field"] for each in put(vision(quotas={})).json()["warnings"]] == ["projects[0].quotas"]


@pytest.mark.parametrize("key", ["administrator", "active"])
def test_administrators_cannot_lock_themselves_out(errors, key):
    assert list(errors({"users": [{"name": "admin", key: False}]})) == [f"users[0].{key}"]
