import os
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack
from urllib.parse import quote

from berth_client.bodies import job_body, post_job, upload_code, without_code
from berth_client.credentials import find_credentials
from berth_client.fields import JobFields
from berth_client.files import operations
from berth_client.files.operations import CopyOptions, FileOptions
from berth_client.jobs import Job, build_job, cursor_pages, list_jobs
from berth_client.managing import Managing
from berth_client.records import (
    Budget,
    Choices,
    Copied,
    DeviceType,
    FileEntry,
    Forecast,
    Free,
    Imported,
    Me,
    QueueEntry,
    Quota,
    RankedImpact,
    Secret,
    Snapshot,
    SnapshotStorage,
    State,
    UploadedCode,
    Volume,
)

if TYPE_CHECKING:
    from berth_client.uploading import CodeUpload

_JOB_FILES = (".yaml", ".yml", ".json")
_OVERRIDES = ("project", "deviceType", "nodes", "framework", "runOn")
_MAX_BYTES_SENT = 2**19  # This is more than the server accepts, so the server still reports its own limit.


class Client(Managing):
    """`url` and `token` default to BERTH_URL and BERTH_TOKEN, and then to what `berth login` saved."""

    def __init__(
        self, url: str | None = None, token: str | None = None, *, timeout: float = 30, retries: int = 4
    ) -> None:
        from berth_client.transport import Transport  # Importing httpx would slow down `berth --help`.

        self._transport = Transport(find_credentials(url, token), timeout=timeout, retries=retries)
        self._send = self._transport.send

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    @property
    def url(self) -> str:
        return self._transport.url

    def me(self) -> Me:
        return Me.of(self._send("GET", "me"))

    def quotas(self) -> list[Quota]:
        """Returns a quota for each of the caller's projects and each device type that is open to it."""
        projects = self._send("GET", "quotas")["results"]
        return [Quota.of({"project": each["project"], **quota}) for each in projects for quota in each["quotas"]]

    def match_types(self, name: str, project: str | None = None) -> list[str]:
        """Returns the device types that a name means. It may be a model, such as a100."""
        return list(self._send("GET", "device-types/match", {"name": name, "project": project})["names"])

    def budgets(self) -> list[Budget]:
        """Returns the caller's own budgets, and those of their projects."""
        projects = self._send("GET", "quotas")["results"]
        return [Budget.of({"project": each["project"], **it}) for each in projects for it in each["budgets"]]

    def inventory(self) -> dict[str, DeviceType]:
        return {name: DeviceType.of(each, name=name) for name, each in self._send("GET", "inventory").items()}

    def free(self, project: str | None = None, device_type: str | None = None, *, detail: bool = False) -> list[Free]:
        """Returns the largest size that starts now, and what is free, for each of the caller's projects and types."""
        query = {"project": project, "deviceType": device_type, "detail": detail}
        return [Free.of(each) for each in self._send("GET", "free", query)["results"]]

    def choices(self, project: str, device_type: str) -> Choices:
        answer = self._send("GET", "choices", {"project": project, "deviceType": device_type})
        sizes = {"regular": answer["regular"]["choices"], "distributed": answer["distributed"]["sizes"]}
        return Choices.of(sizes, raw=answer)

    def read_script(self, script: str | bytes, overrides: Mapping[str, Any] | None = None) -> Imported:
        """Returns the job that a PBS or Slurm script describes. `overrides` are the fields that you will set."""
        content = script.encode() if isinstance(script, str) else script
        given = job_body(overrides, {})
        given |= given.get("batch") or {}
        known = {name: value for name, value in given.items() if name in _OVERRIDES and value}
        return self._parse("scripts/parse", content, known)

    def read_file(self, path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Imported:
        """Reads a job file if the name ends in .yaml, .yml or .json, and otherwise a script."""
        with Path(path).open("rb") as stream:
            content = stream.read(_MAX_BYTES_SENT)
        if Path(path).suffix.lower() in _JOB_FILES:
            imported = self._parse("job-files/parse", content, {})
            if "code" in imported.job:
                imported.job["code"] = str(Path(path).parent / Path(imported.job["code"]).expanduser())
            return imported
        return self.read_script(content, overrides)

    def forecast(self, base: Mapping[str, Any] | None = None, /, **fields: Unpack[JobFields]) -> Forecast:
        """Tells whether the job would start now. Nothing is stored."""
        return Forecast.of(self._send("POST", "forecast", json=without_code(job_body(base, fields))))

    def submit(
        self,
        base: Mapping[str, Any] | None = None,
        /,
        *,
        code: str | os.PathLike[str] | None = None,
        may_queue: bool = True,
        idempotency_key: str | None = None,
        **fields: Unpack[JobFields],
    ) -> Job:
        """Submits `fields` laid over `base`. A repeat with the same `idempotency_key` returns the first job.

        `code` is a folder or an archive, which is uploaded first. The job runs in a snapshot of it.
        """
        body = job_body(base, {**fields, "code": code} if code else fields)
        answer = post_job(self._transport, "jobs", {"mayQueue": may_queue}, body, idempotency_key=idempotency_key)
        return build_job(self._transport, answer)

    def upload_code(self, path: str | os.PathLike[str], project: str) -> UploadedCode:
        """Stores a snapshot of a folder or an archive, for `code_snapshot`. It logs what it leaves out."""
        return upload_code(self._transport, path, project)

    def prepare_code(self, path: str | os.PathLike[str], on_wait: Callable[[str], None] | None = None) -> "CodeUpload":
        """Lists a folder without uploading it. The result's `send` does that, and can report its progress."""
        from berth_client.uploading import CodeUpload  # Importing it would slow down `berth --help`.

        return CodeUpload(self._transport, path, on_wait)

    def snapshot(self, id: int) -> Snapshot:
        return Snapshot.of(self._send("GET", f"snapshots/{id:d}"))

    def snapshots(self) -> Iterator[Snapshot]:
        """Lists the caller's own snapshots, newest first. Each page is fetched when it is reached."""
        return map(Snapshot.of, cursor_pages(self._transport, "snapshots", {"limit": 100}))

    def snapshot_storage(self) -> SnapshotStorage:
        return SnapshotStorage.of(self._send("GET", "snapshots/storage"))

    def delete_snapshot(self, id: int) -> None:
        self._send("DELETE", f"snapshots/{id:d}")

    def prune_snapshots(self) -> int:
        """Deletes the caller's snapshots that no unfinished job needs, and returns their number."""
        return int(self._send("POST", "snapshots/prune")["deleted"])

    def job(self, id: int) -> Job:
        return build_job(self._transport, self._send("GET", f"jobs/{id:d}"))

    def jobs(
        self,
        *,
        project: str | None = None,
        user: str | None = None,
        state: State | list[State] | None = None,
        search: str | None = None,
        device_type: str | None = None,
        node: str | None = None,
        array: int | None = None,
        fold_arrays: bool = False,
        order: Literal["newest", "oldest", "name", "size"] = "newest",
        page_size: int = 100,
    ) -> Iterator[Job]:
        """Lists the jobs of the caller's projects. Each page is fetched when it is reached."""
        filters = {"project": project, "user": user, "state": state, "search": search, "array": array}
        filters |= {"deviceType": device_type, "node": node}
        return list_jobs(self._transport, {**filters, "foldArrays": fold_arrays, "order": order, "limit": page_size})

    def queue(self, *, device_type: str | None = None, page_size: int = 100) -> Iterator[QueueEntry]:
        """Lists the waiting jobs in the order that they are considered. Each page is fetched when it is reached."""
        return map(QueueEntry.of, self._numbered_pages("queue", {"deviceType": device_type, "limit": page_size}))

    def impacts(self) -> Iterator[RankedImpact]:
        """Lists the running jobs that keep others waiting, the costliest first, of those that the caller controls."""
        return map(RankedImpact.of, self._numbered_pages("queue/impacts", {}))

    def volumes(self, project: str | None = None) -> list[Volume]:
        """Lists the volumes of the caller's projects."""
        return [Volume.of(each) for each in self._send("GET", "volumes", {"project": project})["results"]]

    def files(self, location: str, *, recursive: bool = False, **options: Unpack[FileOptions]) -> Iterator[FileEntry]:
        """Lists a folder or describes a file. A location is 42:PATH, volume:NAME/PATH or snapshot:ID/PATH."""
        return operations.list_files(self._transport, location, recursive=recursive, **options)

    def download(self, location: str, target: str | os.PathLike[str] = ".", **options: Unpack[CopyOptions]) -> Copied:
        """Copies a file or a folder here, as `berth cp` does. After a failure, the same call goes on from there."""
        return operations.download(self._transport, location, target, **options)

    def upload(self, source: str | os.PathLike[str], location: str, **options: Unpack[CopyOptions]) -> Copied:
        """Copies a file or a folder there, as `berth cp` does. After a failure, the same call goes on from there."""
        return operations.upload(self._transport, source, location, **options)

    def delete_file(self, location: str, *, recursive: bool = False, **options: Unpack[FileOptions]) -> None:
        """Deletes a file, a link or a folder. Unless `recursive`, a folder must be empty."""
        operations.delete(self._transport, location, recursive=recursive, **options)

    def secrets(self) -> list[Secret]:
        """Lists the caller's secrets. Berth never returns a value."""
        return [Secret.of(each) for each in self._send("GET", "secrets")["results"]]

    def set_secret(self, name: str, value: str, *, registry: str | None = None) -> Secret:
        """Creates or replaces a secret. A job gets it as a variable with `secrets=[name]`.

        With a `registry`, the value is USER:PASSWORD, and the caller's images from there are pulled with it.
        """
        body = {"value": value} if registry is None else {"value": value, "registry": registry}
        return Secret.of(self._send("PUT", f"secrets/{quote(name, safe='')}", json=body))

    def delete_secret(self, name: str) -> None:
        self._send("DELETE", f"secrets/{quote(name, safe='')}")

    def _numbered_pages(self, path: str, query: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
        for number in count(1):
            page = self._send("GET", path, {**query, "page": number})
            yield from page["results"]
            if not page["next"]:
                return

    def _parse(self, path: str, content: bytes, fields: Mapping[str, Any]) -> Imported:
        """Sends the raw bytes, so that the server decodes them as it does for the form."""
        return Imported.of(self._send("POST", path, data=fields, files={"file": ("file", content[:_MAX_BYTES_SENT])}))
