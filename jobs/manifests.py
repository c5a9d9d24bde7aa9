"""Builds the Volcano Job from a job's checked fields. No part of a pod spec comes from a user."""

from collections.abc import Mapping
from typing import Any

from jobs.environment import device_guards
from jobs.models import Job
from jobs.policy import Grants
from kube import labels
from kube.quantities import format_amount
from planning.cluster import PODS, Amounts, Node
from planning.ledger import Placement
from resources.models import installation_key
from resources.snapshot import Picture

Manifest = dict[str, Any]

CONTAINER = "main"
GIT_CONTAINER = "git"
TASK = "worker"

# Bash where the image has it, as people expect of a job script. The command is an argument, so nothing quotes it.
_SHELL = 'exec "$(command -v bash || echo sh)" -c "$1"'


def build_manifest(
    *, job: Job, number: int, placement: Placement, picture: Picture, grants: Grants, binding: bool
) -> Manifest:
    link = job.project.cluster_links.filter(cluster_id=job.cluster_id).first()
    assert link is not None
    namespace, queue = link.place
    installation = installation_key()
    marks = {
        labels.INSTALLATION: installation,
        labels.JOB: str(job.pk),
        labels.ATTEMPT: str(number),
        labels.PROJECT: str(job.project_id),
        labels.USER: str(job.user_id),
    }
    pod = _pod_spec(job, placement.holds[-1].needs)
    pod["affinity"] = {"podAntiAffinity": _one_worker_to_a_host(marks)}
    if hosts := _planned_hosts(placement, job, picture) if binding else _hosts_of_the_type(job, picture):
        terms = {"nodeSelectorTerms": [{"matchExpressions": [hosts]}]}
        pod["affinity"]["nodeAffinity"] = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
    return {
        "apiVersion": "batch.volcano.sh/v1alpha1",
        "kind": "Job",
        "metadata": {
            "name": f"job-{job.pk}-{number}-{installation}",
            "namespace": namespace,
            "labels": marks,
            "annotations": {"berth/name": job.name, "berth/user": job.user.username},
        },
        "spec": {
            "schedulerName": "volcano",
            "queue": queue,
            "minAvailable": job.nodes,
            # With one try allowed, "restart" stops the other workers, keeps the failed pod and ends as Failed.
            "maxRetry": 1,
            "policies": [{"events": ["PodFailed", "PodEvicted"], "action": "RestartJob"}],
            "plugins": {"env": [], "svc": []} if job.nodes > 1 else {"env": []},
            "tasks": [{"name": TASK, "replicas": job.nodes, "template": {"metadata": {"labels": marks}, "spec": pod}}],
        },
    }


def pod_names(manifest: Manifest) -> list[str]:
    """In the order of the workers' indexes."""
    name = manifest["metadata"]["name"]
    return [f"{name}-{task['name']}-{i}" for task in manifest["spec"]["tasks"] for i in range(task["replicas"])]


def decisive_pod_names(manifest: Manifest) -> list[str]:
    """The job has succeeded once these have. The rest, such as parameter servers, never end by themselves."""
    return pod_names(manifest)


def secret_name(attempt_name: str) -> str:
    return f"{attempt_name}-secrets"


def _pod_spec(job: Job, needs: Amounts) -> Manifest:
    device_type = job.device_type
    amounts = {resource: format_amount(resource, amount) for resource, amount in needs.items() if resource != PODS}
    variables = {**job.env, "BERTH_JOB_ID": str(job.pk)}
    variables |= device_guards(device_type.resource if job.devices_per_node else "")
    container = {
        "name": CONTAINER,
        "image": job.image,
        "command": ["/bin/sh", "-c", _literal(_SHELL), "berth"],
        "args": [_literal(job.command)],
        "env": _env(variables),
        # Volcano's queues count requests only; devices need an equal limit. CPU has one for quotas that demand it.
        "resources": {"requests": amounts, "limits": dict(amounts)},
        "securityContext": {"allowPrivilegeEscalation": False},
    }
    return {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "nodeSelector": device_type.node_selector,
        "tolerations": [{"key": device_type.resource, "operator": "Exists"}] if device_type.resource else [],
        "containers": [container],
    }


def _env(variables: Mapping[str, str]) -> list[Manifest]:
    return [{"name": name, "value": _literal(value)} for name, value in variables.items()]


def _literal(text: str) -> str:
    """Kubernetes expands $(NAME) and collapses $$. Doubled, every $ arrives as it was."""
    return text.replace("$", "$$")


def _one_worker_to_a_host(marks: Mapping[str, str]) -> Manifest:
    own = {key: marks[key] for key in (labels.INSTALLATION, labels.JOB, labels.ATTEMPT)}
    term = {"labelSelector": {"matchLabels": own}, "topologyKey": labels.HOSTNAME}
    return {"requiredDuringSchedulingIgnoredDuringExecution": [term]}


def _planned_hosts(placement: Placement, job: Job, picture: Picture) -> Manifest:
    planned = {hold.node for hold in placement.holds}
    return _hosts("In", [node for node in picture.snapshot.pools[job.device_type.name].nodes if node.name in planned])


def _hosts_of_the_type(job: Job, picture: Picture) -> Manifest | None:
    """A selector can also match other types' nodes: an empty one matches them all. Whichever list is shorter."""
    pool = picture.snapshot.pools[job.device_type.name]
    members = set(pool.nodes)
    strangers = [
        node
        for node in picture.snapshot.nodes
        if node not in members and job.device_type.node_selector.items() <= node.labels.items()
    ]
    if not strangers:
        return None
    return _hosts("NotIn", strangers) if len(strangers) < len(members) else _hosts("In", list(pool.nodes))


def _hosts(operator: str, nodes: list[Node]) -> Manifest:
    values = sorted(node.labels.get(labels.HOSTNAME, node.name) for node in nodes)
    return {"key": labels.HOSTNAME, "operator": operator, "values": values}
