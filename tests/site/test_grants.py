import pytest

from jobs.models import Image, ProjectPolicy, Volume
from resources.models import DeviceType
from tests.site.conftest import T4, empty_the_database, vision
from tests.site.test_apply import export
from tests.support.cluster_objects import node

HOME = {"name": "home", "kind": "nfs", "server": "nas", "path": "/home", "mountPath": "/home/me", "perUser": True}
DATA = {"name": "data", "claim": "datasets", "mountPath": "/data", "readOnly": True}
POLICY = {"maxTimeLimitSeconds": 600, "imagePullSecrets": ["hub"], "capabilities": ["IPC_LOCK"], "runAsUser": 0}


def everything():
    return {
        **vision(policy=POLICY, volumes=[HOME, DATA]),
        "deviceTypes": [{**T4, "extraResources": {"rdma/hca": 1}, "runtimeClass": "nvidia", "tolerations": ["sku"]}],
        "users": [{"name": "owner", "uid": 1001, "gid": 100}],
        "images": [{"reference": "pytorch/pytorch:*", "deviceTypes": ["T4"]}, {"reference": "busybox"}],
    }


def test_what_the_file_grants_is_what_a_member_is_offered(lab, apply):
    apply(everything())
    options = lab.get("/projects/vision/options").json()
    assert [(each["name"], each["readOnly"], each["perUser"]) for each in options["volumes"]] == [
        ("data", True, False),
        ("home", False, True),
    ]
    assert {each["reference"]: each["deviceTypes"] for each in options["images"]} == {
        "busybox": [],
        "pytorch/pytorch:*": ["T4"],
    }
    assert (options["maxTimeLimitSeconds"], options["runAsUser"], options["runAsGroup"]) == (600, 1001, 100)
    assert DeviceType.objects.get().extra_resources == {"rdma/hca": 1}


def test_grants_apply_twice_and_survive_an_export(lab, apply):
    apply(everything())
    assert apply(everything()).startswith("Nothing changed.")
    exported = export()
    empty_the_database()
    apply(exported)
    assert (export(), ProjectPolicy.objects.get().capabilities) == (exported, ["IPC_LOCK"])


def test_what_a_project_no_longer_names_is_withdrawn_and_the_catalogue_stays(lab, apply):
    apply(everything())
    assert "removed volume home" in apply(vision(volumes=[DATA]))
    assert (Volume.objects.get().name, ProjectPolicy.objects.get().capabilities, Image.objects.count()) == (
        "data",
        [],
        2,
    )


def test_an_image_can_name_a_type_that_is_yet_to_be_discovered(lab, apply):
    lab.api.load([node("a", pool="L4")])
    apply({"images": [{"reference": "busybox", "deviceTypes": ["L4"]}]})
    assert Image.objects.get().device_types.get().name == "L4"


@pytest.mark.parametrize(
    ("site", "place"),
    [
        (vision(volumes=[{**DATA, "kind": "nfs"}]), "volumes[0].server"),
        (vision(volumes=[{**HOME, "path": "/a/../etc"}]), "volumes[0].path"),
        (vision(volumes=[{**DATA, "mountPath": "/dev/shm"}]), "volumes[0].mountPath"),
        (vision(volumes=[DATA, {**DATA, "name": "twin"}]), "volumes[1]"),
        (vision(policy={"defaultTimeLimitSeconds": 9, "maxTimeLimitSeconds": 8}), "policy.defaultTimeLimitSeconds"),
        (vision(policy={"tolerations": ["not a key"]}), "policy.tolerations"),
        ({"deviceTypes": [{**T4, "extraResources": {"cpu": 1}}]}, "extraResources"),
        ({"images": [{"reference": "hub.example.com*"}]}, "images[0].reference"),
        ({"images": [{"reference": "busybox", "deviceTypes": ["T5"]}]}, "images[0].deviceTypes"),
    ],
)
def test_a_mistake_names_its_path(lab, refused, site, place):
    assert any(place in problem for problem in refused(site))
