"""A job field is declared once, in `jobs.models.fields`. These tests fail if a column does not reach everywhere."""

import dataclasses
from pathlib import Path

import pytest
from django.test import Client

from berth_client import JobFields
from jobs.importing.job_file import parse_job_file
from jobs.models import JOB_FIELDS, Job
from jobs.models.fields import SubmittedJob
from jobs.spec import PLACEMENT_FIELDS, JobSpec
from jobs.spec.serializers import JobBody
from tests.support.cluster_objects import node
from web.form.draft import PICKED
from web.form.fields import FIELDS

# Berth sets these columns itself. A column that users set belongs in `SubmittedJob`.
SET_BY_BERTH = {
    *("id", "project", "user", "cluster", "device_type", "state", "held", "exit_code", "total_devices"),
    *("created_at", "started_at", "finished_at"),
}


def test_every_column_that_users_set_is_declared():
    assert [column.name for column in SubmittedJob._meta.fields] == list(JOB_FIELDS)
    assert {column.name for column in Job._meta.fields if column.editable} - set(JOB_FIELDS) <= SET_BY_BERTH


@pytest.mark.parametrize("field", JOB_FIELDS.values(), ids=JOB_FIELDS)
def test_a_field_reaches_the_spec_the_api_the_form_the_sdk_and_the_docs(field):
    assert field.name in {each.name for each in dataclasses.fields(JobSpec)}
    assert JobBody().fields[field.api_name].source == field.name
    assert field.api_name in {name.partition(".")[0] for name in (*FIELDS, *PICKED)}, "give it a Form"
    assert field.name in JobFields.__annotations__, "run frontend_contract/update"
    assert f"`{field.api_name}`" in (Path(__file__).parents[2] / "docs/jobs.md").read_text(encoding="utf-8")
    assert parse_job_file(f"{field.api_name}: null".encode()).job == {}  # An unknown key would raise.


def test_the_fields_that_the_planner_reads_count_for_placement():
    read = {"kind", "nodes", "devices_per_node", "share", "cpu", "memory", "disk", "shared_memory", "volumes"}
    read |= {"parameter_servers", "parameter_server_cpu", "parameter_server_memory", "time_limit_seconds"}
    read |= {"node_selector", "avoid_nodes", "tolerations", "topology_key", "preemptible"}
    assert read <= set(PLACEMENT_FIELDS)
    assert not {"name", "command", "env"} & set(PLACEMENT_FIELDS)


def test_specs_share_no_default_list():
    first, second = (JobSpec(project="vision", device_type="T4") for _ in range(2))
    assert first.secrets == second.secrets == []
    assert first.secrets is not second.secrets


def test_the_admin_shows_fields_without_a_row_of_their_own_and_no_variables_value(lab, admin_user):
    lab.load(node("a", 8))
    job_id = lab.submit(workingDirectory="/srv/<b>", avoidNodes=["x", "y"], env={"PLAIN": "unlisted"})
    client = Client()
    client.force_login(admin_user)
    text = client.get(f"/admin/jobs/job/{job_id}/change/").text
    assert "Working directory: /srv/&lt;b&gt;" in text
    assert "Nodes to avoid: x, y" in text
    assert "unlisted" not in text
