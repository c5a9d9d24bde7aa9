import re

import pytest
from django.contrib import admin
from django.contrib.auth.models import Group
from django.db import connection

from accounts.models import Membership, Project, Token, User
from accounts.tokens import token_find
from quotas.models import ProjectCaps
from resources.models import Cluster, DeviceType, TaskState
from tests.admin.conftest import address
from tests.jobs.test_admission import at_once
from tests.support.lab import later
from tests.support.tabs import Tab


def test_a_new_user_gets_a_link_and_no_password(console):
    assert 'type="password"' not in console.text(User, "add")
    page = console.save(User, {"username": "研究员", "is_superuser": True})
    user = User.objects.get(username="研究员")
    assert (user.is_superuser, user.is_staff, user.has_usable_password()) == (True, True, False)
    link = re.search(r'value="(http[^"]+)"', page.text)[1]
    assert console.client.get(link, follow=True).context["validlink"]


def test_a_fresh_link_for_each_chosen_user(lab, console):
    assert console.act("make_links", lab.user(), lab.user("manager")).text.count("/set-password/") == 2


def test_a_name_that_differs_only_in_case_is_refused(console):
    # To MySQL it is the same name, so there Django's own check comes first.
    refusal = "already exists" if connection.vendor == "mysql" else "differs only in letter case from owner"
    assert refusal in console.save(User, {"username": "OWNER"}).text


def test_an_administrator_cannot_lock_themselves_out(lab, console):
    console.save(lab.user("admin"), {"is_superuser": None, "is_active": None, "email": "admin@example.com"})
    user = lab.user("admin")
    assert (user.is_superuser, user.is_active, user.email) == (True, True, "admin@example.com")
    assert console.client.post(address(user, "delete"), {"post": "yes"}).status_code == 403
    data = {"action": "delete_selected", "_selected_action": user.pk, "post": "yes"}
    assert console.client.post(address(User, "changelist"), data).status_code == 403


def test_groups_are_hidden():
    assert not admin.site.is_registered(Group)


def test_a_token_is_shown_once_and_can_be_revoked(lab, console):
    page = console.save(Token, {"user": lab.user().pk, "name": "ci", "days": 3})
    secret = re.search(r"berth_\w{48}", page.text)[0]
    token = token_find(secret)
    assert (token.user.username, token.name, Token.objects.count()) == ("owner", "ci", 1)
    later = console.text(token) + console.text(Token, "changelist")
    assert secret not in later
    assert token.digest not in later
    console.act("revoke", token)
    assert token_find(secret) is None


def test_a_project_needs_a_cluster(lab, console):
    for lacking in ({}, {"cluster_links-TOTAL_FORMS": 0}):
        assert console.save(Project, {"name": "new", **lacking}).context["errors"]
    console.save(Project, {"name": "new", "cluster_links-0-cluster": lab.cluster.pk, "caps-0-cpu_millis": "8"})
    project = Project.objects.get(name="new")
    assert (project.cluster_links.get().cluster, project.caps.cpu_millis) == (lab.cluster, 8000)


def test_caps_are_typed_as_quantities(lab, console):
    assert "Add a unit" in console.save(lab.project, {"caps-0-memory_bytes": "512"}).text
    console.save(lab.project, {"caps-0-cpu_millis": "64", "caps-0-memory_bytes": "512Gi"})
    assert ProjectCaps.objects.values_list("cpu_millis", "memory_bytes").get() == (64_000, 512 * 2**30)
    assert 'value="512Gi"' in console.text(lab.project)
    console.save(lab.project, {"caps-0-cpu_millis": ""})
    assert ProjectCaps.objects.values_list("cpu_millis", "memory_bytes").get() == (None, 512 * 2**30)


def test_a_member_quota_wakes_admission_and_shows_its_use(lab, console, django_capture_on_commit_callbacks):
    lab.start(2)
    task = TaskState.objects.get_or_create(cluster=lab.cluster, name="admit")[0]
    member = Membership.objects.get(user__username="owner")
    row = {"quotas-TOTAL_FORMS": 1, "quotas-0-device_type": DeviceType.objects.get().pk, "quotas-0-devices": 5}
    with django_capture_on_commit_callbacks(execute=True):
        console.save(member, row)
    task.refresh_from_db()
    assert task.run_requested
    assert "T4: 2 of 5" in console.text(member)
    assert "T4: 2 of 64" in console.text(Project, "changelist")


def test_a_project_quota_can_be_changed_and_removed(lab, console):
    assert "A quota is at most" in console.save(lab.project, {"quotas-0-devices": 10**7}).text
    console.save(lab.project, {"quotas-0-devices": 3})
    assert lab.project.quotas.get().devices == 3
    console.save(lab.project, {"quotas-0-DELETE": "on"})
    assert not lab.project.quotas.exists()


def test_a_project_with_unfinished_jobs_cannot_move(lab, console):
    lab.submit()
    page = console.save(lab.project, {"cluster_links-0-cluster": Cluster.objects.create(name="other").pk})
    assert "cannot move while it has unfinished jobs" in page.text
    assert lab.project.cluster_links.get().cluster == lab.cluster


@pytest.mark.parametrize("page", ["add", "changelist"])
def test_a_double_click_or_a_reload_leaves_the_link_that_is_shown_working(transactional_db, lab, client, page):
    tab = Tab(lab.user("admin"), address(User, page))
    if page == "add":
        data = tab.form("username") | {"username": "mei"}
    else:
        data = tab.form("action") | {"action": "make_links", "index": 0, "_selected_action": lab.user().pk}
    replies = [*at_once(lambda: tab.post(data), lambda: tab.post(data)), tab.post(data)]
    [link] = {re.search(r'value="(http[^"]+)"', reply.text)[1] for reply in replies}
    with later(120):
        assert "/set-password/" not in tab.post(data).text
        assert client.get(link, follow=True).context["validlink"]
