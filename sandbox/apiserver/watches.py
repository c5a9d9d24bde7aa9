"""`GET ...?watch=true`: one event on each line, until the time is up."""

import time
from collections.abc import Callable, Iterator

import msgspec

from sandbox.apiserver.history import Change
from sandbox.apiserver.store import Store
from sandbox.errors import ApiError
from sandbox.kinds import Kind
from sandbox.loopback import Reply, Request
from sandbox.objects import Json

LONGEST_SECONDS = 1800
BOOKMARK_SECONDS = 60


def watch(store: Store, kind: Kind, wanted: Callable[[Json], bool], request: Request) -> Reply:
    ends = time.monotonic() + int(request.query.get("timeoutSeconds", LONGEST_SECONDS))
    revision, present = int(request.query.get("resourceVersion", 0)), []
    if not revision:
        with store.lock:
            revision, present = store.revision, store.select(kind)

    def events(seen: int) -> Iterator[bytes]:
        yield b"".join(_line("ADDED", item) for item in present if wanted(item))
        while (now := time.monotonic()) < ends:
            pause = min(ends, now + BOOKMARK_SECONDS)
            while (left := pause - time.monotonic()) > 0:
                try:
                    changes, seen = store.changes_after(kind, seen, wait=left)
                except ApiError as error:
                    yield _line("ERROR", error.as_status())
                    return
                yield b"".join(_event(change, wanted) for change in changes)
            if request.flag("allowWatchBookmarks"):
                mark = {"kind": kind.name, "apiVersion": kind.api_version, "metadata": {"resourceVersion": str(seen)}}
                yield _line("BOOKMARK", mark)

    return Reply(200, events(revision), "application/json")


def _event(change: Change, wanted: Callable[[Json], bool]) -> bytes:
    """To a watch with a selector, an object is added when it begins to match, and deleted when it ceases to."""
    old = change.old if change.old and wanted(change.old) else None
    if change.new and wanted(change.new):
        return _line("MODIFIED" if old else "ADDED", change.new)
    if old:
        return _line("DELETED", {**old, "metadata": {**old["metadata"], "resourceVersion": str(change.revision)}})
    return b""


def _line(event_type: str, item: Json) -> bytes:
    return msgspec.json.encode({"type": event_type, "object": item}) + b"\n"
