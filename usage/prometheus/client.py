"""One instant query of Prometheus' HTTP API, bounded in time and size."""

import time
from typing import Literal

import msgspec
import urllib3
from urllib3 import exceptions

from core.outbound import is_timeout, printable_text
from usage.models import Fault

TIMEOUT_SECONDS = 10.0
MOST_BYTES = 32 * 2**20


class NotRead(Exception):
    def __init__(self, fault: Fault, detail: object = "") -> None:
        super().__init__(fault)
        self.fault = fault
        self.detail = printable_text(detail)


class Series(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str]


class _Vector(msgspec.Struct, rename="camel"):
    result_type: Literal["vector"]
    result: list[Series]


class _Answer(msgspec.Struct):
    status: Literal["success"]
    data: _Vector


def query(address: str, expression: str) -> list[tuple[dict[str, str], float]]:
    """The labels and the value of each series."""
    try:
        answer = msgspec.json.decode(_fetch(f"{address.rstrip('/')}/api/v1/query", expression), type=_Answer)
        return [(series.metric, float(series.value[1])) for series in answer.data.result]
    except exceptions.HTTPError as error:
        raise (NotRead(Fault.TIMEOUT) if is_timeout(error) else NotRead(Fault.UNREACHABLE, error)) from None
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise NotRead(Fault.UNREADABLE) from None  # Unquoted: it may be a page that is not for Berth's users.


def _fetch(url: str, expression: str) -> bytearray:
    deadline, body = time.monotonic() + TIMEOUT_SECONDS, bytearray()
    with (
        urllib3.PoolManager(retries=False, timeout=TIMEOUT_SECONDS, headers={"User-Agent": "Berth"}) as pool,
        pool.request("GET", url, fields={"query": expression}, redirect=False, preload_content=False) as reply,
    ):
        if reply.status != 200:
            raise NotRead(Fault.REFUSED, f"HTTP {reply.status}")
        while chunk := reply.read1(2**16):
            body += chunk
            if len(body) > MOST_BYTES:
                raise NotRead(Fault.UNREADABLE, f"> {MOST_BYTES // 2**20} MiB")
            if time.monotonic() > deadline:
                raise NotRead(Fault.TIMEOUT)
    return body
