"""A file changes what it changed since it was last applied, and no more."""

import json

import pytest
import yaml
from django.core.management import CommandError

from accounts.models import Membership, Project, User
from berth.site.models import LastApplied
from berth.site.schema import site_export
from core.audit.models import Entry
from jobs.models import Image, ProjectPolicy, Volume
from quotas.models import ProjectCaps, ProjectQuota
from resources.models import Cluster, DeviceType
from tests.site.conftest import T4, vision
from tests.site.test_apply import export, limit, members
from tests.site.test_grants import DATA, HOME, everything
from tests.support.cluster_objects import node

OWNER, MANAGER, NEW = {"user": "owner"}, {"user": "manager", "role": "manager"}, {"user": "new"}


def site(owner=None, quota=64, more=(), **keys):
    own = {} if owner is None else {"quotas": {"T4": owner}}
    return vision(quotas={"T4": quota}, members=[OWNER | own, MANAGER, *more], **keys)


@pytest.fixture(autouse=True)
def one_node(lab):
    lab.load(node("n1"))


@pytest.fixture
def manager_sets(lab):
    def send(devices, user="owner"):
        body = {"quotas": {"T4": devices}}
        reply = lab.client("manager").patch(f"/api/v1/projects/vision/members/{user}", body)
        assert reply.status_code == 200, reply.json()

    return send


@pytest.fixture(params=["with a record", "after the upgrade"])
def applied(request, apply):
    """Applies a file. One variant then removes the record, as if a version without records had applied it."""

    def run(document):
        apply(document)
        if request.param == "after the upgrade":
            LastApplied.objects.all().delete()
            Entry.objects.update(additional_data=None)

    return run


def edit(row, **values):
    vars(row).update(values)
    row.save()


@pytest.mark.parametrize("in_file", [None, 5])
def test_a_managers_limit_outlasts_the_unchanged_file(lab, apply, applied, manager_sets, in_file):
    applied(site(in_file))
    manager_sets(2)
    for _ in range(2):
        printed = apply(site(in_file))
        assert (printed.splitlines()[0], limit(lab, "owner")) == ("Nothing changed.", 2)
        assert "manager (API) " in printed
    assert "quotas.T4: 64 → 32" in apply(site(in_file, quota=32))
    assert limit(lab, "owner") == 2


def test_a_limit_that_a_manager_lifted_stays_lifted(lab, apply, applied, manager_sets):
    applied(site(5))
    manager_sets(None)
    apply(site(5))
    assert limit(lab, "owner") == 64


@pytest.mark.parametrize(
    ("before", "after", "reported"), [(5, 8, "Limit: 5 → 2"), (5, None, "Limit: 5 → 2"), (None, 8, "Limit: 2")]
)
def test_a_conflict_is_refused_with_who_changed_what_unless_forced(
    lab, apply, refused, manager_sets, before, after, reported
):
    apply(site(before))
    manager_sets(2)
    [problem] = refused(site(after, description="New"))
    assert "projects[0].members[0].quotas" in problem
    assert "manager (API) changed the member quota vision / owner / T4 on " in problem
    assert problem.endswith(reported)
    assert refused(site(after), "--dry-run") == refused(site(after), "--check") == refused(site(after))
    apply(site(after), "--force")
    assert limit(lab, "owner") == (after or 64)


def test_without_a_record_the_audit_trail_tells_the_files_changes_from_edits(
    lab, apply, applied, refused, manager_sets
):
    applied(site(5, more=[NEW], description="Old", volumes=[DATA]))
    manager_sets(2)
    assert "Limit: 5 → 2" in refused(site(8))[0]
    apply(site(5, quota=32))
    assert (limit(lab, "owner"), limit(lab, "manager")) == (2, 32)
    assert (Project.objects.get(name="vision").description, Volume.objects.count()) == ("", 0)
    assert members() == ["manager", "owner", "teammate"]


def test_a_change_that_the_audit_trail_missed_is_not_undone(lab, apply, applied, refused):
    applied(site(quota=32))
    ProjectQuota.objects.update(devices=16)
    apply(site(quota=32))
    assert (limit(lab, "owner"), len(refused(site(quota=48)))) == (16, 1)


def test_a_file_that_agrees_with_an_edit_can_change_the_value_again(lab, apply, manager_sets):
    apply(site(5))
    manager_sets(2)
    assert apply(site(2)) == "Nothing changed.\n"
    apply(site(5))
    assert limit(lab, "owner") == 5


def test_force_undoes_only_conflicts_and_overwrite_every_edit(lab, apply, manager_sets):
    apply(site(5))
    manager_sets(2)
    manager_sets(3, "manager")
    apply(site(8), "--force")
    assert (limit(lab, "owner"), limit(lab, "manager"), "teammate" in members()) == (8, 3, True)
    apply(site(8), "--overwrite")
    assert (limit(lab, "manager"), members()) == (64, ["manager", "owner"])


