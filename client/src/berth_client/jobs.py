"""One job: what is known of it, and what can be done with it."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol, Self
from urllib.parse import parse_qs, urlsplit

from berth_client.errors import WaitTimeout
from berth_client.language import gettext as _
from berth_client.records import Attempt, Event, Forecast, JobArray, Reason, Record, State

FINAL = ("succeeded", "failed", "cancelled")

_OUTAGE_SECONDS = 600  # How long waiting and following outlast a server that does not answer.
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 2


class Sender(Protocol):
    def send(
        self, method: str, path: str, query: Mapping[str, Any] | None = None, *, patience: float = 0, **request: Any
    ) -> Any: ...


@dataclass(kw_only=True)
class Job(Record):
    """As it was last read. One from a list has no forecast, attempts or events until it is refreshed.

    An array's first job stands for the whole array in `wait`, `cancel`, `hold` and `release`, unless `alone` is set.
    """

    _transport: Sender = field(repr=False, compare=False)
    id: int
    name: str
    state: State
    held: bool
    reasons: list[Reason] = field(repr=False)  # Why it waits, or ended as it did.
    exit_code: int | None
    user: str
    project: str
    cluster: str
    device_type: str
    nodes: int
    devices_per_node: int
    image: str = field(repr=False)
    command: str = field(repr=False)
    time_limit_seconds: int | None = field(repr=False)
    created_at: datetime = field(repr=False)
    started_at: datetime | None = field(repr=False)
    finished_at: datetime | None = field(repr=False)
    position: int | None = field(repr=False)
    estimated_start: datetime | None = field(repr=False)
    estimate_basis: Reason | None = field(repr=False)
    array: JobArray | None = field(repr=False)
    array_index: int | None = field(repr=False)
    forecast: Forecast | None = field(repr=False)
    attempts: list[Attempt] = field(repr=False)
    events: list[Event] = field(repr=False)

    @property
    def finished(self) -> bool:
        return self.state in FINAL

    @property
    def leads_array(self) -> bool:
        return self.array is not None and self.array.id == self.id

    def refresh(self) -> Self:
        return self._become("GET")

    def cancel(self, *, alone: bool = False) -> Self:
        return self._become("POST", "/cancel", {"alone": alone})

    def hold(self, *, alone: bool = False) -> Self:
        return self._become("POST", "/hold", {"alone": alone})

    def release(self, *, alone: bool = False) -> Self:
        return self._become("POST", "/release", {"alone": alone})

    def array_jobs(self) -> Iterator["Job"]:
        """All the jobs of its array in order, or only itself."""
        if self.array is None:
            return iter([self])
        return jobs_listed(self._transport, {"array": self.array.id, "order": "oldest", "limit": 500})

    def wait(
        self, timeout: float | None = None, *, alone: bool = False, on_update: Callable[[Self], None] | None = None
    ) -> Self:
        """Until it has ended, however that is. Raises WaitTimeout after `timeout` seconds."""
        deadline, pauses = time.monotonic() + (math.inf if timeout is None else timeout), _pauses()
        while True:
            self._become("GET", patience=min(_OUTAGE_SECONDS, deadline - time.monotonic()))
            if on_update:
                on_update(self)
            states = self.array.states if self.array and self.leads_array and not alone else [self.state]
            if all(state in FINAL for state in states):
                return self
            if (left := deadline - time.monotonic()) <= 0:
                raise WaitTimeout("timeout", _("Job %(id)s has not ended yet. It goes on.") % {"id": self.id})
            time.sleep(min(next(pauses), left))

    def logs(
        self,
        *,
        follow: bool = False,
        worker: int | None = None,
        attempt: int | None = None,
        tail: int | None = None,
        on_update: Callable[[Self], None] | None = None,
    ) -> Iterator[str]:
        """One worker's log in pieces, which need not end at line ends. `tail` counts bytes.

        By default of the latest attempt, and of the worker that failed or else the first. With `follow` it waits for
        more until the job has ended, and goes on into later attempts unless `attempt` names one. `on_update` is
        called while there is nothing new.
        """
        query, pauses = {"worker": worker, "attempt": attempt, "tail": tail}, _pauses()
        while True:
            page = self._transport.send("GET", f"jobs/{self.id}/logs", query, patience=_OUTAGE_SECONDS * follow)
            if page["attempt"]:
                query = {"worker": page["worker"], "attempt": page["attempt"], "offset": page["nextOffset"]}
            if page["text"]:
                pauses = _pauses()
                yield page["text"]
                if page["nextOffset"] < page["size"]:
                    continue
            if not follow or (attempt and page["complete"]):
                return
            if page["complete"] or not page["text"]:
                self._become("GET", patience=_OUTAGE_SECONDS)
                if on_update:
                    on_update(self)
            if page["complete"] and (page["attempt"] or 0) < len(self.attempts):
                query = {"worker": worker, "attempt": (page["attempt"] or 0) + 1}
            elif page["complete"] and self.finished:
                return
            else:
                time.sleep(next(pauses))

    def _become(
        self, method: str, action: str = "", query: Mapping[str, Any] | None = None, patience: float = 0
    ) -> Self:
        answer = self._transport.send(method, f"jobs/{self.id}{action}", query, patience=patience)
        vars(self).update(vars(self.of(answer, _transport=self._transport)))
        return self


def jobs_listed(transport: Sender, query: Mapping[str, Any]) -> Iterator[Job]:
    while True:
        page = transport.send("GET", "jobs", query)
        yield from (Job.of(each, _transport=transport) for each in page["results"])
        if not page["next"]:
            return
        # Only the cursor: behind a proxy, the rest of that address may not be the one that the token is for.
        query = {**query, "cursor": parse_qs(urlsplit(page["next"]).query)["cursor"][0]}


def _pauses() -> Iterator[float]:
    pause = _SHORTEST_PAUSE_SECONDS
    while True:
        yield pause
        pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)
