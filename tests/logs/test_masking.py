"""A job's secrets never show in its log, wherever pages, files and gaps cut it."""

import time
from itertools import pairwise

import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as tries
from hypothesis import strategies as st

from jobs.logs import reading
from jobs.logs.masking import Mask
from jobs.models import Log, LogPiece, MaskedValue
from tests.logs.helpers import download, finish, page, start
from tests.support.lab import later

SECRET = "correct-horse-battery"
STARS = "*" * len(SECRET)


def set_secret(lab, value, name="WANDB"):
    assert lab.client().put(f"/api/v1/secrets/{name}", {"value": value}).status_code == 200


@pytest.fixture
def running(lab):
    set_secret(lab, SECRET)
    return start(lab, secrets=["WANDB"])


def store(*pieces, gap_after=None):
    """Replaces the only log's pieces, with a gap of 100 bytes after the piece `gap_after`."""
    log, at, gap = Log.objects.get(), 0, (0, 0)
    log.pieces.all().delete()
    for index, content in enumerate(pieces):
        LogPiece.objects.create(log=log, start=at, end=at + len(content), content=content)
        at += len(content)
        if index == gap_after:
            gap, at = (at, at + 100), at + 100
    Log.objects.update(size=at, cut_from=gap[0], cut_to=gap[1])


def test_every_kind_of_secret_is_masked_live_and_archived_and_the_stored_log_is_unchanged(lab, folder):
    set_secret(lab, "first line of a key\r\n第二行也是密钥的一部分\n")
    set_secret(lab, "seven77", "SHORT")
    env = {"HF_TOKEN": "abcdefgh", "DATABASE": "mysql://ada:hunter2222@db", "MODEL": "resnet-152"}
    job_id, program = start(lab, secrets=["WANDB", "SHORT"], env=env, command="train --api-key k3y-k3y-k3y")
    lines = "> first line of a key", "> 第二行也是密钥的一部分", "abcdefgh hunter2222 k3y-k3y-k3y seven77 resnet-152"
    program.say(*map(str.encode, lines))
    expected = f"> {'*' * 19}\n> {'*' * 33}\n{'*' * 8} {'*' * 10} {'*' * 11} seven77 resnet-152\n"
    lab.step()
    assert page(lab, job_id, user="teammate")["text"] == expected

    finish(lab, job_id, program)
    lab.step()
    assert download(lab, job_id, user="teammate").decode() == page(lab, job_id)["text"] == expected
    (kept,) = (path.read_bytes() for path in folder.rglob("*.log"))
    assert b"hunter2222" in kept
    assert len(kept) == len(expected)


def test_half_a_secret_waits_for_the_other_half(lab, running):
    job_id, _program = running
    store(b"key: " + SECRET[:10].encode())
    first = page(lab, job_id)
    assert (first["text"], first["nextOffset"], first["size"]) == ("key: ", 5, 5)
    assert (page(lab, job_id, offset=7)["text"], download(lab, job_id)) == ("", b"key: ")

    store(b"key: " + SECRET[:10].encode(), SECRET[10:].encode())
    assert page(lab, job_id, offset=5)["text"] == STARS
    store(b"key: " + SECRET[:10].encode(), b"me\n")
    assert page(lab, job_id, offset=5)["text"] == "correct-home\n"


@tries(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None, max_examples=40)
@given(words=st.lists(st.sampled_from([SECRET, SECRET[:9], "c", "y", "some text\n"]), max_size=9), data=st.data())
def test_any_pieces_pages_and_offsets_give_the_same_text(lab, running, monkeypatch, words, data):
    text = "".join(words) + "."
    cuts = sorted({0, len(text), *data.draw(st.lists(st.integers(0, len(text))))})
    store(*(text[begin:end].encode() for begin, end in pairwise(cuts)))
    monkeypatch.setattr(reading, "PAGE_BYTES", data.draw(st.integers(15, 100)))
    begin = offset = data.draw(st.integers(0, len(text)))
    read = ""
    while offset < len(text):
        found = page(lab, running[0], offset=offset)
        assert found["nextOffset"] > offset
        read, offset = read + found["text"], found["nextOffset"]

    assert read == text.replace(SECRET, STARS)[begin:]
    assert download(lab, running[0]).decode() == text.replace(SECRET, STARS)


def test_a_secret_that_the_size_cap_or_the_jobs_end_has_cut_is_masked(lab, running):
    job_id, program = running
    finish(lab, job_id, program)
    lab.step()
    store(f"a {SECRET[:15]}".encode(), f"{SECRET[5:]} b {SECRET[:18]}".encode(), gap_after=0)

    before, notice, after = download(lab, job_id).decode().split("\n")
    assert (before, after) == (f"a {'*' * 15}", f"{'*' * 16} b {'*' * 18}")
    assert "100 bytes are left out" in notice
    assert page(lab, job_id, offset=120)["text"] == after[3:]


def test_it_stays_masked_after_its_owner_deletes_it_and_is_forgotten_with_the_log(lab, running, settings):
    job_id, program = running
    program.say(SECRET.encode())
    finish(lab, job_id, program)
    lab.step()
    lab.client().delete("/api/v1/secrets/WANDB")
    assert page(lab, job_id)["text"] == f"{STARS}\n"

    with later((settings.BERTH_LOG_DAYS + 1) * 86400):
        lab.work("pack_logs")
    assert not MaskedValue.objects.exists()


def test_under_a_lost_key_only_the_owner_reads_the_log(lab, running, settings):
    job_id, program = running
    program.say(SECRET.encode())
    lab.step()
    settings.SECRET_KEY = "another key"
    assert page(lab, job_id, user="teammate")["code"] == "log_private"
    assert page(lab, job_id)["text"] == f"{SECRET}\n"


@pytest.mark.parametrize("value", ["0" * 16_000, "01" + "0" * 16_000], ids=["repeats", "nearly repeats"])
def test_a_value_that_overlaps_itself_is_masked_quickly(value):
    content, began = (value + "0" * 16_000).encode() * 30, time.process_time()
    masked = Mask([value]).apply(content)
    assert time.process_time() - began < 1
    assert masked.count(b"0") == (16_000 * 30 if "1" in value else 0)
