"""`berth submit --code`, job files, the SDK and `berth snapshot`, against a demo."""

import json
import os
import random
import re
import shutil

import pytest

from berth_client import Invalid, Unreachable, local_code, uploading
from berth_client.cli import code
from berth_client.local_code import DigestCache, LocalCode
from berth_client.transport import Transport
from tests.filestore.test_selection import git, write

JOB = {"project": "vision", "device_type": "T4", "devices_per_node": 0, "name": "n", "image": "i"}
JOB["command"] = "sleep 999"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    files = {
        "train.py": f"print({tmp_path.name!r})",
        "100% caf\udce9\n": "",
        ".env": "A=1",
        ".gitignore": "*.log",
        "a.log": "",
    }
    return write(tmp_path / "project", files)


@pytest.mark.client
@pytest.mark.git
def test_the_command_uploads_a_folder_and_says_what_it_left_out(project, shell, sdk):
    shell.home = project
    size = ["-p", JOB["project"], "-t", JOB["device_type"], "-d", "0"]
    for command in ["init"], ["add", "."], ["commit", "-m", "First"]:
        git(project, *command)
    (project / "link").symlink_to(project / "train.py")
    assert "train.py is in this folder" in shell.run("submit", *size, "--dry-run", "--", "python", "train.py").stderr

    listed = shell.run("submit", *size, "--code", ".", "--dry-run", "--", "python", "train.py")
    assert re.search(r"5 B  \.gitignore\n +0 B  100% caf��\n +0 B  link\n.*train.py\nFiles: 4,", listed.stdout)
    assert ("credentials: .env" in listed.stdout, listed.stderr) == (True, "")

    write(project.parent, {"jobs/a.yaml": "code: ../project\ncommand: python train.py"})
    parent = sdk.submit(**JOB)  # The job waits for this one, and so can be cancelled at once.
    done = shell.run("submit", "../jobs/a.yaml", *size, "--after", parent.id, "--json")
    snapshot = sdk.snapshot(json.loads(done.stdout)["codeSnapshot"])
    assert (snapshot.name, snapshot.file_count, snapshot.git_dirty) == ("project", 4, True)
    assert snapshot.git_commit == git(project, "rev-parse", "HEAD").strip()
    assert "credentials: .env\nLeft out by .gitignore or .berthignore: a.log\n" in done.stderr

    assert f"{snapshot.git_commit[:10]}-dirty" in shell.run("snapshot", "ls").stdout
    sdk.job(json.loads(done.stdout)["id"]).cancel()
    parent.cancel()
    assert "Your snapshots take" in shell.run("snapshot", "rm", snapshot.id).stderr


@pytest.mark.client
def test_the_sdk_sends_only_what_the_server_lacks(project, sdk, monkeypatch, caplog):
    (project / "large").write_bytes(random.Random(1).randbytes(9 * 2**20))
    send, batches = uploading.CodeUpload._send_batch, []

    def lose_the_second_batch(self, batch):
        batches.append(batch)
        if len(batches) == 2:
            raise Unreachable("unreachable", "The connection is lost.")
        return send(self, batch)

    monkeypatch.setattr(uploading.CodeUpload, "_send_batch", lose_the_second_batch)
    monkeypatch.setattr(uploading, "_PARALLEL_REQUESTS", 1)
    with pytest.raises(Unreachable):
        sdk.upload_code(project, "vision")
    first = sdk.upload_code(project, "vision")
    assert 0 < first.sent < 6 * 2**20
    assert "(credential): ['.env']" in caplog.text

    job = sdk.submit({"gitRepository": "https://example.com/replaced.git"}, code=project, **JOB).cancel()
    assert job.code_snapshot == first.snapshot.id

    def edit_and_send(self, batch):
        (project / "train.py").write_text("print('third!')")
        return send(self, batch)

    (project / "train.py").write_text("print('second')")
    monkeypatch.setattr(uploading.CodeUpload, "_send_batch", edit_and_send)
    assert sdk.upload_code(project, "vision").sent == len("print('third!')")
    assert sdk.upload_code(project, "vision").sent == 0

    (project / "large").unlink()
    archive = sdk.upload_code(shutil.make_archive(project, "gztar", project), "vision")
    assert (archive.snapshot.file_count, archive.left_out[0].paths) == (3, [".env"])


@pytest.mark.client
def test_an_upload_waits_for_a_server_that_has_answered_before(project, sdk, monkeypatch):
    waits, failures = [], iter(range(20))
    upload, send_once = sdk.prepare_code(project, waits.append), Transport.send_once

    def fail_at_first(*arguments, **request):
        if next(failures, None) is not None:
            raise Unreachable("unreachable", "Connection refused.")
        return send_once(*arguments, **request)

    monkeypatch.setattr("berth_client.outages._MAX_PAUSE_SECONDS", 0)
    monkeypatch.setattr(Transport, "send_once", fail_at_first)
    assert upload.send("vision").snapshot.file_count == len(upload.folder.files)
    assert waits == ["Berth does not answer."]


@pytest.mark.client
def test_the_sdk_refuses_before_it_reads_or_sends_any_content(project, sdk):
    (project / "out").symlink_to("..")
    with pytest.raises(Invalid, match=r"The link out leads to \.\., which"):
        sdk.upload_code(project, "vision")
    with (project / "weights.pt").open("wb") as sparse:
        sparse.truncate(500 * 2**30)
    with pytest.raises(Invalid, match=r"may have 1 GiB. The largest files: weights.pt \(500 GiB\)"):
        sdk.upload_code(project, "vision")


def test_the_cache_is_trusted_only_for_files_that_were_old_when_they_were_read(project, monkeypatch):
    read, hash_file = [], DigestCache._hash
    monkeypatch.setattr(DigestCache, "_hash", lambda self, entry: read.append(entry.path) or hash_file(self, entry))

    def files_read():
        read.clear()
        DigestCache(project).fill(LocalCode(project).files)
        return read

    assert len(files_read()) == len(files_read()) == 3
    monkeypatch.setattr(local_code, "_TIME_RESOLUTION_NS", -(10**9))
    assert (len(files_read()), files_read()) == (3, [])
    before = (file := project / "train.py").stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_bytes(b"x" * before.st_size)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert files_read() == ["train.py"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"command": "cd . && torchrun --nproc=2 './train.py'"}, "./train.py is in this folder"),
        ({"command": "python -m train"}, "train.py is in this folder"),
        ({"command": "true", "workingDirectory": "."}, "working directory . is in the image"),
        ({"command": "python /app/train.py > a.log # train.py"}, None),
        ({"command": "python train.py", "workingDirectory": "/app"}, None),
        ({"command": "python train.py", "gitRepository": "r"}, None),
        ({"command": 'python "${PBS_O_WORKDIR}"/train.py'}, "train.py"),
    ],
)
def test_a_job_that_seems_to_expect_the_folder_is_shown_the_option(project, monkeypatch, body, words):
    warnings = []
    monkeypatch.chdir(project)
    monkeypatch.setattr(code.terminal, "warn", warnings.append)
    code.check_code_source(body)
    assert [words in each and each.endswith("--code .") for each in warnings] == ([True] if words else [])
