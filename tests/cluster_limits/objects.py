"""Builds the cluster's own objects that limit pods."""

from quotas.models import ProjectCluster
from tests.support.cluster_objects import GPU, pod

NAMESPACE = "berth-vision"
GPUS = f"requests.{GPU}"


def quota(hard, name="site-limit", namespace=NAMESPACE, **spec):
    metadata, hard = {"name": name, "namespace": namespace}, {key: str(amount) for key, amount in hard.items()}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard, **spec}}


def limit_range(type="Container", name="sizes", **parts):
    metadata, spec = {"name": name, "namespace": NAMESPACE}, {"limits": [{"type": type, **parts}]}
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": spec}


def queue(name, *, state="Open", guarantee=None, **spec):
    spec |= {"guarantee": {"resource": guarantee}} if guarantee else {}
    return {"kind": "Queue", "metadata": {"name": name}, "spec": {"weight": 1, **spec}, "status": {"state": state}}


def runtime_class(overhead=None, **scheduling):
    optional = {"overhead": overhead and {"podFixed": overhead}, "scheduling": scheduling}
    named = {"kind": "RuntimeClass", "metadata": {"name": "kata"}, "handler": "kata"}
    return named | {key: value for key, value in optional.items() if value}


def default_priority(name):
    return {"kind": "PriorityClass", "metadata": {"name": name}, "value": 5, "globalDefault": True}


def by_priority(operator, *values):
    rule = {"scopeName": "PriorityClass", "operator": operator, **({"values": values} if values else {})}
    return {"scopeSelector": {"matchExpressions": [rule]}}


def neighbour(name, on, *, namespace=NAMESPACE, group="", **amounts):
    """Builds an external pod in the project's namespace."""
    annotations = {"annotations": {"scheduling.k8s.io/group-name": group}} if group else {}
    built = pod(name, on, phase="Running" if on else "Pending", **amounts)
    return {**built, "metadata": {"name": name, "namespace": namespace, **annotations}}


def pod_group(name, in_queue, phase, gpus):
    spec = {"queue": in_queue, "minMember": 1, "minResources": {GPU: str(gpus)}}
    metadata = {"name": name, "namespace": "others"}
    return {"kind": "PodGroup", "metadata": metadata, "spec": spec, "status": {"phase": phase}}


def move(project="vision", **names):
    """Names an existing namespace or Queue for the project."""
    ProjectCluster.objects.filter(project__name=project).update(**names)


def messages(reply, part="reasons"):
    return " ".join(each["message"] for each in reply[part])
