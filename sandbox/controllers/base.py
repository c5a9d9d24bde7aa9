"""Defines the base class of the fake controllers."""

import logging
import math
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from cachetools import LRUCache
from urllib3.exceptions import HTTPError

from sandbox.client import Api
from sandbox.kinds import EVENT, Kind
from sandbox.objects import ApiError, Json, get_name, get_namespace, get_uid, timestamp

logger = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
REPEAT_EVENT_SECONDS = 600
MAX_EVENTS = 4096


class Controller(ABC):
    """Reconciles the whole cluster, whenever the cluster has changed or `is_due` says so."""

    component: str

    def __init__(self, api: Api) -> None:
        self.api = api
        self._due_at = math.inf
        self._events: LRUCache[tuple[str, str], tuple[str, float]] = LRUCache(MAX_EVENTS)

    def step(self) -> None:
        self._due_at = math.inf
        self.reconcile()

    @abstractmethod
    def reconcile(self) -> None: ...

    def is_due(self) -> bool:
        return time.time() >= self._due_at

    def requeue_at(self, moment: float) -> None:
        self._due_at = min(self._due_at, moment)

    @contextmanager
    def isolated(self, item: Json) -> Iterator[None]:
        """Keeps an error with one object from holding up the others."""
        try:
            yield
        except HTTPError:
            raise  # The server is unreachable, so the other objects would fail too.
        except Exception as error:
            changed_meanwhile = isinstance(error, ApiError) and error.status in (404, 409)
            if not changed_meanwhile:
                logger.exception("%s could not handle %s", self.component, get_name(item))
            self.requeue_at(time.time() + RETRY_SECONDS)

    def record(self, kind: Kind, item: Json, reason: str, message: str, *, warning: bool = False) -> None:
        """Posts an event, unless it only repeats a recent one."""
        key = get_uid(item), reason
        last_message, last_time = self._events.get(key, ("", 0.0))
        if message == last_message and time.time() - last_time < REPEAT_EVENT_SECONDS:
            return
        subject = {"name": get_name(item), "namespace": get_namespace(item), "uid": get_uid(item)}
        event = {
            "metadata": {"name": f"{get_name(item)[:200]}.{time.time_ns():x}{uuid.uuid4().hex[:4]}"},
            "involvedObject": {"apiVersion": kind.api_version, "kind": kind.name, **subject},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message,
            "source": {"component": self.component},
            "count": 1,
            "firstTimestamp": timestamp(),
            "lastTimestamp": timestamp(),
        }
        self.api.post(EVENT.path(get_namespace(item)), event)
        self._events[key] = message, time.time()

    def remove(self, kind: Kind, item: Json, **options: object) -> None:
        """Deletes this object by its UID, which spares a later one of the same name."""
        try:
            self.api.delete(kind.path_of(item), {"preconditions": {"uid": get_uid(item)}, **options})
        except ApiError as error:
            if error.status not in (404, 409):
                raise
