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
# An array is in the first of these that any of its jobs is in.
_ARRAY_STATES = ("running", "starting", "scheduling", "queued", "stopping", "failed", "cancelled", "succeeded")

_OUTAGE_SECONDS = 600  # How long waiting and following outlast a server that does not answer.
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 2


class Sender(Protocol):
    def send(
        self, method: str, path: str, query: Mapping[str, Any] | None = None, *, patience: float = 0, **request: Any
    ) -> Any: ...


@dataclass(kw_only=True)
class Job(Record):
    """As it was last read. One from a list has no forecast, attempts or events until it is refreshed.

    An array's id stands for the whole array: `state`, `finished`, `exit_code`, `reasons` and `finished_at` are the
    array's, and `wait`, `cancel`, `hold` and `release` act on all its jobs. From `alone()`, `array_jobs()` or a list
    that does not fold arrays, the first job stands only for itself.
    """

    _transport: Sender = field(repr=False, compare=False)
    _answer: Mapping[str, Any] = field(repr=False, compare=False)  # About this one job, as the API gave it.
    _alone: bool = field(repr=False, compare=False)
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

    def alone(self) -> "Job":
        """The same job, standing only for itself even if it is an array's first."""
        return build_job(self._transport, self._answer, alone=True)

    def refresh(self) -> Self:
        return self._become("GET")

    def cancel(self, *, alone: bool | None = None) -> Self:
        return self._become("POST", "/cancel", alone=alone)

    def hold(self, *, alone: bool | None = None) -> Self:
        return self._become("POST", "/hold", alone=alone)

    def release(self, *, alone: bool | None = None) -> Self:
        return self._become("POST", "/release", alone=alone)

    def array_jobs(self) -> Iterator["Job"]:
        """All the jobs of its array in order, or only itself."""
        return iter([self]) if self.array is None else _jobs_of_array(self._transport, self.array.id)

    def wait(
        self,
        timeout: float | None = None,
        *,
        alone: bool | None = None,
        on_update: Callable[[Self], None] | None = None,
    ) -> Self:
        """Until it has ended, however that is. Raises WaitTimeout after `timeout` seconds."""
        deadline, pauses = time.monotonic() + (math.inf if timeout is None else timeout), _pauses()
        while True:
            self._become("GET", alone=alone, patience=min(_OUTAGE_SECONDS, deadline - time.monotonic()))
            if on_update:
                on_update(self)
            if self.finished:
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
        called while there is nothing new. Of an array it is the first job's log, which ends with that job.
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
            elif page["complete"] and self._answer["state"] in FINAL:
                return
            else:
                time.sleep(next(pauses))

    def _become(self, method: str, action: str = "", *, alone: bool | None = None, patience: float = 0) -> Self:
        """`alone` holds for this request and its answer only."""
        alone = self._alone if alone is None else alone
        query = {"alone": alone} if action else None
        answer = self._transport.send(method, f"jobs/{self.id}{action}", query, patience=patience)
        vars(self).update(vars(build_job(self._transport, answer, alone=alone)), _alone=self._alone)
        return self


def build_job(transport: Sender, answer: Mapping[str, Any], *, alone: bool = False, brief: bool = False) -> Job:
    """With `brief`, it sends no request to learn how and when an array ended."""
    array, fields = answer.get("array"), answer
    if array and array["id"] == answer["id"] and not alone:
        state = next(each for each in _ARRAY_STATES if each in array["states"])
        reasons = answer["reasons"] if state == answer["state"] else []
        exit_code = 0 if state == "succeeded" else None
        fields = {**answer, "state": state, "reasons": reasons, "exitCode": exit_code, "finishedAt": None}
        if state in FINAL and not brief:
            fields |= _end_of_array(list(_jobs_of_array(transport, array["id"])))
    return Job.of(fields, _transport=transport, _answer=answer, _alone=alone)


def _end_of_array(jobs: list[Job]) -> dict[str, Any]:
    """It ends with its last job. Its exit code and reasons are those of the first that did not succeed."""
    decisive = next((job for job in jobs if job.state != "succeeded"), jobs[0]).raw
    last = max(jobs, key=lambda job: job.finished_at or job.created_at).raw
    return {"exitCode": decisive["exitCode"], "reasons": decisive["reasons"], "finishedAt": last["finishedAt"]}


def _jobs_of_array(transport: Sender, id: int) -> Iterator[Job]:
    return list_jobs(transport, {"array": id, "order": "oldest", "limit": 500})


def list_jobs(transport: Sender, query: Mapping[str, Any]) -> Iterator[Job]:
    while True:
        page = transport.send("GET", "jobs", query)
        yield from (
            build_job(transport, each, alone=not query.get("foldArrays"), brief=True) for each in page["results"]
        )
        if not page["next"]:
            return
        # Only the cursor: behind a proxy, the rest of that address may not be the one that the token is for.
        query = {**query, "cursor": parse_qs(urlsplit(page["next"]).query)["cursor"][0]}


def _pauses() -> Iterator[float]:
    pause = _SHORTEST_PAUSE_SECONDS
    while True:
        yield pause
        pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)
