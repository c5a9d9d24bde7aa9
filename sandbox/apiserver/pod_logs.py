"""`GET pods/NAME/log`, which an API server passes on to the kubelet of the pod's node."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse
from urllib.parse import urlencode

from sandbox.apiserver.store import Store
from sandbox.errors import ApiError
from sandbox.kinds import NODE
from sandbox.loopback import HOST, Reply
from sandbox.objects import Json, dig, name_of, namespace_of, node_of

FORWARDED = ("timestamps", "sinceSeconds", "sinceTime", "tailLines", "limitBytes", "previous", "follow")


def read_log(store: Store, pod: Json, query: dict[str, str]) -> Reply:
    container = _chosen_container(pod, query.get("container", ""))
    if not node_of(pod):
        return Reply(204, b"")  # a real server too answers with an empty log, not with an error
    node = store.get(NODE, ("", node_of(pod)))
    port = dig(node, "status.daemonEndpoints.kubeletEndpoint.Port")
    if not port or all(entry["address"] != HOST for entry in dig(node, "status.addresses", [])):
        raise ApiError(400, "BadRequest", f'container "{container}" in pod "{name_of(pod)}" is not available')
    options = urlencode({name: query[name] for name in FORWARDED if name in query})
    with ExitStack() as cleanup:
        try:
            kubelet = cleanup.enter_context(closing(HTTPConnection(HOST, port, timeout=10)))
            kubelet.request("GET", f"/containerLogs/{namespace_of(pod)}/{name_of(pod)}/{container}?{options}")
            reply = kubelet.getresponse()
            if reply.status != 200:
                raise ApiError(reply.status, reply.reason.replace(" ", ""), reply.read().decode(errors="replace"))
        except (OSError, HTTPException) as error:
            raise ApiError(500, "InternalError", f"the kubelet of {node_of(pod)} does not answer: {error}") from error
        kubelet.sock.settimeout(None)  # a followed log may be quiet for long
        return Reply(200, _pass_on(reply, cleanup.pop_all()))


def _pass_on(reply: HTTPResponse, cleanup: ExitStack) -> Iterator[bytes]:
    with cleanup, suppress(OSError, HTTPException):
        while block := reply.read1(64 * 1024):
            yield block


def _chosen_container(pod: Json, asked: str) -> str:
    names: list[str] = [container["name"] for container in pod["spec"]["containers"]]
    if not asked and len(names) > 1:
        message = f"a container name must be specified for pod {name_of(pod)}, choose one of: [{' '.join(names)}]"
        raise ApiError(400, "BadRequest", message)
    if asked and asked not in names + [container["name"] for container in dig(pod, "spec.initContainers", [])]:
        raise ApiError(400, "BadRequest", f"container {asked} is not valid for pod {name_of(pod)}")
    return asked or names[0]
