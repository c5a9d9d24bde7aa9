"""The main container's environment."""

from jobs.manifests.batch import batch_variables
from jobs.manifests.checkout import CHECKOUT
from jobs.manifests.guards import device_guards
from jobs.manifests.launchers import Gang, Launch, Task
from jobs.manifests.names import HOME_MOUNT, TOOLS_MOUNT, Manifest
from jobs.manifests.shell import env_entries, own_variables
from jobs.manifests.storage import unix_name
from jobs.models import Framework, Job
from jobs.policy.book import Grants
from planning.room import Role
from planning.snapshot import CPU, Amounts
from resources.device_types import makers_resource

_PEER_PORT = 24799


def main_environment(
    job: Job, grants: Grants, needs: Amounts, *, gang: Gang, launch: Launch, task: Task, number: int
) -> list[Manifest]:
    """Each name once. The user's own value wins over the launcher's, and a secret over a plain variable."""
    devices = job.devices_per_node if task.role == Role.WORKER else 0
    own = own_variables(job, gang.name)
    # Volcano appends its variables, which would win. The user's travel under other names until start.sh restores them.
    contested = sorted(launch.injected & own.keys())
    own = {f"BERTH_OWN_{name}" if name in contested else name: value for name, value in own.items()}
    hosts = gang.hosts(launch.tasks)
    facts = {
        "BERTH_JOB_ID": job.pk,
        "BERTH_ATTEMPT": number,
        "BERTH_ARRAY_ID": job.array_id,
        "BERTH_ARRAY_INDEX": job.array_index,
        "BERTH_ROLE": task.role.value,
        "BERTH_FIRST_RANK": task.first_rank,
        "BERTH_NODE_COUNT": gang.nodes,
        "BERTH_DEVICES_PER_NODE": devices,
        "BERTH_PROCESS_COUNT": gang.processes,
        "BERTH_CPUS_PER_PROCESS": max(1, needs[CPU] // 1000 // _processes(job, launch, devices)),
        "BERTH_HOSTS": ",".join(hosts),
        "BERTH_SERVER_HOSTS": ",".join(gang.hosts(launch.tasks, Role.SERVER)) or None,
        "BERTH_LEADER_ADDRESS": hosts[0],
        "BERTH_OUTPUT_DIR": grants.output_folder(job.pk),
        "BERTH_CODE_DIR": CHECKOUT if job.git_repository else None,
        "BERTH_WORKING_DIR": job.working_directory or None,
        "BERTH_RESTORE": " ".join(contested) or None,
        "BERTH_USER": unix_name(job.user),
        "BERTH_SPARE_HOME": None if "HOME" in own else f"{HOME_MOUNT}/user",
    }
    if gang.pods > 1:
        facts |= {"BERTH_TOOLS": TOOLS_MOUNT, "BERTH_PEER_PORT": _PEER_PORT}
    return env_entries(
        {
            **launch.variables,
            **batch_variables(job, needs),
            **own,
            **{name: str(value) for name, value in facts.items() if value is not None},
            "BERTH_POD_IP": {"fieldRef": {"fieldPath": "status.podIP"}},
            **device_guards(makers_resource(job.device_type) if devices else ""),
        }
    )


def _processes(job: Job, launch: Launch, devices: int) -> int:
    """How many processes share a pod's CPUs."""
    if (chosen := str(job.env.get("PET_NPROC_PER_NODE"))).isdecimal() and len(chosen) < 10:
        return max(1, int(chosen))
    if job.batch and (job.batch.get("tasksPerNode", 1) > 1 or job.framework == Framework.PLAIN):
        return int(job.batch.get("tasksPerNode", 1))
    return 1 if launch.one_process else max(1, devices)
