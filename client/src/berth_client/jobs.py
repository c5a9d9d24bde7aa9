"""A job's state and the actions on it."""

import math
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack
from urllib.parse import parse_qs, urlsplit

from berth_client.bodies import job_body, post_job
from berth_client.errors import BerthError, Conflict, Unreachable, WaitTimeout
from berth_client.fields import JobFields
from berth_client.files import operations
from berth_client.files.operations import CopyOptions, FileOptions
from berth_client.language import gettext as _
from berth_client.records import (
    Attempt,
    AwaitedJobs,
    CollectedResults,
    Copied,
    CopyForecast,
    Event,
    FileEntry,
    Forecast,
    Impact,
    JobArray,
    Reason,
    Record,
    State,
)

if TYPE_CHECKING:
    from subprocess import CompletedProcess

    from berth_client.forwarding import PortForward
    from berth_client.streams import Worker
    from berth_client.transport import Transport
else:
    Transport = Any  # Importing httpx would slow down `berth --help`.

CopyKind = Literal["resume", "clone"]

FINAL = ("succeeded", "failed", "cancelled")
# An array is in the first of these that any of its jobs is in.
_ARRAY_STATES = ("running", "starting", "scheduling", "queued", "stopping", "failed", "cancelled", "succeeded")

_WHILE_A_PORT_OPENS = ("port_closed", "not_running", "job_ended", "cluster_unavailable", "connection_lost")
_OUTAGE_SECONDS = 600  # Waiting and following retry for this long if the server does not answer.
_MIN_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.25, 2


