from core.audit.models import Entry
from jobs.models import Volume
from tests.site.conftest import vision
from tests.site.test_grants import DATA, HOME, everything


def test_changes_are_recorded_as_the_site_files_and_a_repeat_leaves_nothing(lab, apply):
    Entry.objects.all().delete()
    apply(everything(), "--dry-run")
    assert not Entry.objects.exists()
    apply(everything())
    assert set(Entry.objects.values_list("actor_name", "source")) == {("", "site-file")}
    assert Entry.objects.get(object_repr="owner").changes == {
        "unix_user_id": [None, 1001],
        "unix_group_id": [None, 100],
    }
    Entry.objects.all().delete()
    apply(everything())
    assert not Entry.objects.exists()


def test_a_volume_is_changed_in_place(lab, apply):
    apply(vision(volumes=[HOME, DATA]))
    Entry.objects.all().delete()
    apply(vision(volumes=[HOME, {**DATA, "mountPath": "/sets"}]))
    assert Entry.objects.get().changes == {"mount_path": ["/data", "/sets"]}


def test_two_volumes_swap_their_mount_paths(lab, apply):
    apply(vision(volumes=[HOME, DATA]))
    apply(vision(volumes=[{**HOME, "mountPath": "/data"}, {**DATA, "mountPath": "/home/me"}]))
    assert dict(Volume.objects.values_list("name", "mount_path")) == {"home": "/data", "data": "/home/me"}
