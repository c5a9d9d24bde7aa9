import pytest
from django.contrib import admin
from django.contrib.auth.models import Permission

from accounts.models import Token, User
from jobs.models import Job
from quotas.models import Allocation
from resources.models import Cluster, DeviceType, Node
from tests.admin.conftest import address

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.mark.slow
def test_every_page_opens_and_keeps_text_as_text(lab, console):
    lab.start(name=MARKUP, command=f"echo '{MARKUP}'; sleep 86400", env={"KEY": "private-value"})
    lab.project.description = MARKUP
    lab.project.save()
    Token.objects.update(name=MARKUP)
    pages = ""
    for model, model_admin in admin.site._registry.items():
        rows = model_admin.get_queryset(console.client.get(address(model, "changelist")).wsgi_request)
        pages += console.text(model, "changelist") + "".join(map(console.text, rows[:2]))
        assert console.client.get(address(model, "changelist"), {"q": "研"}).status_code == 200
        assert console.client.get(address(model, "add")).status_code in (200, 403)
    assert "&lt;img src=x" in pages
    assert MARKUP not in pages
    assert "private-value" not in pages


def test_only_an_administrator_sees_or_names_a_kubeconfig(lab, console, tmp_path):
    path = str(tmp_path / "gone")
    console.save(lab.cluster, {"kubeconfig": path})
    lab.cluster.refresh_from_db()
    lab.collect()
    assert f"there is no kubeconfig at {path}" in console.text(Cluster, "changelist")

    staff = User.objects.create(username="staff", is_staff=True)
    staff.user_permissions.set(Permission.objects.all())
    console.client.force_login(staff)
    assert path not in console.text(lab.cluster) + console.text(Cluster, "changelist")
    console.save(lab.cluster, {"kubeconfig": str(tmp_path / "other"), "stop_timeout_seconds": 7})
    assert Cluster.objects.values_list("kubeconfig", "stop_timeout_seconds").get() == (path, 7)
    assert [console.client.get(address(model, "add")).status_code for model in (User, Token)] == [403, 403]


def test_a_discovered_type_is_declared_by_editing_its_devices_but_not_its_rule(console):
    device_type = DeviceType.objects.get()
    console.save(device_type, {"rule": "flexible"})
    assert DeviceType.objects.values_list("rule", "declared").get() == ("flexible", False)
    console.save(device_type, {"node_selector": '{"kubernetes.io/hostname": "n1"}'})
    assert DeviceType.objects.get().declared
    assert "8 of 8" in console.text(device_type)


def test_nodes_are_read_only_and_say_why_they_take_no_jobs(console):
    page = console.text(Node, "changelist")
    assert "T4: 8 of 8" in page
    assert "An administrator has cordoned the node." in page
    assert console.client.post(address(Node.objects.first()), {"name": "other"}).status_code == 403


def test_a_job_is_cancelled_and_then_gives_its_quota_back(lab, console):
    job = Job.objects.get(pk=lab.start(8))
    waiting = lab.job(lab.submit(8))
    assert waiting["reasons"][0]["message"] in console.text(Job, "changelist")
    assert "This job is not stopping" in console.act("abandon_pods", job).text
    console.act("cancel", job)
    assert lab.states(job.pk) == ["stopping"]
    console.act("abandon_pods", job)
    assert lab.states(job.pk) == ["cancelled"]
    assert not Allocation.objects.filter(closed_at=None).exists()
