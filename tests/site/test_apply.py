from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connection

from accounts.models import Membership, Project, User
from berth.site import discovery
from berth.site.schema import site_export
from resources.models import Cluster, DeviceType, TaskState
from tests.site.conftest import T4, empty_the_database, vision
from tests.support.cluster_objects import NPU, node


def limit(lab, user):
    return lab.get("/choices", user, project="vision", deviceType="T4").json()["quota"]["limit"]


def members():
    return sorted(Project.objects.get(name="vision").memberships.values_list("user__username", flat=True))


def export():
    printed = StringIO()
    call_command("export", stdout=printed)
    return printed.getvalue()


def test_quotas_reach_the_api(lab, apply):
    lab.load(node("n1"))
    people = [{"user": "owner", "quotas": {"T4": 5}}, {"user": "teammate"}, {"user": "new", "quotas": {"T4": 99}}]
    apply(vision(members=people, defaultMemberQuotas={"T4": 2}))
    assert [limit(lab, user) for user in ("owner", "teammate", "new")] == [5, 2, 8]


def test_a_second_run_changes_nothing(lab, apply):
    site = vision(members=[{"user": "new", "quotas": {"T4": 1}}], caps={"cpu": 1.5, "memory": "65536Mi"})
    assert "/set-password/" in apply(site)
    assert apply(site) == "Nothing changed.\n"


def test_the_difference_shows_what_is_created_changed_and_removed(lab, apply):
    apply(vision(caps={"cpu": 64}, members=[{"user": "owner"}, {"user": "teammate"}]))
    site = vision(quotas={"T4": 16}, members=[{"user": "owner", "role": "manager"}, {"user": "outsider"}])
    assert apply(site).splitlines() == [
        "changed project vision",
        "    quotas.T4: 8 → 16",
        "    caps.cpu: removed (was 64)",
        "    created member outsider",
        "        role: member",
        "    changed member owner",
        "        role: member → manager",
        "    removed member teammate",
    ]
    assert members() == ["manager", "outsider", "owner"]
    assert User.objects.filter(username="teammate").exists()


def test_a_dry_run_prints_the_same_and_leaves_nothing(lab, apply):
    lab.api.load([node("n1", pool="A100")])
    site, before = vision(quotas={"A100": 8}, members=[{"user": "new"}]), site_export()
    changes, rest = apply(site, "--dry-run").split("\n\n")
    assert site_export() == before
    assert "set-password" not in rest
    assert apply(site).startswith(changes + "\n\n")


def test_omitted_keys_go_back_to_their_default_except_members_and_users(lab, apply):
    apply({**vision(description="Old"), "users": [{"name": "owner", "active": False, "administrator": True}]})
    site = {"projects": [{"name": "vision", "cluster": "main"}], "users": [{"name": "owner"}]}
    assert "No device type is open to this project" in apply(site)
    project, owner = Project.objects.get(name="vision"), lab.user()
    assert (project.description, project.quotas.count(), members()) == ("", 0, ["manager", "owner", "teammate"])
    assert (owner.is_active, owner.is_superuser, owner.is_staff) == (False, True, True)
    assert Project.objects.filter(name="speech").exists()


def test_a_discovered_type_can_be_named_and_adjusted_before_any_collection(lab, apply):
    lab.api.load([node("n1", pool="A100")])
    apply({**vision(quotas={"A100": 8}), "deviceTypes": [{"name": "A100", "rule": "flexible"}]})
    found = DeviceType.objects.get()
    assert (found.rule, found.declared, found.node_selector) == ("flexible", False, {"gpuType": "A100"})


def test_the_cluster_is_read_outside_the_transaction_and_only_when_needed(lab, apply, monkeypatch):
    lab.api.load([node("n1", pool="A100")])
    depths, outside, list_nodes = [], len(connection.atomic_blocks), discovery.list_nodes
    monkeypatch.setattr(
        discovery, "list_nodes", lambda to: depths.append(len(connection.atomic_blocks)) or list_nodes(to)
    )
    for quotas in ({"T4": 1}, {"A100": 1}, {"A100": 2}):
        apply(vision(quotas=quotas))
    assert depths == [outside]


def test_the_kind_follows_a_known_resource(apply):
    apply({"deviceTypes": [{"name": "ascend", "resource": NPU}, {"name": "plain", "kind": "cpu"}]})
    assert dict(DeviceType.objects.values_list("name", "kind")) == {"ascend": "npu", "plain": "cpu"}


def test_an_unknown_type_names_the_nearest(lab, refused):
    lab.api.load([node("n1", pool="A100")])
    [problem] = refused(vision(members=[{"user": "new", "quotas": {"a100": 1}}]))
    assert "projects[0].members[0].quotas.a100: There is no device type" in problem
    assert problem.endswith("Did you mean A100? Known: A100, T4.")


def test_an_unknown_type_says_why_the_cluster_could_not_be_read(lab, refused, tmp_path):
    lab.set_cluster(kubeconfig=str(tmp_path / "gone"))
    [problem] = refused(vision(quotas={"A100": 1}))
    assert "Cluster main could not be read to discover more: there is no kubeconfig" in problem