class Job(Record):
    """A job as it was last read. A job from a list has no forecast, attempts or events until it is refreshed.

    An array's id stands for the whole array: `state`, `finished`, `exit_code`, `reasons` and `finished_at` are the
    array's, and `wait`, `cancel` and the other actions are for all its jobs. From `alone()`, `array_jobs()` or a
    list that does not fold arrays, the first job stands only for itself.
    """

    _transport: Transport = field(repr=False, compare=False)
    _answer: Mapping[str, Any] = field(repr=False, compare=False)  # The API's reply about this one job.
    _alone: bool = field(repr=False, compare=False)
    id: int
    name: str
    state: State
    held: bool
    reasons: list[Reason] = field(repr=False)  # Why the job waits, or how it ended.
    exit_code: int | None
    user: str
    project: str
    cluster: str
    device_type: str
    nodes: int
    devices_per_node: int
    image: str = field(repr=False)
    command: str = field(repr=False)
    application: str | None = field(repr=False)  # Only a session has one.
    ports: list[int] = field(repr=False)
    code_snapshot: int | None = field(repr=False)
    resume_from: int | None = field(repr=False)
    resumed_by: int | None = field(repr=False)
    time_limit_seconds: int | None = field(repr=False)
    created_at: datetime = field(repr=False)
    started_at: datetime | None = field(repr=False)
    finished_at: datetime | None = field(repr=False)
    position: int | None = field(repr=False)
    estimated_start: datetime | None = field(repr=False)
    estimate_basis: Reason | None = field(repr=False)
    latest_start: datetime | None = field(repr=False)  # The promised start.
    promise_basis: Reason | None = field(repr=False)  # What the promise includes, or why there is none.
    array: JobArray | None = field(repr=False)
    array_index: int | None = field(repr=False)
    sweep_values: dict[str, str] = field(repr=False)  # Its own combination of the sweep's values.
    forecast: Forecast | None = field(repr=False)
    attempts: list[Attempt] = field(repr=False)
    events: list[Event] = field(repr=False)
    notes: list[Reason] = field(repr=False)  # Reservations that it may run into, or a session's near end.
    waits_for: AwaitedJobs | None = field(repr=False)
    impact: Impact | None = field(repr=False)
    results: CollectedResults | None = field(repr=False)

    @property
    def finished(self) -> bool:
        return self.state in FINAL

    @property
    def leads_array(self) -> bool:
        return self.array is not None and self.array.id == self.id

    @property
    def application_port(self) -> int | None:
        return self.ports[0] if self.application not in (None, "shell") else None

    def alone(self) -> "Job":
        """Returns the same job, as a single job even if it is an array's first."""
        return build_job(self._transport, self._answer, alone=True)

    def refresh(self) -> Self:
        return self._request_and_update("GET")

    def cancel(self, *, alone: bool | None = None, reason: str | None = None) -> Self:
        return self._request_and_update("POST", "/cancel", alone=alone, body={"reason": reason} if reason else None)

    def hold(self, *, alone: bool | None = None, reason: str | None = None) -> Self:
        return self._request_and_update("POST", "/hold", alone=alone, body={"reason": reason} if reason else None)

    def keep(self) -> datetime:
        """Keeps the job from being stopped for its idle devices. Returns until when."""
        return datetime.fromisoformat(self._transport.send("POST", f"jobs/{self.id}/keep")["keptUntil"])

    def release(self, *, alone: bool | None = None) -> Self:
        return self._request_and_update("POST", "/release", alone=alone)

    def set_time_limit(self, seconds: int, *, alone: bool | None = None, may_stop: bool = True) -> Self:
        """Sets the limit, which counts from the job's start. A longer one is granted or refused as by `extend`.

        Without `may_stop`, a limit that would stop the job within a minute raises Conflict.
        """
        body = {"timeLimitSeconds": seconds, "mayStop": may_stop}
        return self._request_and_update("POST", "/time-limit", alone=alone, body=body)

    def extend(self, seconds: int, *, alone: bool | None = None) -> Self:
        """Adds to the limit. A refusal is a Conflict, whose `problem["details"]` has `availableSeconds`."""
        headers = {"Idempotency-Key": str(uuid.uuid4())}
        return self._request_and_update("POST", "/extend", alone=alone, body={"seconds": seconds}, headers=headers)

    def resume(
        self,
        *,
        code: str | os.PathLike[str] | None = None,
        alone: bool | None = None,
        may_queue: bool = True,
        idempotency_key: str | None = None,
        **fields: Unpack[JobFields],
    ) -> "Job":
        """Returns a new job with the same code and output folder. Of an array, it reruns what did not succeed."""
        return self._copy("resume", {"code": code, **fields}, alone, may_queue, idempotency_key)

    def clone(
        self,
        *,
        code: str | os.PathLike[str] | None = None,
        alone: bool | None = None,
        may_queue: bool = True,
        idempotency_key: str | None = None,
        **fields: Unpack[JobFields],
    ) -> "Job":
        """Returns a copy that starts in a new output folder, without the dependencies that have ended."""
        return self._copy("clone", {"code": code, **fields}, alone, may_queue, idempotency_key)

    def forecast_copy(
        self, action: CopyKind, /, *, alone: bool | None = None, **fields: Unpack[JobFields]
    ) -> CopyForecast:
        """Tells what a resume or a clone would be, and whether it would start now. Nothing is stored."""
        route, query = f"jobs/{self.id}/{action}/forecast", {"alone": self._alone if alone is None else alone}
        return CopyForecast.of(
            self._transport.send("POST", route, query, json=job_body(None, fields, self.raw["sweep"]))
        )

    def _copy(
        self, kind: CopyKind, fields: dict[str, Any], alone: bool | None, may_queue: bool, key: str | None
    ) -> "Job":
        query = {"alone": self._alone if alone is None else alone, "mayQueue": may_queue}
        route, body = f"jobs/{self.id}/{kind}", job_body(None, fields, self.raw["sweep"])
        answer = post_job(self._transport, route, query, body, idempotency_key=key, project=self.project)
        return build_job(self._transport, answer)

    def array_jobs(self) -> Iterator["Job"]:
        """Lists the jobs of its array in order, or only this job if it is in no array."""
        return iter([self]) if self.array is None else _list_array_jobs(self._transport, self.array.id)

    def wait(
        self,
        timeout: float | None = None,
        *,
        alone: bool | None = None,
        on_update: Callable[[Self], None] | None = None,
    ) -> Self:
        """Waits until the job has ended, in any state. Raises WaitTimeout after `timeout` seconds."""
        late = _("Job %(id)s has not ended yet. It goes on.")
        return self._poll(lambda: self.finished, late, timeout, alone, on_update)

    def wait_until_running(
        self, timeout: float | None = None, *, on_update: Callable[[Self], None] | None = None
    ) -> Self:
        """Raises Conflict, with the job's reasons, if it ends first."""
        return self._poll(self._is_running, _("Job %(id)s is not ready yet."), timeout, True, on_update)

    def wait_for_port(
        self,
        port: int,
        timeout: float | None = None,
        *,
        worker: int = 0,
        on_update: Callable[[Self], None] | None = None,
    ) -> Self:
        """Waits until the job runs and answers HTTP on this port. Raises Conflict if it ends first."""
        from berth_client.streams import answers_http, run_to_end

        def answers() -> bool:
            try:
                return self._is_running() and run_to_end(answers_http(self._worker(worker), port))
            except (Conflict, Unreachable) as error:
                if self.finished or error.code not in _WHILE_A_PORT_OPENS:
                    raise
                return False

        return self._poll(answers, _("Job %(id)s is not ready yet."), timeout, True, on_update)

    def _is_running(self) -> bool:
        if self.finished:
            sentences = [_("Job %(id)s has ended.") % {"id": self.id}, *(each.message for each in self.reasons)]
            raise Conflict("not_running", " ".join(sentences))
        return self.state == "running"

    def _poll(
        self,
        is_over: Callable[[], bool],
        late: str,
        timeout: float | None,
        alone: bool | None,
        on_update: Callable[[Self], None] | None,
    ) -> Self:
        deadline, pauses = time.monotonic() + (math.inf if timeout is None else timeout), _pauses()
        while True:
            retry_seconds = min(_OUTAGE_SECONDS, deadline - time.monotonic())
            self._request_and_update("GET", alone=alone, retry_seconds=retry_seconds)
            if on_update:
                on_update(self)
            if is_over():
                return self
            if (left := deadline - time.monotonic()) <= 0:
                raise WaitTimeout("timeout", late % {"id": self.id})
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
        """Yields one worker's log in pieces, which need not end at line ends. `tail` counts bytes.

        The defaults are the latest attempt, and the worker that failed or else the first. With `follow`, it waits for
        more until the job has ended, and goes on into later attempts unless `attempt` names one. `on_update` is
        called while there is nothing new. For an array it yields the first job's log, which ends with that job.
        """
        query, pauses = {"worker": worker, "attempt": attempt, "tail": tail}, _pauses()
        while True:
            page = self._transport.send("GET", f"jobs/{self.id}/logs", query, retry_seconds=_OUTAGE_SECONDS * follow)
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
                self._request_and_update("GET", retry_seconds=_OUTAGE_SECONDS)
                if on_update:
                    on_update(self)
            if page["complete"] and (page["attempt"] or 0) < len(self.attempts):
                query = {"worker": worker, "attempt": (page["attempt"] or 0) + 1}
            elif page["complete"] and self._answer["state"] in FINAL:
                return
            else:
                time.sleep(next(pauses))

    def files(self, path: str = "", *, recursive: bool = False, **options: Unpack[FileOptions]) -> Iterator[FileEntry]:
        """Lists a folder. A path is in the output folder, or with a leading / in a running worker's container."""
        return operations.list_files(self._transport, f"{self.id}:{path}", recursive=recursive, **options)

    def download(self, path: str = "", target: str | os.PathLike[str] = ".", **options: Unpack[CopyOptions]) -> Copied:
        return operations.download(self._transport, f"{self.id}:{path}", target, **options)

    def upload(self, source: str | os.PathLike[str], path: str = "", **options: Unpack[CopyOptions]) -> Copied:
        return operations.upload(self._transport, source, f"{self.id}:{path}", **options)

    def exec(self, command: str | Sequence[str], *, input: bytes = b"", worker: int = 0) -> "CompletedProcess[bytes]":
        """Runs shell text, or a program with its arguments, in the running job. Only the job's owner can."""
        from subprocess import CompletedProcess

        from berth_client.streams import run_command, run_to_end

        return CompletedProcess(command, *run_to_end(run_command(self._worker(worker), command, input)))

    def forward_port(
        self,
        port: int,
        local_port: int = 0,
        *,
        worker: int = 0,
        on_error: Callable[[BerthError], object] | None = None,
    ) -> "PortForward":
        """Use the result in a `with` block, during which its `local_port` on 127.0.0.1 leads to the job's port."""
        from berth_client.forwarding import PortForward
        from berth_client.streams import check_access, run_to_end

        run_to_end(check_access(self._worker(worker), port))
        return PortForward(self._worker(worker), port, local_port, on_error)

    def link(self, port: int, *, worker: int = 0) -> str:
        """Returns an address at which a browser reaches this port. It works once, within a minute."""
        return str(self._transport.send("POST", f"jobs/{self.id}/ports/{port:d}/link", {"worker": worker})["url"])

    def tensorboard(self, *, compare: Sequence[int] = (), **fields: Unpack[JobFields]) -> "Job":
        """Returns the session that shows this job's curves and those of `compare`. It starts one if need be."""
        route, query, body = (
            f"jobs/{self.id}/tensorboard",
            {"compare": list(compare)},
            job_body(None, fields, self.raw["sweep"]),
        )
        return build_job(self._transport, post_job(self._transport, route, query, body, idempotency_key=None))

    def _worker(self, index: int) -> "Worker":
        from berth_client.streams import Worker

        return Worker(self._transport.credentials, self.id, index)

    def _request_and_update(
        self, method: str, action: str = "", *, alone: bool | None = None, body: Any = None, **request: Any
    ) -> Self:
        """`alone` applies only to this request and its reply."""
        alone = self._alone if alone is None else alone
        query = {"alone": alone} if action else None
        answer = self._transport.send(method, f"jobs/{self.id}{action}", query, json=body, **request)
        vars(self).update(vars(build_job(self._transport, answer, alone=alone)), _alone=self._alone)
        return self


