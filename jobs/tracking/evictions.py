"""Tells an eviction for a pod's own use of disk or memory from one that was the node's doing.

Only the kubelet's message says which it was. Its wordings are in pkg/kubelet/eviction/helpers.go.
"""

import re
from typing import Any

from jobs.codes import RunCode
from jobs.manifests import CONTAINER, GIT_CONTAINER
from kube.quantities import format_amount, parse_amount
from planning.reasons import Reason, reason
from planning.snapshot import DISK, MEMORY

_OWN = rf"Container (?:{CONTAINER}|{GIT_CONTAINER})"
_SIZE = r'"?(\d{1,15}(?:Ki|k)?|\d{1,9}[MG]i?|\d{1,5}Ti?)\b'
_DISK_LIMIT = re.compile(
    rf"(?:usage exceeds the total limit of containers|{_OWN} exceeded its local .*? limit) {_SIZE}"
)
_SHARED_MEMORY_LIMIT = re.compile(rf'Usage of EmptyDir volume "shm" exceeds the limit {_SIZE}')
_NODE_PRESSURE = re.compile(
    rf"low on resource: ({DISK}|{MEMORY})\b.*{_OWN} was using {_SIZE}, "
    rf"(?:request is|which exceeds its request of) {_SIZE}"
)
# A node that runs short names every pod that uses more than it asked for, and without `disk` any byte is more.
_MODEST_DISK_USE = 2**30


def own_eviction(message: str, **facts: Any) -> Reason | None:
    """None unless the pod brought the eviction on itself."""
    if found := _DISK_LIMIT.search(message):
        return reason(RunCode.OUT_OF_DISK, size=found[1], **facts)
    if found := _SHARED_MEMORY_LIMIT.search(message):
        return reason(RunCode.OUT_OF_MEMORY, size=found[1], shared=True, **facts)
    if found := _NODE_PRESSURE.search(message):
        resource, used, asked = found[1], parse_amount(MEMORY, found[2]), found[3]
        if asked != "0":
            return reason(RunCode.OUT_OF_MEMORY if resource == MEMORY else RunCode.OUT_OF_DISK, size=asked, **facts)
        if resource == DISK and used > _MODEST_DISK_USE:
            return reason(RunCode.OUT_OF_DISK, used=format_amount(DISK, used - used % 2**30), **facts)
    return None
