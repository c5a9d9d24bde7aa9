"""The latest changes to one kind of object, from which watches are served."""

import threading
from collections import deque
from itertools import takewhile
from typing import NamedTuple

from sandbox.errors import ApiError
from sandbox.objects import Json


class Change(NamedTuple):
    revision: int
    old: Json | None
    new: Json | None


class History:
    """Hold the store's lock for every call."""

    def __init__(self, lock: threading.RLock, length: int) -> None:
        self.grown = threading.Condition(lock)
        self._changes: deque[Change] = deque()
        self._length = length
        self._complete_after = 0

    def add(self, change: Change) -> None:
        self._changes.append(change)
        if len(self._changes) > self._length:
            self._complete_after = self._changes.popleft().revision
        self.grown.notify_all()

    def forget(self, revision: int) -> None:
        self._changes.clear()
        self._complete_after = revision

    def after(self, revision: int) -> list[Change]:
        if revision < self._complete_after:
            raise ApiError(410, "Expired", f"too old resource version: {revision} ({self._complete_after})")
        return list(takewhile(lambda change: change.revision > revision, reversed(self._changes)))[::-1]