def build_job(transport: Transport, answer: Mapping[str, Any], *, alone: bool = False, brief: bool = False) -> Job:
    """With `brief`, no request is sent to learn how and when an array ended."""
    array, fields = answer.get("array"), answer
    if array and array["id"] == answer["id"] and not alone:
        state = next(each for each in _ARRAY_STATES if each in array["states"])
        reasons = answer["reasons"] if state == answer["state"] else []
        exit_code = 0 if state == "succeeded" else None
        fields = {**answer, "state": state, "reasons": reasons, "exitCode": exit_code, "finishedAt": None}
        if state in FINAL and not brief:
            fields |= _summarise_end(list(_list_array_jobs(transport, array["id"])))
    return Job.of(fields, _transport=transport, _answer=answer, _alone=alone)


def _summarise_end(jobs: list[Job]) -> dict[str, Any]:
    """An array ends with its last job. Its exit code and reasons come from the first job that did not succeed."""
    failed = next((job for job in jobs if job.state != "succeeded"), None)
    decisive = (failed or next((job for job in jobs if job.reasons), jobs[0])).raw  # Its results may be lost.
    last = max(jobs, key=lambda job: job.finished_at or job.created_at).raw
    return {"exitCode": decisive["exitCode"], "reasons": decisive["reasons"], "finishedAt": last["finishedAt"]}


def _list_array_jobs(transport: Transport, id: int) -> Iterator[Job]:
    return list_jobs(transport, {"array": id, "order": "oldest", "limit": 500})


def list_jobs(transport: Transport, query: Mapping[str, Any]) -> Iterator[Job]:
    for answer in cursor_pages(transport, "jobs", query):
        yield build_job(transport, answer, alone=not query.get("foldArrays"), brief=True)


def cursor_pages(transport: Transport, path: str, query: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    while True:
        page = transport.send("GET", path, query)
        yield from page["results"]
        if not page["next"]:
            return
        # Only the cursor is used. Behind a proxy, the link may name a host that the token is not meant for.
        query = {**query, "cursor": parse_qs(urlsplit(page["next"]).query)["cursor"][0]}


def _pauses() -> Iterator[float]:
    pause = _MIN_PAUSE_SECONDS
    while True:
        yield pause
        pause = min(pause * 1.5, _MAX_PAUSE_SECONDS)
