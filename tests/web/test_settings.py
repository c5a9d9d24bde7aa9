"""The form's folded sections, and what is remembered or cloned."""

import html
import re
from html.parser import HTMLParser

import pytest
import yaml

from accounts.secrets import secret_set
from jobs.models import Image, Job, ProjectPolicy, Volume
from jobs.spec.serializers import JobBody, copy_job_body
from resources.models import DeviceType
from tests.support.cluster_objects import NPU, node
from tests.web.test_form import NEVER, NOW, QUEUE, buttons, form
from web.form.draft import PICKED
from web.form.fields import FIELDS

pytestmark = pytest.mark.usefixtures("two_nodes")

EVERYTHING = {
    "name": "<b>all</b>",
    "command": "\necho a\n  echo b\n",
    "batch": {
        **{"system": "pbs", "runOn": "first-node", "tasksPerNode": 2, "tasks": 3, "arguments": ["a b", "", "it's"]},
        **{"output": "%x.out", "error": "my %j.err", "signalScriptOnly": True},
    },
    "cpu": "2",
    "memory": "4Gi",
    "sharedMemory": "1Gi",
    "disk": "30Gi",
    "env": {"PLAIN": ' "a"=b ', "LINES": "a\r\nB=c\n", "EMPTY": ""},
    "secrets": ["TOKEN"],
    "framework": "tensorflow",
    "parameterServers": 1,
    "parameterServerCpu": "1",
    "parameterServerMemory": "1Gi",
    "gitRepository": "https://example.com/team/code.git",
    "gitRevision": "v1.2",
    "gitSecret": "TOKEN",
    "workingDirectory": "/srv/my code",
    "requirements": "my requirements.txt",
    "setup": "\nexport A=1\n  echo <b>\n",
    "volumes": ["work"],
    "runAsUser": 0,
    "runAsGroup": 1234,
    "nodeSelector": {"kubernetes.io/arch": "amd64"},
    "avoidNodes": ["gone-1", "gone-2"],
    "tolerations": ["example.com/reserved"],
    "topologyKey": "kubernetes.io/arch",
    "timeLimitSeconds": 93784,
    "totalTimeSeconds": 200000,
    "signalBeforeSeconds": 300,
    "signal": "USR2",
    "retries": 3,
    "requeue": True,
    "emailOn": ["start", "failure"],
    "ports": [7860, 80],
    "priority": -2,
    "preemptible": True,
}
NOT_REMEMBERED = ("dependencies", "sweep", "arrayIndices", "arrayMaxRunning", "codeSnapshot", "resumeFrom")
OF_A_SESSION = ("application", "idleTimeoutSeconds", "tensorboardJobs")


class Filled(HTMLParser):
    """Collects what a browser would post from the untouched job form."""

    def __init__(self, reply):
        super().__init__()
        self.values, self._open = {}, None
        self.feed(reply.text.partition('id="job-form"')[2].partition("</form>")[0])

    def handle_starttag(self, tag, attributes):
        own = dict(attributes)
        if tag == "input" and "name" in own and (own["type"] not in ("radio", "checkbox") or "checked" in own):
            self.values.setdefault(own["name"], []).append(own["value"])
        elif tag == "select":
            self._select = own["name"]
        elif tag == "option" and "selected" in own and "value" in own:
            self.values[self._select] = [own["value"]]
        elif tag == "textarea" or "selected" in own:
            self._open = own.get("name") or self._select

    def handle_data(self, text):
        if self._open:
            self.values[self._open], self._open = [text.removeprefix("\n").replace("\n", "\r\n")], None


@pytest.fixture
def granted(lab):
    for name, options in {"data": {"read_only": True}, "work": {"per_user": True}}.items():
        Volume.objects.create(project=lab.project, name=name, claim=name, mount_path=f"/{name}", **options)
    ProjectPolicy.objects.create(project=lab.project, tolerations=["example.com/reserved"], allow_preemptible=True)
    secret_set(user=lab.user(), name="TOKEN", value="hush")


def errors(reply):
    return reply.context["draft"].errors


def opened(reply):
    return re.findall(r'<details id="section-(\w+)" open', reply.text)


def test_the_form_has_every_field_of_the_api():
    assert {name.partition(".")[0] for name in (*FIELDS, *PICKED)} == set(JobBody().fields)
    parts = {"share.cores", "share.memory", *(f"batch.{part}" for part in EVERYTHING["batch"])}
    assert {*EVERYTHING, *NOT_REMEMBERED, *OF_A_SESSION, "image", *parts} - {"batch"} == set(FIELDS)


@pytest.mark.parametrize("remembered", [True, False], ids=["remembered", "cloned"])
@pytest.mark.parametrize(
    "fields", [EVERYTHING, {}, {"volumes": []}, {"volumes": ["data", "work"]}], ids=["all", "few", "none", "named"]
)
def test_a_job_comes_back_through_the_form_unchanged(lab, granted, visit, fields, remembered):
    if remembered:
        fields = {
            name: value for name, value in fields.items() if name not in ("cpu", "memory", "sharedMemory", "batch")
        }
    original = Job.objects.get(pk=lab.submit(1, 2, **fields))
    client = visit()
    values = Filled(client.get("/new" if remembered else f"/jobs/{original.pk}/clone")).values
    refreshed = client.post("/new/preview", values)
    assert (errors(refreshed), opened(refreshed)) == ({}, ["batch", "amounts"] if "cpu" in fields else [])
    assert client.post("/new", values).status_code == 302
    assert copy_job_body(Job.objects.exclude(pk=original.pk).get(), by=lab.user()) == copy_job_body(
        original, by=lab.user()
    )


