"""Builds the Volcano Job around the pod templates."""

from collections.abc import Sequence

from django.conf import settings

from jobs.manifests.affinity import build_affinity, find_nodes
from jobs.manifests.ascend import add_ascend
from jobs.manifests.inputs import NO_PARENTS, Input, Parents, inputs_annotation
from jobs.manifests.launchers import LAUNCHERS, Gang, Task, launch_steps
from jobs.manifests.names import ENDS_THE_JOB, NO_SIDECAR_LABEL, ROLE_LABEL, Manifest
from jobs.manifests.pods import pod_template
from jobs.models import Job
from jobs.policy import EffectivePolicy
from jobs.spec import runs_steps
from jobs.spec.shares import resolve_share
from kube import labels
from kube.quantities import format_amount, parse_amount
from planning.cluster_limits import container_amounts
from planning.cluster_state import Placement
from planning.devices import cards_in, is_synthetic
from planning.free_resources import Role
from planning.index import get_index
from planning.limit_rules import ClusterLimits, ProjectLimits
from planning.quota import Share
from planning.snapshot import CPU, DISK, MEMORY
from resources.models import installation_key
from resources.snapshot import InventorySnapshot
from sharing.plugins import PodRequest

_SIDECAR_NEEDS = {CPU: 100, MEMORY: 32 * 2**20, DISK: 2**20}  # Any limit above 0 must be one that it can work within.


def build_manifest(
    job: Job,
    number: int,
    placement: Placement,
    inventory: InventorySnapshot,
    policy: EffectivePolicy,
    binding: bool,
    installation: str = "",
    elevated: bool = True,
    inputs: Sequence[Input] = (),
    parents: Parents = NO_PARENTS,
) -> Manifest:
    """The job need not be saved. Unless the plan is `binding`, the placement need not name any nodes.

    `elevated` allows what Pod Security `baseline` does but a stricter policy may not: a container that prepares folders
    as root, and the capabilities that a launcher needs.
    """
    namespace, queue = next(
        link.namespace_and_queue for link in job.project.cluster_links.all() if link.cluster_id == job.cluster_id
    )
    installation, inputs = installation or installation_key(), [*inputs, *parents.inputs]
    job_labels = {
        labels.INSTALLATION: installation,
        labels.JOB: str(job.pk),
        labels.ATTEMPT: str(number),
        labels.PROJECT: str(job.project_id),
        labels.USER: str(job.user_id),
    }
    gang = Gang(f"job-{job.pk}-{number}-{installation}", job.nodes, job.devices_per_node, job.parameter_servers)
    launch = launch_steps(gang) if runs_steps(job) else LAUNCHERS[job.framework](gang)
    pool = inventory.snapshot.pools.get(job.device_type.name)

    def task_spec(task: Task) -> Manifest:
        planned = next(pod.needs for pod in placement.pods if pod.role == task.role)
        cards = _shared_card_request(job, placement, inventory, binding=binding) if task.role == Role.WORKER else None
        needs = {name: amount for name, amount in planned.items() if not is_synthetic(name)}
        if pool:
            needs = container_amounts(needs, pool, job.project_id, stated=_stated_resources(job, task))
        needs |= cards.resources if cards else {}
        pod_labels = {**job_labels, ROLE_LABEL: task.role.value}
        template = pod_template(
            job,
            policy,
            needs,
            gang=gang,
            launch=launch,
            task=task,
            number=number,
            elevated=elevated,
            inputs=inputs,
            parents=parents,
        )
        _state_bounded_resources(template["spec"], inventory.limits, job.project_id)
        has_room = _fit_sidecar(template["spec"], inventory.limits.of(job.project_id))
        template["metadata"]["labels"] = pod_labels if has_room else {**pod_labels, NO_SIDECAR_LABEL: "true"}
        if cards and cards.annotations:
            template["metadata"]["annotations"].update(cards.annotations)
        if cards and cards.scheduler:
            template["spec"]["schedulerName"] = cards.scheduler
            # No node advertises these resources, so Volcano would never enqueue a Job that requests them.
            # Limits suffice.
            for name in cards.resources.keys() - {job.device_type.resource}:
                del template["spec"]["containers"][0]["resources"]["requests"][name]
        template["spec"]["affinity"] = build_affinity(job, pod_labels, placement, inventory.snapshot, binding=binding)
        policies = {"policies": [dict(ENDS_THE_JOB)]} if task.ends_the_job else {}
        return {"name": task.name, "replicas": task.replicas, **policies, "template": template}

    manifest: Manifest = {
        "apiVersion": "batch.volcano.sh/v1alpha1",
        "kind": "Job",
        "metadata": {
            "name": gang.name,
            "namespace": namespace,
            "labels": job_labels,
            "annotations": {"berth/name": job.name, "berth/user": job.user.username, **inputs_annotation(inputs)},
        },
        "spec": {
            "schedulerName": "volcano",
            "queue": queue,
            "minAvailable": gang.pods,
            # With one try allowed, "restart" stops the other workers, keeps the failed pod and ends as Failed.
            "maxRetry": 1,
            "policies": [{"events": ["PodFailed", "PodEvicted"], "action": "RestartJob"}],
            "plugins": launch.plugins,
            "tasks": [task_spec(task) for task in launch.tasks],
        },
    }
    if binding:
        nodes = find_nodes({pod.node for pod in placement.pods}, inventory.snapshot)
    else:
        nodes = list(pool.nodes) if pool else []
    add_ascend(manifest, job, nodes)
    return manifest


