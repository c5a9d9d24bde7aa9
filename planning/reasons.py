"""Verdicts and their reasons. A reason is a code and numbers; its sentence is made in the reader's language."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Verdict(StrEnum):
    STARTS_NOW = "starts_now"
    WILL_QUEUE = "will_queue"
    REFUSED = "refused"
    UNKNOWN = "unknown"


class Code(StrEnum):
    DEVICE_TYPE_NOT_ALLOWED = "device_type_not_allowed"
    OVER_QUOTA = "over_quota"
    SIZE_NOT_OFFERED = "size_not_offered"
    NEVER_FITS = "never_fits"

    QUOTA_IN_USE = "quota_in_use"
    DEVICES_BUSY = "devices_busy"
    CPU_OR_MEMORY_BUSY = "cpu_or_memory_busy"
    NODES_UNAVAILABLE = "nodes_unavailable"
    JOBS_AHEAD = "jobs_ahead"
    NODES_RESERVED = "nodes_reserved"
    PREEMPTING = "preempting"
    ARRAY_CAP = "array_cap"

    INVENTORY_STALE = "inventory_stale"

    # Notes: caveats that do not change the verdict.
    QUEUES_CONTEND = "queues_contend"
    NODE_TOTALS = "node_totals"
    CHIP_IDS_UNKNOWN = "chip_ids_unknown"

    # Why the distributed kind is hidden.
    QUOTA_TOO_SMALL = "quota_too_small"
    NO_DEVICES = "no_devices"
    NO_GANGS = "no_gangs"


class Basis(StrEnum):
    """What an estimated start rests on, or why there is none."""

    ROOM_NOW = "room_now"
    TIME_LIMITS = "time_limits"
    PAST_RUNS = "past_runs"
    PROJECT_DEFAULTS = "project_defaults"
    RESERVATION_ENDS = "reservation_ends"
    GRACE_PERIOD = "grace_period"

    RUN_TIMES_UNKNOWN = "run_times_unknown"
    BLOCKED_FROM_OUTSIDE = "blocked_from_outside"
    AWAITS_NODES = "awaits_nodes"
    TOO_FAR_BACK = "too_far_back"
    NOT_IN_LINE = "not_in_line"


@dataclass(frozen=True, slots=True)
class Reason:
    code: str
    details: Mapping[str, Any] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        return {"code": str(self.code), "details": dict(self.details)}


def reason(code: str, /, **details: Any) -> Reason:
    return Reason(code, details)
