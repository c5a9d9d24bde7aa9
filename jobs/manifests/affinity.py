"""Which nodes a pod may be placed on, beyond its device type's selector."""

from collections.abc import Iterable, Iterator, Mapping

from jobs.manifests.names import ROLE_LABEL, Manifest
from jobs.models import Job
from kube import labels
from planning.cluster_state import Placement
from planning.index import get_index
from planning.snapshot import Node, Snapshot

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_ATTEMPT_LABELS = (labels.INSTALLATION, labels.JOB, labels.ATTEMPT)


def build_affinity(
    job: Job, marks: Mapping[str, str], placement: Placement, snapshot: Snapshot, *, binding: bool
) -> Manifest:
    """For the pods that carry the labels `marks`."""
    affinity: Manifest = {"podAntiAffinity": _pods_alike(marks, (*_ATTEMPT_LABELS, ROLE_LABEL), within=labels.HOSTNAME)}
    # Merged into nodeSelector, one of these could replace the device type's. Here they must hold as well.
    rules = [_rule(key, "In", [value]) for key, value in job.node_selector.items()]
    if binding:
        planned = {hold.node for hold in placement.pods if hold.role == marks[ROLE_LABEL]}
        rules.append(_hosts("In", find_nodes(planned, snapshot)))
    else:
        rules += _hosts_of_the_type(job, snapshot)
        if job.topology_key and len(placement.pods) > 1:
            rules.append({"key": job.topology_key, "operator": "Exists"})
            affinity["podAffinity"] = _pods_alike(marks, _ATTEMPT_LABELS, within=job.topology_key)
    # A plan keeps clear of these already. Kubernetes takes one name to a rule.
    avoided = [] if binding else [_rule("metadata.name", "NotIn", [name]) for name in job.avoid_nodes]
    if term := {key: value for key, value in (("matchExpressions", rules), ("matchFields", avoided)) if value}:
        affinity["nodeAffinity"] = {_REQUIRED: {"nodeSelectorTerms": [term]}}
    if job.failed_nodes and not binding:
        elsewhere = {"matchFields": [_rule("metadata.name", "NotIn", [name]) for name in job.failed_nodes]}
        affinity.setdefault("nodeAffinity", {})[_PREFERRED] = [{"weight": 100, "preference": elsewhere}]
    return affinity


def find_nodes(names: Iterable[str], snapshot: Snapshot) -> list[Node]:
    index = get_index(snapshot)
    return [index.nodes[index.position[name]] for name in names if name in index.position]


def _pods_alike(marks: Mapping[str, str], keys: Iterable[str], *, within: str) -> Manifest:
    return {_REQUIRED: [{"labelSelector": {"matchLabels": {key: marks[key] for key in keys}}, "topologyKey": within}]}


def _hosts_of_the_type(job: Job, snapshot: Snapshot) -> Iterator[Manifest]:
    """A selector can also match other types' nodes: an empty one matches them all. Whichever list is shorter."""
    pool = snapshot.pools.get(job.device_type.name)
    members = set(pool.nodes if pool else ())
    selector = job.device_type.node_selector.items()
    if strangers := [node for node in snapshot.nodes if node not in members and selector <= node.labels.items()]:
        yield _hosts("In", members) if 0 < len(members) <= len(strangers) else _hosts("NotIn", strangers)


def _hosts(operator: str, nodes: Iterable[Node]) -> Manifest:
    return _rule(labels.HOSTNAME, operator, (node.labels.get(labels.HOSTNAME, node.name) for node in nodes))


def _rule(key: str, operator: str, values: Iterable[str]) -> Manifest:
    return {"key": key, "operator": operator, "values": sorted(values)}
