"""The API's replies as typed records. `raw` is the whole reply, including fields that are not listed here."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Self, cast, get_args, get_origin, get_type_hints

Verdict = Literal["starts_now", "will_queue", "refused", "unknown"]
State = Literal["queued", "scheduling", "starting", "running", "stopping", "succeeded", "failed", "cancelled"]


@dataclass(kw_only=True)
class Record:
    raw: Mapping[str, Any] = field(repr=False, compare=False)

    @classmethod
    def of(cls, answer: Mapping[str, Any], **known: Any) -> Self:
        """Builds the record from a reply. `known` gives the fields that the reply does not contain."""
        hints = {
            name: hint for name, hint in _hints(cast(Hashable, cls)).items() if name != "raw" and name not in known
        }
        return cls(
            raw=answer, **known, **{name: _read(hint, answer.get(api_name(name))) for name, hint in hints.items()}
        )


def api_name(name: str) -> str:
    return re.sub("_([a-z])", lambda letter: letter[1].upper(), name)


@cache
def _hints(record: Hashable) -> dict[str, Any]:
    return get_type_hints(record)


def _read(hint: Any, value: Any) -> Any:
    if get_origin(hint) is list:
        return [_read(get_args(hint)[0], each) for each in value or ()]
    if value is None:
        return None
    if isinstance(hint, UnionType):
        return _read(next(each for each in get_args(hint) if each is not NoneType), value)
    if hint is datetime:
        return datetime.fromisoformat(value)
    return hint.of(value) if isinstance(hint, type) and issubclass(hint, Record) else value


@dataclass(kw_only=True)
class Membership(Record):
    name: str
    role: Literal["member", "manager"]


@dataclass(kw_only=True)
class Me(Record):
    username: str
    administrator: bool
    projects: list[Membership]


@dataclass(kw_only=True)
class Quota(Record):
    project: str
    device_type: str
    limit: float
    used: float
    left: float
    project_limit: float
    project_used: float


@dataclass(kw_only=True)
class Secret(Record):
    name: str
    updated_at: datetime


@dataclass(kw_only=True)
class Reason(Record):
    code: str
    message: str


@dataclass(kw_only=True)
class Node(Record):
    node_name: str
    cluster: str
    capacity: int
    allocatable: int  # Free right now.
    unavailable: Reason | None


@dataclass(kw_only=True)
class DeviceType(Record):
    name: str
    kind: Literal["gpu", "npu", "cpu"]
    capacity: int
    allocatable: int  # Free right now.
    stale: bool
    detail: list[Node]


@dataclass(kw_only=True)
class RegularSize(Record):
    devices: int
    verdict: Verdict


@dataclass(kw_only=True)
class DistributedSize(Record):
    devices_per_node: int
    max_nodes: int
    max_nodes_that_fit: int
    max_nodes_now: int


@dataclass(kw_only=True)
class Choices(Record):
    regular: list[RegularSize]
    distributed: list[DistributedSize]


@dataclass(kw_only=True)
class Alternative(Record):
    """Laying `raw` over the job that was forecast gives a job that starts now."""

    device_type: str
    kind: str
    nodes: int
    devices_per_node: int
    cpu: str | None
    memory: str | None
    time_limit_seconds: int | None


@dataclass(kw_only=True)
class Forecast(Record):
    verdict: Verdict
    reasons: list[Reason]
    notes: list[Reason]
    alternatives: list[Alternative]
    position: int | None
    estimated_start: datetime | None
    estimate_basis: Reason | None


@dataclass(kw_only=True)
class LineWarning(Reason):
    line: int | None


@dataclass(kw_only=True)
class Imported(Record):
    job: dict[str, Any]  # Pass this to `submit` or `forecast`, and add the missing fields.
    warnings: list[LineWarning]


@dataclass(kw_only=True)
class Worker(Record):
    index: int
    role: str
    node: str
    phase: str
    exit_code: int | None


@dataclass(kw_only=True)
class Attempt(Record):
    number: int
    workers: list[Worker]
    output_folder: str | None


@dataclass(kw_only=True)
class Event(Reason):
    at: datetime


@dataclass(kw_only=True)
class JobArray(Record):
    id: int
    size: int
    states: dict[State, int]
