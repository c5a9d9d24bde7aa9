import pytest

from jobs.logs import reading
from sandbox import Scripted
from tests.support.cluster_objects import node


@pytest.fixture(autouse=True)
def one_node(lab):
    lab.load(node("a"))


def finished_with(lab, *lines):
    lab.runtime.start = lambda launch: Scripted(launch, [(0, line) for line in lines], seconds=0)
    job_id = lab.submit()
    lab.run_until(job_id, "succeeded")
    return job_id


def test_a_queued_job_has_an_empty_log_that_is_not_complete(lab):
    page = lab.get(f"/jobs/{lab.submit()}/logs").json()
    assert (page["text"], page["complete"]) == ("", False)


@pytest.mark.parametrize(
    ("line", "text"), [(b"bad \xff\xfe bytes", "bad \ufffd\ufffd bytes"), (b'{"a": 1}', '{"a": 1}')]
)
def test_a_log_is_shown_as_written(lab, line, text):
    assert lab.get(f"/jobs/{finished_with(lab, line)}/logs").json()["text"] == f"{text}\n"


def test_pages_join_up_without_splitting_a_character(lab, monkeypatch):
    monkeypatch.setattr(reading, "PAGE_BYTES", 7)
    path = f"/jobs/{finished_with(lab, '损失函数'.encode(), '准确率 99'.encode())}/logs"
    pages = [lab.get(path).json()]
    while not pages[-1]["complete"]:
        pages.append(lab.get(path, offset=pages[-1]["nextOffset"]).json())
    assert len(pages) > 3
    assert "".join(page["text"] for page in pages) == "损失函数\n准确率 99\n"


@pytest.mark.parametrize("query", [{"worker": 1}, {"attempt": 2}, {"offset": -1}])
def test_asking_for_what_is_not_there_names_the_field(lab, query):
    errors = lab.get(f"/jobs/{finished_with(lab)}/logs", **query).json()["errors"]
    assert [error["field"] for error in errors] == list(query)


@pytest.mark.parametrize(
    ("tail", "offset", "text"), [(4, 9, "数\n"), (6, 9, "数\n"), (0, 13, ""), (99, 0, "损失函数\n")]
)
def test_a_tail_begins_at_a_whole_character(lab, tail, offset, text):
    page = lab.get(f"/jobs/{finished_with(lab, '损失函数'.encode())}/logs", tail=tail).json()
    assert (page["offset"], page["text"], page["size"], page["complete"]) == (offset, text, 13, True)


def test_a_download_has_the_bytes_as_written(lab):
    job_id = finished_with(lab, b"<html>\xff\x00", b" 10%\r 20%\r\r")
    reply = lab.client().get(f"/api/v1/jobs/{job_id}/logs/download", headers={"Accept": "text/plain"})
    assert reply.getvalue() == b"<html>\xff\x00\n 10%\r 20%\r\r\n"
    assert reply["Content-Disposition"] == f'attachment; filename="job-{job_id}-attempt-1-worker-0.log"'
    assert (reply["Content-Type"], reply["X-Content-Type-Options"]) == ("text/plain; charset=utf-8", "nosniff")


def test_an_outsider_cannot_download(lab):
    assert lab.get(f"/jobs/{finished_with(lab)}/logs/download", "outsider").status_code == 404


def test_a_running_job_is_read_from_the_database_alone(lab):
    job_id = lab.start(command="echo one; sleep 600")
    lab.set_cluster(kubeconfig="/no/such/kubeconfig")
    page = lab.get(f"/jobs/{job_id}/logs").json()
    assert (page["text"], page["complete"]) == ("one\n", False)
