import csv
import io

import jsonschema
import openpyxl
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from drf_spectacular.generators import SchemaGenerator

from core.audit.models import Entry
from quotas.import_export.importing import load_quotas, plan_import
from quotas.models import ProjectQuota
from tests.quotas.files import HEADINGS
from tests.support.cluster_objects import node

LONG_HEADINGS = "cores,memory,memberDefaultCores,memberDefaultMemory"
RISKY_NAMES = ["+1+1", "-2+3", "@SUM", "=1+1", "007", "1e5"]


@pytest.fixture(autouse=True)
def two_types(lab):
    lab.load(node("a"), node("b", pool="L4"), limit=8)
    lab.set_quota(2, user="owner")


def send(lab, content, user="admin", path="/api/v1/quotas/import", **fields):
    file = SimpleUploadedFile("quotas", content if isinstance(content, bytes) else (HEADINGS + content).encode())
    return lab.client(user).post(path, {"file": file, **fields}, format="multipart")


def export(lab, file_type):
    return lab.get("/quotas/export", "admin", type=file_type).content


def limits():
    return {"/".join(key): quota.devices for key, quota in load_quotas().items()}


def test_a_file_sets_adds_and_removes_and_leaves_the_rest(lab):
    reply = send(lab, "VISION,,t4,16.0,4\nvision,Owner,T4,,\nvision,teammate,T4,0,\nspeech,,T4,1,\nvision,manager,T4,,")
    assert (reply.json()["applied"], len(reply.json()["changes"]), reply.json()["unchanged"]) == (True, 4, 1)
    assert limits() == {"vision//T4": 16, "vision//L4": 8, "vision/teammate/T4": 0, "speech//T4": 1}
    assert lab.get("/quotas").json()["results"][0]["quotas"][1]["limit"] == 4
    removal = Entry.objects.get(source="import", object_repr="vision / owner / T4")
    assert (removal.actor_name, removal.changes["devices"]) == ("admin", [2, None])


def test_a_column_that_is_left_out_stays_and_an_unknown_one_is_named(lab):
    ProjectQuota.objects.update(member_devices=3)
    reply = send(lab, b"project,user,deviceType,limit,Notes\nvision,,T4,8,ask Li").json()
    assert (reply["changes"], reply["ignoredColumns"]) == ([], ["Notes"])


def test_a_dry_run_changes_nothing_and_its_fingerprint_binds_the_import(lab):
    before, rows = limits(), "vision,,T4,4,\nvision,,L4,8,"
    preview = send(lab, rows, dryRun=True).json()
    assert preview["changes"][0]["differences"] == [{"column": "limit", "old": 8, "new": 4}]
    assert (preview["applied"], limits()) == (False, before)
    lab.set_quota(9, device_type="L4")
    for fingerprint, code in ((preview["fingerprint"], "changed_meanwhile"), ("", "invalid")):
        assert send(lab, rows, fingerprint=fingerprint).json()["code"] == code
    lab.set_quota(8, device_type="L4")
    assert send(lab, rows, fingerprint=preview["fingerprint"]).json()["applied"]


def test_a_misplaced_dry_run_imports_nothing(lab):
    assert send(lab, "vision,,T4,4,", dryrun=True).status_code == 400
    assert send(lab, "vision,,T4,4,", path="/api/v1/quotas/import?dryRun=true").status_code == 400
    assert limits()["vision//T4"] == 8


def test_a_limit_that_would_have_no_effect_is_pointed_out(lab):
    changes = send(lab, "vision,owner,T4,12,\nvision,owner,L4,12,\nvision,,L4,12,\nspeech,outsider,T4,1,").json()[
        "changes"
    ]
    assert [each["warning"] for each in changes] == [
        "The project's limit is 8.",
        "",
        "",
        "This type is closed to the project.",
    ]


