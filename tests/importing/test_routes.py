"""The API and the form share one parser."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client

from jobs.models import Job
from tests.importing.helpers import script
from tests.support.cluster_objects import node

SCRIPT = script("SBATCH", "-J first -A vision ;; --gres=gpu:t4:3 ;; -t 90 ;; -o <b>.log")


@pytest.fixture(autouse=True)
def nodes(lab):
    lab.load(node("a", 8), node("b", 8))


def upload(lab, path, content, **headers):
    body = {"file": SimpleUploadedFile("file", content)}
    return lab.client().post(f"/api/v1{path}", body, format="multipart", headers=headers)


def import_in_form(lab, **fields):
    client = Client()
    client.force_login(lab.user())
    return client.post("/new/import", {"project": "vision", "deviceType": "T4", "image": "mine", **fields})


def test_a_parsed_script_can_be_submitted_and_cloned_as_it_is(lab):
    answer = lab.post("/scripts/parse", {"script": SCRIPT}).json()
    assert [(each["line"], each["code"]) for each in answer["warnings"]] == [(5, "ignored")]
    assert not Job.objects.exists()
    first = lab.post("/jobs", answer["job"] | {"image": "busybox"}).json()
    clone = lab.post(f"/jobs/{first['id']}/clone").json()
    expected = {"project": "vision", "deviceType": "T4", "devicesPerNode": 3, "timeLimitSeconds": 5400}
    assert clone.items() >= {**expected, "command": SCRIPT, "batch": answer["job"]["batch"]}.items()


def test_an_upload_is_read_as_its_text_is(lab):
    uploaded = upload(lab, "/scripts/parse", SCRIPT.replace("\n", "\r\n").encode("utf-16"))
    assert uploaded.json() == lab.post("/scripts/parse", {"script": SCRIPT}).json()


def test_names_are_looked_up_only_among_the_callers_own(lab):
    answer = lab.post("/scripts/parse", {"script": SCRIPT}, "outsider").json()
    assert not {"project", "deviceType"} & answer["job"].keys()
    assert "T4" not in str(answer["warnings"])


def test_the_size_of_the_nodes_spreads_a_total(lab):
    assert lab.post("/scripts/parse", {"script": "#SBATCH --gpus=16\nls"}).json()["job"]["nodes"] == 2


def test_problems_name_their_lines_in_the_callers_language(lab):
    reply = upload(lab, "/job-files/parse", b"name: a\nnodse: 2", **{"Accept-Language": "zh-Hans"})
    assert (reply.status_code, reply.json()["code"], reply.json()["faults"][0]["line"]) == (400, "invalid_file", 2)
    assert reply.json()["detail"].startswith("第 2 行")


@pytest.mark.parametrize("body", [{}, {"script": ""}, {"script": ["a"]}, {"scirpt": "ls"}, {"file": "ls"}])
def test_a_body_without_a_script_is_invalid(lab, body):
    assert lab.post("/scripts/parse", body).json()["code"] == "invalid"


def test_the_form_is_filled_in_and_keeps_what_the_script_does_not_say(lab):
    page = import_in_form(lab, script=SCRIPT, gitRevision="main", cpu="64")
    values = page.context["draft"].values
    assert values.items() >= {"name": "first", "image": "mine", "gitRevision": "main", "batch.system": "slurm"}.items()
    assert "cpu" not in values
    assert "Line 5: --output=&lt;b&gt;.log" in page.text


def test_the_form_does_not_move_an_imported_size_to_one_that_is_on_offer(lab):
    page = import_in_form(lab, script="#SBATCH -N 2 --gres=gpu:3\nls")
    size = page.context["picker"].size
    assert (size.nodes, size.devices, page.context["forecast"]["verdict"]) == (2, 3, "refused")


def test_a_job_file_fills_in_the_form_and_a_closed_type_is_pointed_out(lab):
    page = import_in_form(lab, scriptFile=SimpleUploadedFile("sweep.YAML", b"deviceType: H100\nretries: 2"))
    assert page.context["draft"].values.items() >= {"name": "sweep", "retries": "2"}.items()
    assert "H100 is not open to you" in page.text


def test_a_refused_script_loses_neither_itself_nor_the_form(lab):
    page = import_in_form(lab, script="#SBATCH -N 2-4\nls </textarea>", name="typed")
    assert "Line 1: --nodes=2-4" in page.text
    assert "ls &lt;/textarea&gt;" in page.text
    assert page.context["draft"].get("name") == "typed"


@pytest.mark.parametrize("directive", ["#PBS -l select=1:ngpus=1:host=a", "#PBS -l nodes=a:gpus=1", "#SBATCH -w a"])
def test_a_named_node_pins_the_job_and_tells_its_type(lab, directive):
    job = lab.post("/scripts/parse", {"script": f"{directive}\nls"}).json()["job"]
    assert (job["nodeSelector"], job["deviceType"]) == ({"kubernetes.io/hostname": "a"}, "T4")


def test_the_form_submits_all_that_a_script_says_and_points_to_its_folder(lab):
    directives = "-N 2 -n 3 --gres=gpu:8 -o %j.out -e %j.err --signal=B:USR2 --requeue --mail-type=BEGIN,END"
    script = f"#!/bin/bash\n#SBATCH -J x {directives}\nsrun python train.py\n"
    page = import_in_form(lab, script=script, framework="pytorch")
    assert "The script names train.py" in page.text
    parsed, spec = lab.post("/scripts/parse", {"script": script}).json()["job"], page.context["draft"].job_spec()
    assert (spec.batch, spec.framework, spec.requeue, spec.email_on) == (parsed["batch"], "", True, ["start", "end"])


def test_a_model_matches_only_open_types_and_an_exact_name_only_itself(lab):
    def names(word, user="owner"):
        return lab.get("/device-types/match", user, name=word).json()["names"]

    assert [names("t4"), names("gpu-t4"), names("T4"), names("a100")] == [["T4"], ["T4"], ["T4"], []]
    assert names("t4", "admin") == []
