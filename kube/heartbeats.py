"""Stores Berth's heartbeats in a cluster, as annotations of one Volcano Queue to which no job is sent.

The object is a Queue and not a Lease because a service account that syncs quotas may already update Queues.
"""

from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from kube import kinds
from kube.client import Connection
from kube.errors import NotFound

QUEUE_NAME = "berth-site-heartbeat"
_WHOLE_QUEUES = kinds.QUEUES.untyped()


class Beat(msgspec.Struct, frozen=True):
    number: int
    token: str
    at: datetime


class StoredBeat:
    """The heartbeat that one installation last wrote for one of its clusters. The constructor reads it."""

    def __init__(self, connection: Connection, *, installation: str, cluster_id: int) -> None:
        self._connection, self._key = connection, f"berth/heartbeat-{installation}-{cluster_id}"
        self._queue: dict[str, Any] | None = None
        self.beat: Beat | None = None
        with suppress(NotFound, msgspec.DecodeError):
            self._queue = connection.get(_WHOLE_QUEUES, QUEUE_NAME)
            self.beat = msgspec.json.decode(self._annotations().get(self._key, ""), type=Beat)

    def replace(self, beat: Beat) -> None:
        """Raises Conflict if the Queue has been written since it was read."""
        annotations = self._annotations() | {self._key: msgspec.json.encode(beat).decode()}
        if self._queue:
            body = self._queue | {"metadata": self._queue["metadata"] | {"annotations": annotations}}
            self._connection.replace(_WHOLE_QUEUES, QUEUE_NAME, body)
        else:
            kind = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue"}
            metadata = {"name": QUEUE_NAME, "annotations": annotations}
            self._connection.create(_WHOLE_QUEUES, {**kind, "metadata": metadata, "spec": {"weight": 1}})

    def _annotations(self) -> dict[str, str]:
        return (self._queue["metadata"].get("annotations") or {}) if self._queue else {}