def _stated_resources(job: Job, task: Task) -> list[str]:
    """Returns what the task's container asks for besides CPU and memory."""
    if task.role != Role.WORKER:
        return []
    devices = [job.device_type.resource, *job.device_type.extra_resources] if job.devices_per_node else []
    return [*devices, DISK] if job.disk else devices


def _state_bounded_resources(spec: Manifest, limits: ClusterLimits, project: int) -> None:
    """Keeps a LimitRange from giving a container devices, or an init container more than the main one has.

    A container that does not state a resource gets the default, which is the maximum unless another is set.
    """
    main = spec["containers"][0]["resources"]
    for bound in sorted(limits.of(project).bounds, key=lambda bound: bound.smallest):
        name, is_device = bound.resource, bound.resource in limits.device_resources
        for side in ("requests", "limits"):
            if is_device:
                main[side].setdefault(name, "0")
            for container in spec.get("initContainers", ()) if name in main[side] else ():
                container["resources"][side][name] = str(bound.smallest) if is_device else main[side][name]


def _fit_sidecar(spec: Manifest, limits: ProjectLimits) -> bool:
    """Gives the results container the least that a LimitRange allows, out of the main container's amounts.

    Returns False if those are too small for both. The pod then has no such container, as the plan has no more room.
    """
    if len(spec["containers"]) == 1:
        return True
    main, sidecar = (each["resources"] for each in spec["containers"])
    defaults = {"requests": limits.default_requests, "limits": limits.default_limits}
    changes = []
    for name in sorted({each.resource for each in limits.bounds}.union(*defaults.values())):
        least = max((each.smallest for each in limits.bounds if each.resource == name), default=0)
        taken = max(least, _SIDECAR_NEEDS.get(name, 0)) if least else 0
        # Kubernetes limits a pod's disk to the sum over its containers, so a limit of 0 must never stand alone.
        for side in (each for each in defaults if name in main[each] or name in defaults[each]):
            left = (parse_amount(name, main[side][name]) if name in main[side] else defaults[side][name]) - taken
            if taken and (name not in _SIDECAR_NEEDS or left < least):
                del spec["containers"][1]
                spec["terminationGracePeriodSeconds"] -= settings.BERTH_RESULTS_SECONDS
                return False
            changes += [(sidecar[side], name, taken)] + [(main[side], name, left)] * bool(taken)
    for amounts, name, amount in changes:
        amounts[name] = format_amount(name, amount)
    return True


def _shared_card_request(
    job: Job, placement: Placement, inventory: InventorySnapshot, *, binding: bool
) -> PodRequest | None:
    """Returns what a worker asks of the sharing plugin, or None if the job takes no cards that can be shared."""
    device_type = job.device_type
    if not job.devices_per_node or (plugin := device_type.sharing_plugin) is None:
        return None
    whole = Share(100, inventory.snapshot.pools[device_type.name].card_memory)
    share = resolve_share(job.share, device_type.name, inventory).share or whole
    index = get_index(inventory.snapshot)
    planned = [
        index.nodes[index.position[pod.node]].cards[number].id
        for pod in (placement.pods if binding else ())
        for number in cards_in(pod.needs)
    ]
    return plugin.pod_request(job.devices_per_node, *share, list(filter(None, planned)))