@pytest.mark.parametrize(
    ("row", "column", "cause"),
    [
        ("visoin,,L4,1,", "project", "no project named visoin. Did you mean vision?"),
        ("Total,,L4,9,", "project", "no project named Total"),
        ("vision,,L4,#DIV/0!,", "limit", "#DIV/0! is not a number"),
        (",,L4,1,", "project", "is empty"),
        ("vision,nobody,L4,1,", "user", "no user named nobody"),
        ("vision,outsider,L4,1,", "user", "outsider is not a member of vision"),
        ("vision,,H100,1,", "deviceType", "no device type named H100"),
        ("Vision,,t4,1,", "", "Row 2 already sets this quota"),
        ("vision,,L4,-1,", "limit", "-1 is negative"),
        ("vision,,L4,1,0.5", "memberDefault", "0.5 is not a whole number"),
        ("vision,,L4,1e30,", "limit", "at most 1000000"),
        ("vision,,L4,,", "limit", "needs a limit"),
        ("vision,owner,L4,1,1", "memberDefault", "Only a project's own row"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_imported(lab, row, column, cause):
    before = limits()
    [problem] = send(lab, f"vision,,T4,1,\n\n{row}").json()["faults"]
    assert (problem["row"], problem["column"], limits()) == (4, column, before)
    assert cause in problem["message"]


@pytest.mark.parametrize("user", ["owner", "teammate"], ids=["changed", "created"])
def test_an_edit_between_planning_and_writing_is_noticed(lab, monkeypatch, user):
    rows = f"vision,,T4,4,\nvision,{user},T4,3,"
    fingerprint = send(lab, rows, dryRun=True).json()["fingerprint"]

    def plan_then_edit(rows):
        plan = plan_import(rows)
        lab.set_quota(1, user=user)
        return plan

    monkeypatch.setattr("quotas.import_export.importing.plan_import", plan_then_edit)
    assert send(lab, rows, fingerprint=fingerprint).json()["code"] == "changed_meanwhile"
    assert (limits()["vision//T4"], limits()[f"vision/{user}/T4"]) == (8, 1)
    assert send(lab, rows.replace("3,", "1,")).json()["applied"]


def test_too_much_is_refused_briefly(lab, monkeypatch):
    assert send(lab, b"x" * 5_000_000).status_code == 413
    assert send(lab, "none,,T4,1,\n" * 150).json()["faults"][100]["message"] == "Further problems: 50."
    monkeypatch.setattr("quotas.import_export.importing.MAX_CHANGES", 1)
    assert "at most 1 quotas" in send(lab, "vision,,T4,1,\nvision,,L4,1,").json()["detail"]


@pytest.fixture
def risky_names(lab):
    lab.add_project("视觉", **dict.fromkeys(RISKY_NAMES, "member"))
    for name in RISKY_NAMES:
        lab.set_quota(0, user=name, project="视觉")


@pytest.mark.parametrize("file_type", ["csv", "xlsx"])
def test_an_export_imports_without_a_change(lab, risky_names, file_type):
    ProjectQuota.objects.filter(device_type__name="T4").update(devices=1000, member_devices=0)
    reply = send(lab, export(lab, file_type)).json()
    assert (reply["changes"], reply["unchanged"]) == ([], 9)


def test_exported_text_is_never_a_formula(lab, risky_names):
    rows = list(csv.reader(io.StringIO(export(lab, "csv").decode("utf-8-sig"))))
    assert {row[1] for row in rows[4:]} == {f"'{name}" for name in RISKY_NAMES}
    cells = openpyxl.load_workbook(io.BytesIO(export(lab, "xlsx"))).active["B"][4:]
    assert {(cell.value, cell.data_type) for cell in cells} == {(name, "s") for name in RISKY_NAMES}
    assert {cell.value for cell in cells if cell.quotePrefix} == set(RISKY_NAMES[:4])


def test_the_headings_are_the_same_in_chinese(lab):
    reply = lab.client("admin").get("/api/v1/quotas/export", headers={"Accept-Language": "zh-CN", "Accept": "text/csv"})
    assert reply.content.decode("utf-8-sig").splitlines()[0] == f"{HEADINGS.strip()},{LONG_HEADINGS}"


def test_managers_may_neither_export_nor_import(lab):
    replies = lab.get("/quotas/export", "manager"), send(lab, "vision,,T4,99,", "manager")
    assert [(reply.status_code, reply.json()["code"]) for reply in replies] == [(403, "administrators_only")] * 2


def test_the_replies_match_the_openapi_document(lab):
    document = SchemaGenerator().get_schema(public=True)
    for reply in (send(lab, "vision,owner,T4,,"), send(lab, "x,,T4,1,"), send(lab, b""), lab.get("/audit", "admin")):
        operation = document["paths"][reply.request["PATH_INFO"]][reply.request["REQUEST_METHOD"].lower()]
        shape = operation["responses"][str(reply.status_code)]["content"][reply["Content-Type"]]["schema"]
        jsonschema.validate(reply.json(), {**shape, "components": document["components"]})
