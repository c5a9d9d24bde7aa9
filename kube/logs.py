from collections.abc import Iterator

from kube import kinds
from kube.client import Connection


def read_log(connection: Connection, *, namespace: str, pod: str, container: str) -> Iterator[bytes]:
    """Raw blocks, since a log need not be UTF-8. Raises Rejected before the container starts."""
    with connection.open("GET", f"{kinds.PODS.path(namespace, pod)}/log", {"container": container}) as reply:
        yield from reply.stream(64 * 1024)
