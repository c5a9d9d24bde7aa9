import pytest
import yaml

from jobs.models import Job
from resources.models import Cluster
from tests.site.conftest import vision
from tests.site.test_apply import export
from tests.site.test_grants import DATA, HOME
from tests.support.cluster_objects import node

EAST, WEST = {"cluster": "east", "namespace": "ml", "queue": "guests"}, {"cluster": "west"}


@pytest.fixture(autouse=True)
def clusters(lab):
    return [Cluster.objects.create(name=name) for name in ("east", "west")]


def places(lab):
    return [(link.cluster.name, *link.namespace_and_queue) for link in lab.project.cluster_links.all()]


def test_overflow_clusters_and_where_volumes_are_survive_an_export(lab, apply):
    printed = apply(vision(furtherClusters=[WEST, EAST], volumes=[HOME, {**DATA, "alsoIn": ["east"]}]))
    assert "created further cluster west" in printed
    own = ("berth-vision", "berth-vision")
    assert places(lab) == [("main", *own), ("west", *own), ("east", "ml", "guests")]
    options = lab.get("/projects/vision/options").json()
    assert options["clusters"] == ["main", "west", "east"]
    assert {each["name"]: each["clusters"] for each in options["volumes"]} == {
        "data": ["main", "east"],
        "home": ["main"],
    }

    exported = export()
    project = next(each for each in yaml.safe_load(exported)["projects"] if each["name"] == "vision")
    assert (project["furtherClusters"], project["volumes"][0]["alsoIn"]) == ([WEST, EAST], ["east"])
    assert "removed further cluster east" in apply(vision())
    assert places(lab) == [("main", *own)]
    apply(exported)
    assert export() == exported


def test_with_jobs_open_clusters_can_be_reordered_but_not_taken_from_under_them(lab, apply, refused, clusters):
    lab.load(node("a"))
    apply(vision(furtherClusters=[EAST, WEST]))
    Job.objects.filter(pk=lab.submit()).update(cluster=clusters[0])
    assert "furtherClusters: east, west → west, east" in apply(vision(furtherClusters=[WEST, EAST]))
    assert "furtherClusters: The project has unfinished jobs in east (1)" in refused(vision(furtherClusters=[WEST]))[0]
    swapped = vision(cluster="east", furtherClusters=[{"cluster": "main"}])
    assert "cluster: The project cannot move" in refused(swapped)[0]
    apply(vision(furtherClusters=[EAST]))

    lab.post(f"/jobs/{Job.objects.get().pk}/cancel")
    apply(swapped)
    assert [name for name, *_ in places(lab)] == ["east", "main"]


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        (
            {"furtherClusters": [{"cluster": "eas"}]},
            "[0].cluster: There is no cluster of this name. Did you mean east?",
        ),
        ({"furtherClusters": [{"cluster": "main"}]}, "furtherClusters: main is listed twice."),
        ({"furtherClusters": [WEST, WEST]}, "[1].cluster: west is already named"),
        ({"furtherClusters": [{**WEST, "namespace": "No good"}]}, "furtherClusters[0].namespace"),
        ({"furtherClusters": [{"queue": "guests"}]}, "[0].cluster: This key is required."),
        ({"volumes": [{**DATA, "alsoIn": ["north"]}]}, "alsoIn: There is no cluster of this name."),
    ],
)
def test_a_mistake_is_reported_at_its_path(refused, keys, problem):
    (reported,) = refused(vision(**keys))
    assert problem in reported