def test_edits_of_every_kind_stay(lab, apply, applied):
    document = everything() | {"clusters": [{"name": "main", "kubeconfig": lab.cluster.kubeconfig}]}
    document["projects"][0] |= {"members": [NEW], "groups": [{"name": "lab"}], "caps": {"cpu": 8}}
    document["users"][0] |= {"identities": [{"issuer": "ldap", "subject": "owner"}]}
    document["users"].append({"name": "new", "active": True})
    applied(document)
    edit(Cluster.objects.get(), ordering="sjf")
    edit(DeviceType.objects.get(), runtime_class="other", tolerations=[])
    edit(lab.user(), unix_user_id=7)
    edit(lab.user("new"), is_active=False)
    edit(lab.user().identities.get(), subject="other")
    edit(lab.project, description="Edited")
    edit(lab.project.cluster_links.get(), namespace="own")
    edit(lab.project.group_rules.get(), role="manager")
    edit(ProjectQuota.objects.get(), devices=3, member_devices=1)
    edit(ProjectCaps.objects.get(), cpu_millis=None, running_jobs=4)
    edit(ProjectPolicy.objects.get(), capabilities=[], weight=2)
    edit(Volume.objects.get(name="data"), read_only=False)
    edit(Membership.objects.get(user__username="new"), role="manager")
    Volume.objects.get(name="home").delete()
    Volume.objects.create(project=lab.project, name="more", claim="more", mount_path="/more")
    Image.objects.get(reference="busybox").delete()
    Image.objects.get().device_types.clear()
    Image.objects.create(reference="alpine")
    edited = site_export()
    for _ in range(2):
        assert apply(document).startswith("Nothing changed.")
        assert site_export() == edited


def test_removing_a_member_takes_their_quotas_and_increases_unless_they_were_edited(lab, apply, refused, manager_sets):
    apply(site(more=[NEW | {"quotas": {"T4": 4}}, {"user": "teammate"}]))
    raised = Membership.objects.get(user__username="new").raises
    raised.create(project=lab.project, device_type=DeviceType.objects.get(), devices=1, ends_at="2100-01-01T00:00Z")
    manager_sets(2, "teammate")
    [problem] = refused(site())
    assert "manager (API) added the member quota vision / teammate / T4" in problem
    apply(site(), "--force")
    assert members() == ["manager", "owner"]
    deleted = Entry.objects.filter(action=Entry.Action.DELETE, object_repr__startswith="vision / new")
    assert {each.kind for each in deleted} == {"accounts.membership", "quotas.memberquota", "quotas.quotaraise"}


def test_a_member_who_was_removed_stays_out_until_the_file_drops_and_lists_them_again(apply, applied):
    applied(site(more=[NEW]))
    Membership.objects.get(user__username="new").delete()
    assert "deleted the member vision / new" in apply(site(more=[NEW]))
    assert "new" not in members()
    apply(site())
    apply(site(more=[NEW]))
    assert "new" in members()


@pytest.mark.parametrize("action", ["deleted", "renamed"])
def test_a_user_who_was_deleted_or_renamed_is_not_made_again(lab, apply, applied, refused, action):
    def document(devices):
        return site(more=[NEW | {"quotas": {"T4": devices}}]) | {"users": [{"name": "new", "administrator": True}]}

    applied(document(1))
    client, path = lab.client("admin"), "/api/v1/site/users/new"
    assert (client.delete(path) if action == "deleted" else client.patch(path, {"name": "newer"})).status_code == 204
    before = site_export()
    assert "users[0]: admin (API)" in apply(document(1))
    assert site_export() == before
    [problem] = refused(document(2))
    assert ("deleted the user new" if action == "deleted" else "Username: new → newer") in problem
    apply(document(2), "--force")
    assert limit(lab, "new") == 2


def test_a_deleted_project_stays_deleted(apply, applied):
    document = vision(name="other", members=[NEW], volumes=[HOME], policy={"weight": 2})
    applied(document)
    Project.objects.get(name="other").delete()
    assert apply(document).startswith("Nothing changed.")
    assert "created project other" in apply(document, "--overwrite")


def test_a_renamed_device_type_or_cluster_does_not_stop_the_unchanged_file(lab, apply):
    document = {"projects": site(5)["projects"]}
    apply(document)
    for path in ("deviceTypes/T4", "clusters/main"):
        assert lab.client("admin").patch(f"/api/v1/site/{path}", {"name": "other"}).status_code == 204
    assert apply(document).startswith("Nothing changed.")


def test_caps_can_be_added_later(apply):
    apply(site())
    assert "caps.cpu: (none) → 8" in apply(site(caps={"cpu": 8}))


def test_an_email_address_is_compared_as_it_is_stored(lab, apply):
    for name in ("a", "b"):
        apply({"users": [{"name": "owner", "email": f"{name}@EXAMPLE.org"}]})
    assert lab.user().email == "b@example.org"


