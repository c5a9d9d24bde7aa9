"""Builds the main container's environment variables."""

from jobs.manifests.batch import batch_variables, count_batch_processes
from jobs.manifests.deadlines import deadline_variables
from jobs.manifests.inputs import Parents
from jobs.manifests.launchers import Gang, Launch, Task
from jobs.manifests.names import (
    CHECKOUT,
    CODE_MOUNT,
    EVENTS_FOLDER,
    HOME_MOUNT,
    OUTPUT_MOUNT,
    TERMINATION_LOG,
    TOOLS_MOUNT,
    Manifest,
)
from jobs.manifests.shell import env_entries, own_variables
from jobs.manifests.storage import unix_name
from jobs.models import Framework, Job
from jobs.policy import EffectivePolicy
from jobs.spec import JobSpec
from planning.free_resources import Role
from planning.snapshot import CPU, Amounts
from resources.devices.types import vendor_resource
from resources.devices.vendors import no_device_variables

_PEER_PORT = 24799


def _setup_variables(job: Job, policy: EffectivePolicy) -> dict[str, str | None]:
    if not (job.setup or job.requirements):
        return {}
    chooses_cache = "PIP_CACHE_DIR" in job.env or "PIP_NO_CACHE_DIR" in job.env
    return {
        "BERTH_SETUP": job.setup or None,
        "BERTH_REQUIREMENTS": job.requirements or None,
        "BERTH_SETUP_DIR": f"{HOME_MOUNT}/setup",
        "BERTH_PIP_CACHE": None if chooses_cache else policy.pip_cache,
        "BERTH_TERMINATION_LOG": TERMINATION_LOG,
    }


def session_folder(job: Job | JobSpec, policy: EffectivePolicy, output: str) -> str | None:
    """Returns the lasting folder that a session starts in, unless the job chooses its own. Code is copied there."""
    if job.working_directory.startswith("/") or job.tensorboard_jobs:
        return None
    if job.code_snapshot or job.git_repository:
        return f"{output}/code" if job.nodes == 1 else None  # Several workers would share the copy.
    return None if job.working_directory else policy.own_folder or output


def _session_variables(job: Job, policy: EffectivePolicy, output: str) -> dict[str, object]:
    if not job.application:
        return {}
    return {
        "BERTH_PORT": job.application_port,
        "BERTH_SESSION_DIR": session_folder(job, policy, output),
        "BERTH_EVENTS_DIR": EVENTS_FOLDER if job.tensorboard_jobs else None,
        "BERTH_TERMINATION_LOG": TERMINATION_LOG,
    }


def main_environment(
    job: Job,
    policy: EffectivePolicy,
    needs: Amounts,
    *,
    gang: Gang,
    launch: Launch,
    task: Task,
    number: int,
    parents: Parents,
) -> list[Manifest]:
    """Lists each name once. The user's value wins over the launcher's, and a secret over a plain variable."""
    devices = job.devices_per_node if task.role == Role.WORKER else 0
    own = own_variables(job, gang.name) | job.sweep_values
    # Volcano appends its variables, which would win. So the user's get other names, and start.sh restores them.
    clashing = sorted(launch.injected & own.keys())
    own = {f"BERTH_OWN_{name}" if name in clashing else name: value for name, value in own.items()}
    hosts, output = gang.hosts(launch.tasks), policy.output_folder(job.output_id) or OUTPUT_MOUNT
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
        "BERTH_CPUS_PER_PROCESS": max(1, needs[CPU] // 1000 // _count_processes(job, launch, devices)),
        "BERTH_HOSTS": ",".join(hosts),
        "BERTH_SERVER_HOSTS": ",".join(gang.hosts(launch.tasks, Role.SERVER)) or None,
        "BERTH_LEADER_ADDRESS": hosts[0],
        "BERTH_OUTPUT_DIR": output,
        "BERTH_CODE_DIR": CHECKOUT if job.git_repository else CODE_MOUNT if job.code_snapshot else None,
        "BERTH_WORKING_DIR": job.working_directory or None,
        "BERTH_PARENT_DIR": next(iter(parents.folders.values()), None),
        "BERTH_PARENT_DIRS": parents.listed or None,
        **{f"BERTH_PARENT_DIR_{parent}": folder for parent, folder in parents.folders.items()},
        **_setup_variables(job, policy),
        **_session_variables(job, policy, output),
        "BERTH_RESTORE": " ".join(clashing) or None,
        "BERTH_USER": unix_name(job.user),
        "BERTH_SPARE_HOME": None if "HOME" in own else f"{HOME_MOUNT}/user",
        "BERTH_TOOLS": TOOLS_MOUNT,
        **deadline_variables(job, policy.time_limit_seconds),
        "BERTH_GRACE_SECONDS": policy.policy.grace_seconds if policy.collects_results else None,
        "BERTH_PEER_PORT": _PEER_PORT if gang.pods > 1 else None,
    }
    return env_entries(
        {
            **launch.variables,
            **batch_variables(job, policy, needs),
            **own,
            **{name: str(value) for name, value in facts.items() if value is not None},
            "BERTH_POD_IP": {"fieldRef": {"fieldPath": "status.podIP"}},
            **no_device_variables(vendor_resource(job.device_type) if devices else ""),
        }
    )


def _count_processes(job: Job, launch: Launch, devices: int) -> int:
    """Returns how many processes share a pod's CPUs."""
    if (chosen := str(job.env.get("PET_NPROC_PER_NODE"))).isdecimal() and len(chosen) < 10:
        return max(1, int(chosen))
    if job.batch and (job.batch.get("tasksPerNode", 1) > 1 or job.framework == Framework.PLAIN):
        return count_batch_processes(job, devices)
    return 1 if launch.one_process else max(1, devices)
