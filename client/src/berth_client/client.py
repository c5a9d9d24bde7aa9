import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self, Unpack
from urllib.parse import quote

from berth_client.credentials import find_credentials
from berth_client.fields import JobFields, job_body
from berth_client.jobs import Job, build_job, list_jobs
from berth_client.records import Choices, DeviceType, Forecast, Imported, Me, Quota, Secret, State

_JOB_FILES = (".yaml", ".yml", ".json")
_OVERRIDES = ("project", "deviceType", "nodes", "framework")
_MOST_BYTES_SENT = 2**19  # More than the server reads, so that it still says what its limit is.


class Client:
    """Without `url` and `token`, it takes BERTH_URL and BERTH_TOKEN, or what `berth login` kept."""

    def __init__(
        self, url: str | None = None, token: str | None = None, *, timeout: float = 30, retries: int = 4
    ) -> None:
        from berth_client.transport import Transport  # httpx takes longer to import than `berth --help` may.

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
        """One for each device type that is open to each of the caller's projects."""
        projects = self._send("GET", "quotas")["results"]
        return [Quota.of({"project": each["project"], **quota}) for each in projects for quota in each["quotas"]]

    def inventory(self) -> dict[str, DeviceType]:
        return {name: DeviceType.of(each, name=name) for name, each in self._send("GET", "inventory").items()}

    def choices(self, project: str, device_type: str) -> Choices:
        answer = self._send("GET", "choices", {"project": project, "deviceType": device_type})
        sizes = {"regular": answer["regular"]["choices"], "distributed": answer["distributed"]["sizes"]}
        choices = Choices.of(sizes)
        choices.raw = answer
        return choices

    def read_script(self, script: str | bytes, overrides: Mapping[str, Any] | None = None) -> Imported:
        """The job that a PBS or Slurm script describes. `overrides` are the fields that you will set."""
        content = script.encode() if isinstance(script, str) else script
        told = {name: value for name, value in job_body(overrides, {}).items() if name in _OVERRIDES and value}
        return self._parse("scripts/parse", content, told)

    def read_file(self, path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Imported:
        """A job file if its name ends in .yaml, .yml or .json. Otherwise a script."""
        with Path(path).open("rb") as stream:
            content = stream.read(_MOST_BYTES_SENT)
        if Path(path).suffix.lower() in _JOB_FILES:
            return self._parse("job-files/parse", content, {})
        return self.read_script(content, overrides)

    def forecast(self, base: Mapping[str, Any] | None = None, /, **fields: Unpack[JobFields]) -> Forecast:
        """Whether the job would start now. Nothing is stored."""
        return Forecast.of(self._send("POST", "forecast", json=job_body(base, fields)))

    def submit(
        self,
        base: Mapping[str, Any] | None = None,
        /,
        *,
        may_queue: bool = True,
        idempotency_key: str | None = None,
        **fields: Unpack[JobFields],
    ) -> Job:
        """`fields` are laid over `base`. The same job with the same `idempotency_key` gives the first one."""
        headers = {"Idempotency-Key": idempotency_key or str(uuid.uuid4())}
        answer = self._send("POST", "jobs", {"mayQueue": may_queue}, json=job_body(base, fields), headers=headers)
        return build_job(self._transport, answer)

    def job(self, id: int) -> Job:
        return build_job(self._transport, self._send("GET", f"jobs/{id:d}"))

    def jobs(
        self,
        *,
        project: str | None = None,
        user: str | None = None,
        state: State | list[State] | None = None,
        search: str | None = None,
        array: int | None = None,
        fold_arrays: bool = False,
        order: Literal["newest", "oldest", "name", "size"] = "newest",
        page_size: int = 100,
    ) -> Iterator[Job]:
        """The jobs of the caller's projects. Each page is fetched when it is reached."""
        filters = {"project": project, "user": user, "state": state, "search": search, "array": array}
        return list_jobs(self._transport, {**filters, "foldArrays": fold_arrays, "order": order, "limit": page_size})

    def secrets(self) -> list[Secret]:
        """The caller's. Berth never returns a value."""
        return [Secret.of(each) for each in self._send("GET", "secrets")["results"]]

    def set_secret(self, name: str, value: str) -> Secret:
        """Creates or replaces it. A job gets it as a variable with `secrets=[name]`."""
        return Secret.of(self._send("PUT", f"secrets/{quote(name, safe='')}", json={"value": value}))

    def delete_secret(self, name: str) -> None:
        self._send("DELETE", f"secrets/{quote(name, safe='')}")

    def _parse(self, path: str, content: bytes, fields: Mapping[str, Any]) -> Imported:
        """The server gets the bytes, so that it reads them as it does for the form."""
        return Imported.of(self._send("POST", path, data=fields, files={"file": ("file", content[:_MOST_BYTES_SENT])}))