def test_files_that_name_other_entries_leave_each_other_alone(lab, apply, manager_sets):
    other = vision(name="other", members=[NEW])
    apply(site(5, more=[NEW]))
    apply(other)
    manager_sets(2)
    apply(site(5))
    assert (limit(lab, "owner"), "new" in members(), apply(other)) == (2, False, "Nothing changed.\n")


def test_named_files_share_an_entry(lab, apply, refused):
    people = {"projects": [{"name": "vision", "cluster": "main", "members": [NEW]}]}
    for _ in range(2):
        apply(site(quota=32))
        apply(people, "--name", "people")
    assert (limit(lab, "new"), members()) == (32, ["manager", "new", "owner", "teammate"])
    people["projects"][0]["quotas"] = {"T4": 1}
    assert "Site file changed the project quota vision / T4" in refused(people, "--name", "people")[0]


def test_an_export_that_is_applied_does_not_undo_later_edits(lab, apply, refused, manager_sets):
    apply(site(5))
    exported = export()
    manager_sets(2)
    manager_sets(3, "teammate")
    apply(exported)
    assert (limit(lab, "owner"), limit(lab, "teammate")) == (2, 3)
    document = yaml.safe_load(exported)
    document["projects"][1]["members"].pop(0)
    assert "removed member manager" in apply(document)


def test_check_fails_only_if_applying_would_change_something(apply, manager_sets):
    apply(site(5))
    manager_sets(2)
    assert apply(site(5), "--check").startswith("Nothing changed.")
    before = site_export(), LastApplied.objects.get().content
    for arguments in ((site(5, quota=8), "--check"), (site(5), "--check", "--overwrite")):
        with pytest.raises(CommandError, match="would change the site") as caught:
            apply(*arguments)
        assert caught.value.returncode == 1
    assert (site_export(), LastApplied.objects.get().content) == before


def test_a_dry_run_does_not_migrate(apply, monkeypatch):
    monkeypatch.setattr("berth.management.commands.apply.migrations_pending", lambda: 1)
    with pytest.raises(CommandError, match="does not migrate"):
        apply(site(), "--dry-run")


def test_the_record_holds_no_text_of_the_file_and_no_credentials(lab, apply):
    apply(f"# token: hunter2\nclusters: [{{name: main, kubeconfig: {lab.cluster.kubeconfig}}}]\nusers: [{{name: new}}]")
    assert json.loads(LastApplied.objects.get().content)["rows"] == [
        ["accounts.user", ["new"], {}],
        ["resources.cluster", ["main"], {"kubeconfig": lab.cluster.kubeconfig}],
    ]


def test_a_declared_type_replaces_the_whole_definition_of_a_discovered_one(apply):
    apply({"deviceTypes": [{"name": "T4", "resource": T4["resource"]}]})
    assert DeviceType.objects.values_list("declared", "node_selector").get() == (True, {})


class TestThroughTheApi:
    @pytest.fixture
    def put(self, lab):
        return lambda document, query="": lab.client("admin").put(f"/api/v1/site{query}", document)

    def test_it_merges_and_refuses_in_the_same_way(self, lab, put, manager_sets):
        put(site(5))
        manager_sets(2)
        reply = put(site(5)).json()
        assert (reply["changes"], reply["kept"][0]["field"]) == ([], "projects[0].members[0].quotas.T4")
        refusal = put(site(8))
        assert (refusal.status_code, refusal.json()["code"], limit(lab, "owner")) == (409, "site_conflict", 2)
        assert refusal.json()["conflicts"][0]["message"].startswith("manager (API) changed")
        assert (put(site(8), "?force=true").status_code, limit(lab, "owner")) == (200, 8)

    def test_its_changes_are_edits_to_the_commands_file(self, lab, apply, put):
        apply(site(quota=32))
        put(site(quota=48), "?force=true")
        assert "admin (Site file) changed" in apply(site(quota=32))
        assert limit(lab, "owner") == 48

    def test_a_caller_can_create_again_what_they_deleted(self, lab, put):
        put(site(more=[NEW]))
        lab.client("admin").delete("/api/v1/site/users/new")
        put(site(more=[NEW]))
        assert User.objects.get(username="new").memberships.exists()

    @pytest.mark.parametrize("path", ["/site", "/site/projects/vision"])
    def test_with_if_match_the_body_is_an_edit_of_what_was_read(self, lab, manager_sets, path):
        def send(read):
            project = read.json()["projects"][1] if path == "/site" else read.json()
            project["members"] = [each for each in project["members"] if each["user"] != "teammate"]
            headers = {"If-Match": read["ETag"]}
            return lab.client("admin").put("/api/v1/site", {"projects": [project]}, headers=headers).status_code

        earlier = lab.get(path, "admin")
        manager_sets(2)
        assert (send(earlier), len(members())) == (412, 3)
        assert (send(lab.get(path, "admin")), members(), limit(lab, "owner")) == (200, ["manager", "owner"], 2)
