"""Shared types as a site file declares them and an API client uses them."""

import json
import re
from io import StringIO

import pytest
from django.core.management import call_command

from sharing.plugins import PLUGIN_NAMES
from tests.support.cluster_objects import RESOURCES, shared_node
from tests.support.lab import codes, job_body

pytestmark = pytest.mark.parametrize("plugin", PLUGIN_NAMES)

SHARE = {"deviceType": "S", "share": {"cores": 20, "memory": "2Gi"}}


@pytest.fixture
def site(lab, plugin, tmp_path):
    declared = {"name": "S", "kind": "gpu", "resource": RESOURCES[plugin], "nodeSelector": {"gpuType": "S"}}
    project = {
        "name": "vision",
        "cluster": "main",
        "quotas": {"S": {"devices": 2, "cores": 100, "memory": "16Gi"}},
        "members": [{"user": "owner", "quotas": {"S": {"memory": "6Gi"}}}, {"user": "teammate"}],
    }
    path = tmp_path / "site.json"
    path.write_text(json.dumps({"deviceTypes": [declared | {"sharing": plugin}], "projects": [project]}))
    call_command("apply", str(path), stdout=StringIO())
    lab.api.load([shared_node("a", plugin)])
    lab.collect()
    return lab


def test_the_long_form_holds_each_member_to_the_charge(site):
    site.start(2, **SHARE)
    assert [codes(site.forecast(count, **SHARE)) for count in (1, 2)] == [[], ["quota_in_use"]]
    assert codes(site.forecast(1, deviceType="S")) == ["over_quota"]
    site.start(2, user="teammate", **SHARE)
    assert codes(site.forecast(2, user="teammate", **SHARE)) == ["quota_in_use"]


def test_no_guard_hides_the_cards_that_the_plugin_hands_out(site):
    def visible(count):
        (pod,) = site.pods(site.start(count, **SHARE))
        return [each["value"] for each in pod["spec"]["containers"][0]["env"] if "NVIDIA_VISIBLE" in each["name"]]

    assert (visible(1), visible(0)) == ([], ["void"])


def test_the_planners_own_names_reach_no_reply_or_page(site, client):
    running = site.start(2, user="teammate", deviceType="S", share={"cores": 10, "memory": "7Gi"})
    waiting = site.submit(2, **SHARE)
    site.step()
    asked = job_body(2, deviceType="S", share={"cores": 5, "memory": "1Gi"})
    replies = [site.post(path, asked) for path in ("/forecast", "/manifest")]
    replies += [site.get(path) for path in ("/inventory", "/quotas", "/queue", "/jobs", f"/jobs/{running}")]
    client.force_login(site.user("admin"))
    replies += [client.get(path) for path in (f"/jobs/{running}", f"/jobs/{waiting}", "/queue", "/cluster")]
    assert {reply.status_code for reply in replies} == {200}
    text = "".join(reply.content.decode() for reply in replies) + json.dumps(site.volcano_jobs())
    assert not re.findall(r"#(?:card\d|ring\d|slots|cores|memory)", text)
