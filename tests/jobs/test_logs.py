import pytest

from jobs import logs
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
    monkeypatch.setattr(logs, "PAGE_BYTES", 7)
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
