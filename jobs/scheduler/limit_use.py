"""Works out how much of each of the cluster's own limits is in use, so that every job counts exactly once.

Berth's jobs count from their admission until their attempt ends, whatever the cluster shows of them. External work is
counted from its pods. An object's status can show more than those two explain, such as an injected sidecar or a
Service. That is added too, after taking off all of Berth's use that the status may include.
"""

from collections import Counter
from collections.abc import Collection, Iterable

from jobs.models import Attempt
from jobs.spec import job_secrets
from kube.limits import is_object_count
from planning.cluster_limits import NO_CHARGES, limit_charges
from planning.cluster_state import AdmittedJob
from planning.free_resources import PodAssignment
from planning.quota import Usage
from planning.snapshot import Amounts
from resources.limits import load_use
from resources.snapshot import InventorySnapshot


def attempt_limit_charges(attempt: Attempt, inventory: InventorySnapshot) -> Amounts:
    job = attempt.job
    if not inventory.limits.of(job.project_id).ceilings:
        return NO_CHARGES
    pool = inventory.snapshot.pools[inventory.type_names[attempt.allocation.device_type_id]]
    return limit_charges(pool, job.project_id, [PodAssignment(**pod) for pod in attempt.assignments], job_secrets(job))


def add_limit_use(
    usage: Usage,
    cluster_id: int,
    inventory: InventorySnapshot,
    admitted: Iterable[AdmittedJob],
    *,
    unseen: Collection[int],
    just_ended: Iterable[Attempt],
) -> None:
    """`unseen` are the ids of the admitted jobs whose pods the inventory lacks. `just_ended` are not in `admitted`."""
    if not inventory.limits.ceilings:
        return
    own, seen, lingering = Counter[str](), Counter[str](), Counter[str]()
    for job in admitted:
        own.update(job.limit_charges)
        if job.id not in unseen:
            seen.update(job.limit_charges)
    for attempt in just_ended:
        lingering.update(attempt_limit_charges(attempt, inventory))
    usage.add_limit_use(own)
    for key, (external, reported) in load_use(cluster_id, inventory.limits).items():
        # Only the status counts other objects than pods, and it keeps an ended job's until they are deleted.
        explained = seen[key] if is_object_count(inventory.limits.ceilings[key].resource) else own[key] + lingering[key]
        if others := max(external, reported - explained):
            usage.add_external_limit_use({key: others})
