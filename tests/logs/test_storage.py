"""Files, the size cap, retention, and memory."""

import os
import re
import time
import tracemalloc

import pytest

from jobs.logs import archiving, reading, writing
from jobs.models import Log, LogPiece
from sandbox.runtime import LogLine
from tests.logs.helpers import download, fail, finish, page, start
from tests.support.lab import later


def write_files(lab, program, count):
    """Writes ten thousand bytes for each poll, and returns all the bytes."""
    lines = [b"%09d" % number for number in range(count * 1000)]
    for at in range(0, len(lines), 1000):
        program.say(*lines[at : at + 1000], at=time.time() - 1000 + at / 100)
        lab.work("keep_logs", "pack_logs")
    return b"".join(line + b"\n" for line in lines)


def test_many_polls_make_one_row_and_then_one_file(lab, folder):
    job_id, program = start(lab)
    for _ in range(5):
        program.say(b"line")
        lab.work("keep_logs", "pack_logs")
    assert (LogPiece.objects.count(), folder.exists()) == (1, False)
    finish(lab, job_id, program)
    assert [file.read_bytes() for file in folder.rglob("*.log")] == [b"line\n" * 5]
    assert LogPiece.objects.get().content == b""


def test_the_cap_takes_the_middle_of_the_longest_log(lab, settings, small_files, folder):
    settings.BERTH_LOG_JOB_BYTES = 90_000
    job_id, loud, quiet = start(lab, 2)
    little, much = write_files(lab, quiet, 3), write_files(lab, loud, 12)
    loud.say(b"Traceback")
    finish(lab, job_id, loud, quiet)
    assert download(lab, job_id, worker=1) == little
    head, count, tail = re.split(rb"\n\[berth\] (\d+) bytes are left out here.*\n", download(lab, job_id))
    assert min(len(head), len(tail)) >= 20_000
    assert (head, tail) == (much[: len(head)], much[len(head) + int(count) :] + b"Traceback\n")
    assert sum(file.stat().st_size for file in folder.rglob("*.log")) <= 90_000

    resumed = page(lab, job_id, offset=len(head) + 5)
    assert resumed["text"].startswith(f"\n[berth] {int(count) - 5} bytes")
    assert (resumed["nextOffset"], resumed["size"], resumed["complete"]) == (120_010, 120_010, True)


def test_a_storage_that_is_down_costs_no_line_and_keeps_the_pods(lab, monkeypatch):
    job_id, program = start(lab)
    program.say(b"result")
    with monkeypatch.context() as patch:
        patch.setattr(archiving, "file_write", fail)
        finish(lab, job_id, program)
        with later(30 * 86400):
            lab.step(2)
        assert (job_id in lab.volcano_jobs(), download(lab, job_id)) == (True, b"result\n")
    lab.step(2)
    assert (job_id in lab.volcano_jobs(), download(lab, job_id)) == (False, b"result\n")
    monkeypatch.setattr(reading, "file_read", fail)
    assert [lab.get(f"/jobs/{job_id}/{path}").status_code for path in ("logs", "logs/download")] == [503, 503]


def test_the_database_takes_only_so_much_while_the_storage_is_down(lab, small_files, monkeypatch):
    monkeypatch.setattr(writing, "BACKLOG_BYTES", 20_000)
    job_id, program = start(lab)
    with monkeypatch.context() as patch:
        patch.setattr(archiving, "file_write", fail)
        written = write_files(lab, program, 4)
    assert Log.objects.get().size == 20_000
    lab.work("pack_logs")
    finish(lab, job_id, program)
    assert download(lab, job_id) == written


def test_two_archivers_at_once_leave_one_file(lab, folder, monkeypatch):
    file_write = archiving.file_write

    def after_the_other(*args):
        monkeypatch.setattr(archiving, "file_write", file_write)
        lab.work("pack_logs")
        return file_write(*args)

    monkeypatch.setattr(archiving, "file_write", after_the_other)
    job_id, program = start(lab)
    program.say(b"once")
    finish(lab, job_id, program)
    assert (download(lab, job_id), len(list(folder.rglob("*.log")))) == (b"once\n", 1)


@pytest.mark.parametrize(("days", "passed", "expired"), [(7, 6, False), (7, 8, True), (0, 80, False)])
def test_an_old_log_expires(lab, settings, folder, days, passed, expired):
    settings.BERTH_LOG_DAYS = days
    job_id, program = start(lab)
    program.say(b"old")
    finish(lab, job_id, program)
    archiving.file_write(Log.objects.get(), 0, b"left by a crash")
    with later(passed * 86400):
        lab.work("pack_logs")
    assert page(lab, job_id).get("code") == ("log_expired" if expired else None)
    assert lab.get(f"/jobs/{job_id}/logs/download").status_code == (410 if expired else 200)
    assert any(folder.iterdir()) != expired


@pytest.mark.parametrize("endless", [False, True], ids=["lines", "one endless line"])
@pytest.mark.slow
def test_a_large_log_is_never_held_in_memory(lab, settings, monkeypatch, endless):
    """The peak includes the simulated cluster's, which holds one 16 KiB record however often it is written."""
    size = int(os.environ.get("BERTH_TEST_LOG_MIB", "24")) * 2**20
    settings.BERTH_LOG_JOB_BYTES = size
    monkeypatch.setattr(writing, "BACKLOG_BYTES", 2 * size)  # Here archiving does not run beside the collector.
    job_id, program = start(lab)
    text, began = b"x" * (2**14 - (not endless)), time.time() - size / 2**20
    program.lines = [LogLine(began + number / 64, text, endless) for number in range(size // 2**14)]
    program.exit()
    tracemalloc.start()
    try:
        while not Log.objects.get().archived:
            lab.step()
        collecting = tracemalloc.get_traced_memory()[1]
        tracemalloc.reset_peak()
        received = sum(map(len, lab.get(f"/jobs/{job_id}/logs/download").streaming_content))
        downloading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    print(f"peak MiB: collecting {collecting / 2**20:.1f}, downloading {downloading / 2**20:.1f}")
    assert received == size
    assert max(collecting, downloading) < 16 * 2**20
