"""`GET pods/NAME/log`, which an API server passes on to the kubelet of the pod's node."""

from contextlib import closing
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlencode

from sandbox.apiserver.store import Store
from sandbox.client import ApiError
from sandbox.kinds import NODE
from sandbox.loopback import HOST, Reply
from sandbox.objects import Json, dig, name_of, namespace_of, node_of

FORWARDED = ("timestamps", "sinceSeconds", "sinceTime", "tailLines", "limitBytes", "previous")


def read_log(store: Store, pod: Json, query: dict[str, str]) -> Reply:
    container = _chosen_container(pod, query.get("container", ""))
    if not node_of(pod):
        return Reply(204, b"")  # a real server too answers with an empty log, not with an error
    node = store.get(NODE, ("", node_of(pod)))
    port = dig(node, "status.daemonEndpoints.kubeletEndpoint.Port")
    if not port or all(entry["address"] != HOST for entry in dig(node, "status.addresses", [])):
        raise ApiError(400, "BadRequest", f'container "{container}" in pod "{name_of(pod)}" is not available')
    options = urlencode({name: query[name] for name in FORWARDED if name in query})
    try:
        with closing(HTTPConnection(HOST, port, timeout=10)) as kubelet:
            kubelet.request("GET", f"/containerLogs/{namespace_of(pod)}/{name_of(pod)}/{container}?{options}")
            reply = kubelet.getresponse()
            content = reply.read()
    except (OSError, HTTPException) as error:
        raise ApiError(500, "InternalError", f"the kubelet of {node_of(pod)} does not answer: {error}") from error
    if reply.status != 200:
        raise ApiError(reply.status, reply.reason.replace(" ", ""), content.decode(errors="replace"))
    return Reply(200, content)


def _chosen_container(pod: Json, asked: str) -> str:
    names: list[str] = [container["name"] for container in pod["spec"]["containers"]]
    if not asked and len(names) > 1:
        message = f"a container name must be specified for pod {name_of(pod)}, choose one of: [{' '.join(names)}]"
        raise ApiError(400, "BadRequest", message)
    if asked and asked not in names + [container["name"] for container in dig(pod, "spec.initContainers", [])]:
        raise ApiError(400, "BadRequest", f"container {asked} is not valid for pod {name_of(pod)}")
    return asked or names[0]