def test_all_problems_come_at_once_with_their_lines(lab, refused):
    problems = refused(
        "deviceTypes:\n"
        "  - {name: T4, resource: nvidia.com/gpu, rule: loose}\n"
        "projects:\n"
        "  - name: new\n"
        "    cluster: mian\n"
        "    qoutas: {}\n"
        "    members:\n"
        "      - {user: Owner}\n"
        "      - {user: teammate, quotas: {T4: -1}}\n"
        "      - {user: teammate}\n"
    )
    assert problems == [
        "line 2: deviceTypes[0].rule: Expected one of whole-node, flexible, but found 'loose'.",
        "line 5: projects[0].cluster: There is no cluster of this name. Did you mean main? Known: main.",
        "line 6: projects[0].qoutas: Unknown field. Did you mean quotas?",
        "line 8: projects[0].members[0].user: Owner differs only in letter case from owner, which exists.",
        "line 9: projects[0].members[1].quotas.T4: Expected a whole number from 0 to 1000000, but found '-1'.",
        "line 10: projects[0].members[2].user: teammate is already named on line 9.",
    ]


@pytest.mark.parametrize(
    ("site", "expected"),
    [
        (vision(name="Vision"), "projects[0].name: Vision differs only in letter case"),
        (vision(name="a b"), "projects[0].name: Use letters"),
        (vision(cluster=None), "projects[0].cluster: This key is required"),
        (vision(namespace="Big"), "projects[0].namespace: Use up to 63"),
        (vision(quotas={"T4": 10**12}), "quotas.T4: Expected a whole number"),
        (vision(quotas={"T4": 1.5}), "quotas.T4: Expected a whole number"),
        (vision(quotas={"T4": True}), "quotas.T4: Expected a whole number"),
        (vision(quotas={"T4": None}), "but found nothing"),
        (vision(quotas={}, defaultMemberQuotas={"T4": 1}), "defaultMemberQuotas.T4: Name this type"),
        (vision(caps={"memory": 64}), "caps.memory: That is less than a megabyte"),
        (vision(members="owner"), "members: Expected a list"),
        (vision(members=["owner"]), "members[0]: Expected keys with values"),
        ({"clusters": [{"name": "b", "overcommitFactor": 0.5}]}, "overcommitFactor: Ensure this value is greater"),
        ({"deviceTypes": [{"name": "x", "kind": "gpu"}]}, "resource: A GPU or NPU type needs a resource name"),
        ({"deviceTypes": [{**T4, "nodeSelector": {"a b": "c"}}]}, "nodeSelector: a b is not a label name"),
        ({"deviceTypes": [{"name": "x", "rule": "flexible"}]}, "deviceTypes[0].name: There is no device type"),
        ({"users": [{"name": "x", "email": "x"}]}, "users[0].email: Enter a valid email address"),
        ({"users": [{"name": "x" * 151}]}, "users[0].name: Ensure this value has at most 150"),
    ],
)
def test_one_mistake_is_one_problem(lab, refused, site, expected):
    [problem] = refused(site)
    assert expected in problem


def test_a_member_quota_for_a_closed_type_is_a_warning(lab, apply):
    printed = apply(vision(quotas={}, members=[{"user": "owner", "quotas": {"T4": 1}}]))
    assert "projects[0].members[0].quotas.T4: This has no effect" in printed


def test_a_project_moves_only_without_unfinished_jobs(lab, apply, refused):
    lab.load(node("n1"))
    job_id = lab.submit()
    site = {**vision(cluster="other"), "clusters": [{"name": "other", "kubeconfig": lab.cluster.kubeconfig}]}
    [problem] = refused(site)
    assert "projects[0].cluster: The project cannot move while it has unfinished jobs (1)" in problem
    lab.post(f"/jobs/{job_id}/cancel")
    assert "cluster: main → other" in apply(site)


def test_a_relative_kubeconfig_starts_from_the_file(apply, tmp_path):
    assert "There is no readable file" in apply({"clusters": [{"name": "main", "kubeconfig": "keys/main"}]})
    assert Cluster.objects.get().kubeconfig == str(tmp_path / "keys/main")


def test_a_quota_change_wakes_admission(lab, apply, django_capture_on_commit_callbacks):
    lab.load(node("n1"))
    TaskState.objects.get_or_create(cluster=lab.cluster, name="admit")
    with django_capture_on_commit_callbacks(execute=True):
        apply({"projects": vision()["projects"]})
    assert TaskState.objects.get(name="admit").run_requested


def test_an_export_changes_nothing_here_and_reproduces_the_site_elsewhere(lab, apply):
    lab.load(node("n1", pool="A100"), node("n2", None, pool=None), rule="flexible")
    people = [{"user": name, "quotas": {"A100": 1}} for name in ("研究员", "no", "007", "null", "Team.Lead")]
    keys = {"description": "a: b # c", "queue": "default", "caps": {"cpu": "500m", "memory": "1Ti", "runningJobs": 0}}
    apply(vision(quotas={"A100": 8, "cpu-amd64": 0}, defaultMemberQuotas={"A100": 0}, members=people, **keys))
    exported = export()
    assert apply(exported).startswith("Nothing changed.")
    empty_the_database()
    apply(exported)
    assert export() == exported
    assert not DeviceType.objects.get(name="A100").declared


@pytest.mark.slow
def test_more_than_a_thousand_members_can_be_exported(lab):
    User.objects.bulk_create(User(username=f"u{number}") for number in range(1100))
    added = User.objects.filter(username__startswith="u")
    Membership.objects.bulk_create(Membership(project=lab.project, user=user) for user in added)
    assert export().count("- user: u") == 1100
