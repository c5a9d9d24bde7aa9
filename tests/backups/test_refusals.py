import json
import time
from datetime import timedelta

import pytest
from django.core.management import CommandError
from django.utils import timezone

from accounts.models import User
from jobs.models import Job
from resources.models import TaskState
from tests.backups.conftest import admin, lose_the_database
from tests.support.cluster_objects import node

pytestmark = pytest.mark.django_db(transaction=True)


def refusal(*arguments):
    with pytest.raises(CommandError) as caught:
        admin(*arguments)
    return str(caught.value)


def test_nothing_is_overwritten_and_only_a_whole_backup_with_its_key_is_restored(use_new_home, tmp_path, monkeypatch):
    folder = tmp_path / "my backup?"
    assert "no users and no clusters" in refusal("backup", folder)
    User.objects.create(username="someone")
    monkeypatch.setenv("BERTH_SECRET_KEY", "the-key-of-first")
    assert "inside the log storage" in refusal("backup", tmp_path / "first" / "logs" / "backup")
    assert "does not hold BERTH_SECRET_KEY" in admin("backup", folder)
    assert (folder.stat().st_mode & 0o777, (folder / "secret-key").exists()) == (0o700, False)
    assert "exists already" in refusal("backup", folder)
    assert "No backup was made" in refusal("backup", folder / "backup.json" / "below")
    assert "in use" in refusal("restore", folder)

    lose_the_database()
    use_new_home("second")
    assert "not a whole backup" in refusal("restore", tmp_path)
    contents = json.loads(whole := (folder / "backup.json").read_text())
    for change, complaint in (
        ({"database_sha256": "0"}, "is damaged"),
        ({"database": "other"}, "only to SQLite"),
        ({"migrations": [["jobs", "9999_next"]]}, "newer release"),
    ):
        (folder / "backup.json").write_text(json.dumps(contents | change))
        assert complaint in refusal("restore", folder)
    (folder / "backup.json").write_text(whole)
    assert "another secret key" in refusal("restore", folder)
    assert not User.objects.exists()
    assert "Held" not in admin("restore", folder, "--without-key", "--exact")
    assert User.objects.get().username == "someone"


def test_a_cluster_that_cannot_be_read_is_not_taken_for_an_empty_one(lab, stopped_site):
    lab.load(node("a"))
    running, queued = lab.start(8), lab.submit()
    lab.set_cluster(kubeconfig="/nonexistent")
    assert "Cannot read the cluster main" in refusal("reconcile", "--skip-ids=0")
    assert (lab.states(running, queued), Job.objects.filter(held=True).count()) == (["running", "queued"], 2)


def test_a_site_that_is_running_is_not_reconciled(lab, monkeypatch):
    TaskState.objects.create(cluster=lab.cluster, name="watch", leased_until=timezone.now() + timedelta(minutes=1))
    monkeypatch.setattr(time, "sleep", lambda _: TaskState.objects.update(completed_at=timezone.now()))
    assert "Berth is running" in refusal("reconcile")
    monkeypatch.setattr(time, "sleep", lambda _: None)  # The lease came with the backup.
    assert "The next job" in admin("reconcile", "--skip-ids=0")
