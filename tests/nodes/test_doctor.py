"""`berth-admin doctor` runs the helper image on a real node."""

import pytest

from tests.nodes.site import NAMESPACE
from tests.support.nodes import BUSYBOX

pytestmark = pytest.mark.nodes


def finding(site, image):
    lines = site.admin("doctor", check=False, BERTH_HELPER_IMAGE=image).splitlines()
    (line,) = [line for line in lines if "The helper image" in line]
    return line


def test_it_tells_a_good_image_from_a_missing_one_and_from_one_without_busybox(site):
    assert finding(site, BUSYBOX).split()[0] == "ok"
    level, _, missing = finding(site, "lab.test/absent:1").strip().partition(" ")
    assert (level, "failed to resolve reference" in missing) == ("FAILED", True)
    other = site.registry.add("no-busybox", applets=["sh"], Env=["PATH=/nowhere"])
    assert finding(site, other).endswith("It has no busybox.")
    jobs = site.api.list(f"/apis/batch.volcano.sh/v1alpha1/namespaces/{NAMESPACE}/jobs")
    assert [job for job in jobs if "doctor" in job["metadata"]["name"]] == []