def test_a_teammates_clone_names_the_secrets_that_they_lack(lab, granted, visit):
    reply = visit("teammate").get(f"/jobs/{lab.submit(**EVERYTHING)}/clone")
    assert (set(errors(reply)), opened(reply)) == ({"secrets", "gitSecret"}, ["batch", "amounts", "code", "secrets"])
    assert Filled(reply).values["secrets"] == ["TOKEN"]
    assert visit("outsider").get(f"/jobs/{Job.objects.get().pk}/clone").status_code == 404


def test_an_image_for_another_type_is_marked_and_the_counts_stay(lab, visit):
    lab.load(node("n", pool="ascend", resource=NPU))
    Image.objects.create(reference="arm/only").device_types.set(DeviceType.objects.filter(kind="npu"))
    Image.objects.create(reference="any/*")
    reply = visit().post("/new/preview", form(image="arm/only", avoidNodes="a"))
    assert "does not run on T4" in errors(reply)["image"][0]
    assert (buttons(reply)[3], buttons(reply)[4], reply.context["forecast"]) == (NOW, QUEUE, None)
    assert re.findall(r'<option value="(\w+/\w*)"', reply.text) == ["any/"]


def test_a_catalogue_without_patterns_is_a_select(lab, visit):
    ProjectPolicy.objects.create(project=lab.project, catalogue_only=True)
    Image.objects.create(reference="busybox")
    assert '<select id="input-image"' in visit().get("/new").text
    Image.objects.create(reference="team/*")
    assert 'list="suggestions-image"' in visit().get("/new").text


def test_placement_shapes_the_verdict_and_half_typed_code_does_not(visit):
    reply = visit().post("/new/preview", form(avoidNodes="a, b", gitRepository="https:/", gitRevision="main"))
    assert errors(reply) == {}
    assert reply.context["forecast"]["verdict"] in (QUEUE, NEVER)


def test_an_error_opens_its_section_and_names_the_item(visit):
    reply = visit().post("/new/preview", form(avoidNodes="a, Not_A_Node", retries="2"))
    assert opened(reply) == ["placement"]
    assert errors(reply)["avoidNodes"][0].startswith("Not_A_Node: ")
    assert 'Retries <span class="value">2</span>' in reply.text


def test_parameter_servers_count_only_for_tensorflow(visit):
    assert 'id="field-parameterServers" >' in visit().post("/new/preview", form(framework="tensorflow")).text
    fields = form(framework="pytorch", parameterServers="2")
    assert 'id="field-parameterServers" hidden' in visit().post("/new/preview", fields).text
    visit().post("/new", fields)
    assert (Job.objects.get().framework, Job.objects.get().parameter_servers) == ("pytorch", 0)


def test_the_framework_is_unfolded_for_a_distributed_job(visit):
    assert '<details id="section-framework"' in visit().get("/new").text
    assert '<fieldset id="section-framework"' in visit().post("/new/preview", form(kind="distributed")).text


def test_it_says_where_output_goes_or_that_it_is_collected(granted, visit):
    assert "/work/berth-jobs/&lt;job id&gt;" in visit().get("/new").text
    ticks = {"volumes": "data", "volumesOffered": "data, work"}
    assert "Berth keeps those in" in visit().post("/new/preview", form(volumesOf="vision", **ticks)).text
    assert "Berth keeps those in" not in visit().post("/new/preview", form(volumesOf="speech", **ticks)).text


def test_the_policy_sets_the_placeholder_and_takes_away_a_fixed_id(lab, visit):
    lab.submit(runAsUser=5)
    limits = {"default_time_limit_seconds": 5400, "max_time_limit_seconds": 7200}
    ProjectPolicy.objects.create(project=lab.project, run_as_user=1000, **limits)
    reply = visit().get("/new")
    assert 'name="timeLimitSeconds" placeholder="1h 30m"' in reply.text
    assert (errors(reply), {"runAsUser", "runAsGroup"} & set(Filled(reply).values)) == ({}, {"runAsGroup"})
    assert "longest time limit is 2 h" in visit().post("/new/preview", form(timeLimitSeconds="1d")).text


@pytest.mark.slow
def test_nonsense_in_any_field_gets_the_form_back(visit):
    client = visit()
    for name in FIELDS:
        fields = form(**{"framework": "tensorflow", "volumesOf": "vision", name: "A:=²\0"})
        assert client.post("/new/preview", fields).status_code == 200
        assert name in errors(client.post("/new", fields))


def test_the_yaml_is_previewed_or_what_is_missing_is_named(visit):
    reply = visit().post("/new/yaml", form(command="echo '</pre>'"))
    manifest = yaml.safe_load(html.unescape(re.search(r"<pre[^>]*>(.*?)</pre>", reply.text, re.DOTALL)[1]))
    assert (manifest["kind"], "</pre>" in str(manifest)) == ("Job", True)
    assert "<strong>Image</strong>" in visit().post("/new/yaml", form(image="")).text
    assert "more than your quota" in visit().post("/new/yaml", form(devicesPerNode=17)).text
    assert not Job.objects.exists()


def test_the_job_page_shows_every_setting(lab, granted, visit):
    text = html.unescape(visit().get(f"/jobs/{lab.submit(**EVERYTHING)}").text)
    spelt_out = ["TensorFlow", "1 d 2 h 3 min 4 s", "gone-1, gone-2", "kubernetes.io/arch=amd64", "User id", "1234"]
    as_typed = [value for name, value in EVERYTHING.items() if isinstance(value, str) and name != "framework"]
    assert [each for each in [*spelt_out, *as_typed, "example.com/reserved", "<dd>work"] if each not in text] == []
