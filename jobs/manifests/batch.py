"""What a PBS or Slurm script expects to find. The scripts add what is only known on the node."""

from jobs.array_indices import parse_indices
from jobs.models import BatchSystem, Job
from planning.snapshot import CPU, MEMORY, Amounts

# Each variable, with the fact that it holds. None: the system's script in ./scripts sets it.
VARIABLES: dict[str, dict[str, str | None]] = {
    BatchSystem.SLURM: {
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), "id"),
        "SLURM_JOB_NAME": "name",
        "SLURM_JOB_USER": "user",
        "SLURM_JOB_ACCOUNT": "project",
        "SLURM_JOB_PARTITION": "device_type",
        **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), "nodes"),
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), "tasks"),
        "SLURM_NTASKS_PER_NODE": "tasks_per_node",
        "SLURM_CPUS_PER_TASK": "cpus_per_task",
        **dict.fromkeys(("SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"), "cpus"),
        "SLURM_MEM_PER_NODE": "memory_mib",
        **dict.fromkeys(("SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE"), "devices"),
        "SLURM_GPUS": "all_devices",
        "SLURM_ARRAY_JOB_ID": "array",
        "SLURM_ARRAY_TASK_ID": "index",
        "SLURM_ARRAY_TASK_COUNT": "array_size",
        "SLURM_ARRAY_TASK_MIN": "first_index",
        "SLURM_ARRAY_TASK_MAX": "last_index",
        **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST", "SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID")),
        **dict.fromkeys(("SLURMD_NODENAME", "SLURM_SUBMIT_DIR", "SLURM_HOSTFILE", "SLURM_RESTART_COUNT")),
    },
    BatchSystem.PBS: {
        "PBS_JOBID": "id",
        "PBS_JOBNAME": "name",
        "PBS_O_LOGNAME": "user",
        "PBS_ACCOUNT": "project",
        **dict.fromkeys(("PBS_QUEUE", "PBS_O_QUEUE"), "device_type"),
        "PBS_NUM_NODES": "nodes",
        "PBS_NP": "tasks",
        "PBS_NUM_PPN": "tasks_per_node",
        "NCPUS": "cpus",
        "PBS_NCPUS": "all_cpus",
        "PBS_NGPUS": "all_devices",
        "PBS_ARRAY_ID": "array",
        **dict.fromkeys(("PBS_ARRAY_INDEX", "PBS_ARRAYID"), "index"),
        **dict.fromkeys(("PBS_NODEFILE", "PBS_NODENUM", "PBS_O_WORKDIR", "PBS_ENVIRONMENT")),
    },
}


def closing_scripts(job: Job) -> tuple[str, ...]:
    return ("batch", job.batch["system"], "run_script") if job.batch else ("run",)


def batch_variables(job: Job, needs: Amounts) -> dict[str, str]:
    if not job.batch:
        return {}
    tasks, cpus = job.batch.get("tasksPerNode", 1), max(1, needs[CPU] // 1000)
    facts = {
        "id": job.pk,
        "name": job.name,
        "user": job.user.username,
        "project": job.project.name,
        "device_type": job.device_type.name,
        "nodes": job.nodes,
        "tasks": tasks * job.nodes,
        "tasks_per_node": tasks,
        "cpus": cpus,
        "all_cpus": cpus * job.nodes,
        "cpus_per_task": max(1, cpus // tasks),
        "memory_mib": needs[MEMORY] // 2**20,
        "devices": job.devices_per_node,
        "all_devices": job.devices_per_node * job.nodes,
    }
    if job.array_index is not None:
        indices = parse_indices(job.array_indices)
        facts |= {"array": job.array_id, "index": job.array_index}
        facts |= {"array_size": len(indices), "first_index": indices[0], "last_index": indices[-1]}
    named = {name: str(facts[fact]) for name, fact in VARIABLES[job.batch["system"]].items() if fact and fact in facts}
    return {**named, "BERTH_TASKS_PER_NODE": str(tasks)}
