"""Tests one watch against a server that answers from a script."""

import json
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest

from kube import informer, kinds
from kube.client import connect
from sandbox.credentials import write_kubeconfig
from sandbox.loopback import HOST, LoopbackServer, Reply

ROUND = 0.2


def event(kind, version, **fields):
    item = {"metadata": {"name": f"n{version}", "resourceVersion": version}, **fields}
    return json.dumps({"type": kind, "object": item}).encode() + b"\n"


def listing(version):
    return Reply(200, json.dumps({"metadata": {"resourceVersion": version}, "items": []}).encode())


def stream(*steps):
    """Bytes are sent, and numbers are seconds of silence."""
    return Reply(200, (step if isinstance(step, bytes) else time.sleep(step) for step in steps))


@pytest.fixture
def play(tmp_path, monkeypatch):
    """Returns when the watch asks for more than the script has."""
    monkeypatch.setattr(informer, "WATCH_SECONDS", ROUND)
    monkeypatch.setattr(informer, "MIN_BACKOFF_SECONDS", 0.01)

    def play(*replies, optional=False):
        script, over, seen = (
            list(replies),
            threading.Event(),
            SimpleNamespace(asked=[], times=[], delivered=[], pauses=[]),
        )

        def answer(request):
            seen.asked.append(f"watch {request.query['resourceVersion']}" if request.flag("watch") else "list")
            seen.times.append(time.time())
            if script:
                return script.pop(0)
            seen.synced_at = watch.synced_at
            watch.stop()
            over.set()
            return Reply(500, b"")

        with ExitStack() as cleanup:
            server = LoopbackServer(answer)
            server.start()
            cleanup.callback(server.stop)
            write_kubeconfig(tmp_path / "config", server=f"http://{HOST}:{server.port}", token="none")
            source = informer.Source(
                kinds.NODES,
                put=lambda item, deleted: seen.delivered.append(f"{'-' if deleted else '+'}{item.metadata.name}"),
                replace=lambda items: seen.delivered.append(list(items)),
                optional=optional,
            )
            watch = informer.Watch(connect(str(tmp_path / "config")), source, cluster="main", on_sync=lambda: None)
            monkeypatch.setattr(watch._stopping, "wait", seen.pauses.append)
            watch.start()
            assert over.wait(30)
        seen.watch_synced = seen.synced_at > seen.times[0]
        return seen

    return play


def test_it_resumes_from_the_last_event_or_bookmark_even_if_lines_come_in_pieces(play):
    added = event("ADDED", "2")
    seen = play(listing("1"), stream(added[:9], added[9:] + event("DELETED", "3")), stream(event("BOOKMARK", "9")))
    assert (seen.asked, seen.delivered) == (["list", "watch 1", "watch 3", "watch 9"], [[], "+n2", "-n3"])
    assert seen.times[1] < seen.synced_at < seen.times[2]


@pytest.mark.parametrize(
    "answer",
    [lambda: Reply(410, b"{}"), lambda: stream(event("ERROR", "", code=410)), lambda: stream(b"{nonsense\n")],
    ids=["410 as the status", "410 as an event", "an unreadable event"],
)
def test_it_lists_again_when_it_cannot_resume(play, answer):
    assert play(listing("1"), answer(), listing("7")).asked == ["list", "watch 1", "list", "watch 7"]


def test_it_backs_off_and_waits_as_long_as_it_is_told(play):
    busy = Reply(429, b"{}")
    seen = play(listing("1"), busy, busy, busy, replace(busy, headers={"Retry-After": "7"}))
    assert seen.asked == ["list", *["watch 1"] * 5]
    assert (seen.pauses[0] < seen.pauses[2] < 1, seen.pauses[3]) == (True, 7)


def test_a_quiet_watch_that_ends_on_time_is_synced(play):
    assert play(listing("1"), stream(ROUND)).watch_synced


def test_a_stalled_connection_is_dropped_and_is_not_synced(play, monkeypatch):
    monkeypatch.setattr(informer, "READ_TIMEOUT_SECONDS", ROUND * 2)
    seen = play(listing("1"), stream(60))
    assert (seen.asked[-1], seen.watch_synced) == ("watch 1", False)


def test_a_watch_that_is_closed_early_is_not_synced(play, monkeypatch):
    monkeypatch.setattr(informer, "WATCH_SECONDS", 60)
    assert not play(listing("1"), stream()).watch_synced


@pytest.mark.slow
def test_a_watch_that_is_still_catching_up_when_it_ends_is_not_synced(play, monkeypatch):
    monkeypatch.setattr(informer, "WATCH_SECONDS", 1)
    assert not play(listing("1"), stream(1, event("ADDED", "2"))).watch_synced


def test_an_account_that_may_only_list_is_never_synced(play, caplog):
    seen = play(listing("1"), Reply(403, b"{}"), Reply(403, b"{}"))
    assert (seen.asked, seen.synced_at) == (["list", *["watch 1"] * 3], 0)
    assert caplog.text.count("Berth polls instead") == 1


def test_an_optional_kind_is_polled_or_counts_as_empty(play):
    seen = play(listing("1"), Reply(403, b"{}"), Reply(403, b"{}"), optional=True)
    assert (seen.asked, seen.delivered, seen.watch_synced) == (["list", "watch 1", "list", "list"], [[], []], True)
