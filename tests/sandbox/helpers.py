"""Builds and reads objects for the sandbox's tests."""

from contextlib import contextmanager

from sandbox import Sandbox
from sandbox.demo_data import GPU, make_node
from sandbox.kinds import EVENT, JOB, POD, POD_GROUP
from sandbox.objects import dig, get_name

JOBS = JOB.path("default")
PODS = POD.path("default")


@contextmanager
def stepped(folder, items=None, **options):
    """Starts a sandbox that changes only when it is stepped. By default it has three nodes of 8 GPUs."""
    items = [make_node(f"n{number}", 8) for number in (1, 2, 3)] if items is None else items
    with Sandbox(folder, items=items, threads=False, **options) as box:
        yield box


def task(name="worker", replicas=1, gpus=1, script="sleep infinity", container=None, **pod_spec):
    amounts = {GPU: str(gpus)}
    main = {
        "name": "main",
        "image": "trainer",
        "command": ["sh", "-c", script.replace("$", "$$")],
        "resources": {"requests": amounts, "limits": amounts},
        **(container or {}),
    }
    spec = {"restartPolicy": "Never", "containers": [main], **pod_spec}
    return {"name": name, "replicas": replicas, "template": {"spec": spec}}


def job(name, *tasks, **spec):
    metadata = {"name": name}
    return {"apiVersion": JOB.api_version, "kind": JOB.name, "metadata": metadata, "spec": {"tasks": tasks, **spec}}


def submit(box, name, *tasks, **spec):
    box.api.post(JOBS, job(name, *tasks, **spec))
    box.controllers.settle()


def pod_rule(kind, job_name, topology_key="kubernetes.io/hostname"):
    term = {"labelSelector": {"matchLabels": {"volcano.sh/job-name": job_name}}, "topologyKey": topology_key}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def job_phase(box, name):
    return dig(box.api.get(f"{JOBS}/{name}"), "status.state.phase")


def find_group(box, name):
    return next((g for g in box.api.list(POD_GROUP.path()) if get_name(g).startswith(f"{name}-")), None)


def list_pods(box, name):
    return box.api.list(f"{PODS}?labelSelector=volcano.sh/job-name%3D{name}")


def list_nodes(box, name):
    return [pod["spec"].get("nodeName") for pod in list_pods(box, name)]


def list_events(box, item):
    events = box.api.list(f"{EVENT.path()}?fieldSelector=involvedObject.uid%3D{item['metadata']['uid']}")
    return [f"{event['reason']}: {event['message']}" for event in events]


def read_log(box, pod, query=""):
    return box.api.raw("GET", f"{PODS}/{pod}/log?{query}")


def end_pod(box, name, phase):
    box.api.patch(f"{PODS}/{name}/status", {"status": {"phase": phase}})
