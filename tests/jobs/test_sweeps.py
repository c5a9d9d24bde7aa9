import pytest
from django.core.exceptions import ValidationError

from jobs.models import Job
from tests.support.cluster_objects import node
from web.form.notation import parse_grids, show_grids


@pytest.fixture(autouse=True)
def one_node(lab):
    lab.load(node("a"))


def values(lab, array):
    found = lab.get("/jobs", array=array, order="oldest").json()["results"]
    return [job["sweepValues"] for job in found]


def test_a_grid_has_a_job_for_each_combination_and_a_list_has_each_grids(lab):
    grid = lab.submit(sweep={"LR": [0.1, "1e-4"], "BATCH": [32, 64]})
    assert values(lab, grid) == [{"BATCH": batch, "LR": lr} for batch in ("32", "64") for lr in ("0.1", "1e-4")]
    listed = lab.submit(sweep=[{"A": "x", "B": ["1", "2"]}, {"A": "y"}])
    assert values(lab, listed) == [{"A": "x", "B": "1"}, {"A": "x", "B": "2"}, {"A": "y"}]


def test_each_pod_has_its_jobs_values(lab):
    first = lab.submit(sweep={"LR": ["1", "2"]})
    second = Job.objects.get(array_index=1).pk
    lab.run_until(second, "running")
    variables = [lab.pods(job)[0]["spec"]["containers"][0]["env"] for job in (first, second)]
    assert [each["value"] for env in variables for each in env if each["name"] == "LR"] == ["1", "2"]


def test_copies_keep_their_values_and_a_new_sweep_replaces_the_indices(lab):
    first = lab.submit(sweep={"LR": ["1", "2"]})
    assert lab.post(f"/jobs/{first + 1}/clone").json()["sweepValues"] == {"LR": "2"}
    larger = lab.post(f"/jobs/{first + 1}/clone", {"sweep": {"LR": ["3", "4", "5"]}}).json()
    assert [each["LR"] for each in values(lab, larger["id"])] == ["3", "4", "5"]
    lab.post(f"/jobs/{first + 1}/cancel")
    lab.run_until(first + 1, "cancelled")
    assert "keeps its sweep" in lab.post(f"/jobs/{first}/resume", {"sweep": {"LR": ["2", "1"]}}).text
    assert values(lab, lab.post(f"/jobs/{first}/resume").json()["id"]) == [{"LR": "2"}]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"sweep": {"LR": "1,2"}}, "Write a list"),
        ({"sweep": [{"LR": [1]}] * 1999}, "too large"),
        ({"sweep": {"LR": []}}, "may not be empty"),
        ({"sweep": {"learning-rate": [1]}}, "letters, digits and underscores"),
        ({"sweep": {"BERTH_X": [1]}}, "set by Berth"),
        ({"sweep": {"HF_TOKEN": ["hf_" + "a1" * 15]}}, "as a secret"),
        ({"sweep": {name: list(range(50)) for name in "ABCDEFGH"}}, "at most 2000"),
        ({"sweep": {"LR": [1, 2]}, "arrayIndices": "0-2"}, "have the indices 0-1"),
    ],
)
def test_a_bad_sweep_is_refused_with_its_cause(lab, fields, words):
    reply = lab.post("/forecast", {"project": "vision", "deviceType": "T4", "devicesPerNode": 1, **fields})
    assert (reply.status_code, words in reply.text) == (400, True)


def test_the_forms_text_reads_back_what_it_shows():
    assert parse_grids("LR=0.1, 0.01 B=32\n\nM='a b'") == [{"LR": ["0.1", "0.01"], "B": ["32"]}, {"M": ["a b"]}]
    grids = [{"LR": ["1e-3", "2"]}, {"LAYERS": ["64,64", ""], "TEXT": ["a\u2028b"]}]
    assert parse_grids(show_grids(grids)) == grids
    assert parse_grids('L=[1,2],(3, 4) A="x, y",z') == [{"L": ["[1,2]", "(3, 4)"], "A": ["x, y", "z"]}]


@pytest.mark.parametrize("text", ["A=1,2,", "A=1,2,B=3", "A=[1,2", "A=1 A=2", "A=a b", 'A="x', "A="])
def test_unclear_text_is_refused(text):
    with pytest.raises(ValidationError):
        parse_grids(text)


def test_a_template_keeps_no_indices_that_would_cut_a_longer_sweep_short(lab):
    job = {"project": "vision", "deviceType": "T4", "devicesPerNode": 1, "name": "n", "image": "i", "command": "c"}
    saved = lab.post("/templates", {"name": "sweep", "job": job | {"sweep": {"LR": [1, 2]}}}).json()
    assert saved["job"]["arrayIndices"] is None
