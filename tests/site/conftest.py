import json
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from accounts.models import Project, User
from berth.site.models import LastApplied
from berth.site.schema import site_export
from core.audit.models import Entry
from jobs.models import Image
from resources.models import Cluster, DeviceType

T4 = {"name": "T4", "kind": "gpu", "resource": "nvidia.com/gpu", "nodeSelector": {"gpuType": "T4"}}


def vision(**keys):
    """Returns a site that declares T4 and gives the lab's project these keys."""
    return {"deviceTypes": [T4], "projects": [{"name": "vision", "cluster": "main", "quotas": {"T4": 8}, **keys}]}


def empty_the_database():
    for model in (Image, Project, User, DeviceType, Cluster, LastApplied, Entry):
        model.objects.all().delete()


@pytest.fixture
def apply(db, tmp_path):
    """Applies a dict, text or bytes, and returns what the command printed."""

    def run(site, *options):
        text = json.dumps(site, indent=1) if isinstance(site, dict) else site
        (tmp_path / "site").write_bytes(text if isinstance(text, bytes) else text.encode())
        printed = StringIO()
        call_command("apply", str(tmp_path / "site"), *options, stdout=printed, stderr=printed)
        return printed.getvalue()

    return run


@pytest.fixture
def refused(apply):
    """Returns the problems of a file, after checking that it changed nothing."""

    def run(site, *options):
        before = site_export()
        with pytest.raises(CommandError) as caught:
            apply(site, *options)
        assert site_export() == before
        return [line.strip() for line in str(caught.value).splitlines()[1:]]

    return run
