import pytest
from django.contrib.auth.models import Permission
from django.core.files.uploadedfile import SimpleUploadedFile

from accounts.models import Membership, User
from core.audit.models import Entry
from quotas.models import MemberQuota, ProjectQuota
from resources.models import Cluster, DeviceType
from tests.admin.conftest import address
from tests.support.lab import later

IMPORT = "/admin/quotas/projectquota/import/"
FILE = "project,user,deviceType,limit\nvision,,T4,16\nvision,owner,T4,2\n"


def upload(console, text):
    return console.client.post(IMPORT, {"file": SimpleUploadedFile("quotas.csv", text.encode())})


def confirm(console, preview):
    return console.client.post(IMPORT, {"previewed": preview.context["previewed"]}, follow=True)


def test_every_list_shows_limits_beside_use(lab, console):
    lab.set_quota(100, user="owner")
    lab.start(2)
    lab.collect()
    for model in (ProjectQuota, MemberQuota, Membership):
        assert "2 of 64" in console.text(model, "changelist")
    assert "T4: 2 of 64" in console.text(lab.user())
    assert "T4: 6 of 16" in console.text(Cluster, "changelist")


def test_a_quota_is_added_from_its_own_list(lab, console):
    row = {"membership": lab.user().memberships.get().pk, "device_type": DeviceType.objects.get().pk, "devices": 3}
    console.save(MemberQuota, row)
    assert "already exists" in console.save(MemberQuota, row).text
    console.save(MemberQuota.objects.get(), {"devices": 4})
    assert MemberQuota.objects.get().devices == 4


def test_an_import_is_previewed_and_then_applied(console):
    preview = upload(console, FILE)
    assert "limit: 64 → 16" in preview.text
    assert ProjectQuota.objects.get().devices == 64
    assert "2 quotas were changed." in confirm(console, preview).text
    assert (ProjectQuota.objects.get().devices, MemberQuota.objects.get().devices) == (16, 2)
    assert list(Entry.objects.values_list("actor_name", "source")[:2]) == [("admin", "import")] * 2
    again = upload(console, FILE).text
    assert "Unchanged: 2." in again
    assert "Apply these changes" not in again


def test_a_change_after_the_preview_brings_a_new_preview(lab, console):
    preview = upload(console, FILE)
    lab.set_quota(32)
    again = confirm(console, preview)
    assert "changed since the preview" in again.text
    assert "limit: 32 → 16" in again.text
    assert not MemberQuota.objects.exists()
    assert "2 quotas were changed." in confirm(console, again).text


def test_an_old_or_altered_preview_is_refused(console):
    preview = upload(console, FILE)
    assert "has expired" in console.client.post(IMPORT, {"previewed": f"x{preview.context['previewed']}"}).text
    with later(25 * 3600):
        assert "has expired" in confirm(console, preview).text
    assert not MemberQuota.objects.exists()


def test_what_a_file_says_stays_text(console):
    refused = upload(console, f"{FILE}<b>x</b>,,T4,1\n").text
    assert "Row 4, project: There is no project named &lt;b&gt;x&lt;/b&gt;." in refused
    assert "ignored: &lt;b&gt;" in upload(console, FILE.replace("limit", "limit,<b>")).text


@pytest.mark.parametrize("page", ["import", "export-csv", "export-xlsx"])
def test_import_and_export_are_for_administrators(console, page):
    path = f"{address(MemberQuota, 'changelist')}{page}/"
    assert console.client.get(path).status_code == 200
    staff = User.objects.create(username="staff", is_staff=True)
    staff.user_permissions.set(Permission.objects.all())
    console.client.force_login(staff)
    assert console.client.get(path).status_code == 403
