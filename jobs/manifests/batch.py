"""What a pod needs to run a PBS or Slurm script: its variables, and the commands that the script calls."""

import re
import shlex

from jobs.credentials import find_credential_spans, private_ciphertexts
from jobs.manifests.names import HOME_MOUNT, TERMINATION_LOG
from jobs.models import BatchSystem, Framework, Job
from jobs.policy import EffectivePolicy
from jobs.spec import runs_steps
from jobs.spec.commands import find_launcher, list_removed_folders
from jobs.validators import parse_indices
from planning.snapshot import CPU, MEMORY, Amounts, DeviceKind

# The variables that a PBS or Slurm script expects, each with the key of its value in `_script_variables`.
# None marks a value that only the node knows, which scripts/batch/slurm.sh or pbs.sh sets.
BATCH_VARIABLES: dict[str, dict[str, str | None]] = {
    BatchSystem.SLURM: {
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), "id"),
        "SLURM_JOB_NAME": "name",
        "SLURM_JOB_USER": "user",
        "SLURM_JOB_ACCOUNT": "project",
        "SLURM_JOB_PARTITION": "device_type",
        "SLURM_CLUSTER_NAME": "cluster",
        **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), "nodes"),
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), "stated_tasks"),
        "SLURM_NTASKS_PER_NODE": "stated_tasks_per_node",
        "SLURM_TASKS_PER_NODE": "tasks_by_node",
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
        **dict.fromkeys(("SLURM_GTIDS", "SLURM_SUBMIT_HOST", "SLURM_JOB_GPUS", "SLURM_TMPDIR")),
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
        **dict.fromkeys(("PBS_NODEFILE", "PBS_GPUFILE", "PBS_NODENUM", "PBS_ENVIRONMENT", "PBS_JOBFS")),
        **dict.fromkeys(("PBS_O_WORKDIR", "PBS_O_HOST", "PBS_O_HOME", "PBS_O_PATH")),
    },
}
# srun and pbsdsh give these to their tasks.
TASK_VARIABLES = re.compile(
    r"SLURM_(STEP_\w+|STEPID|TASK_PID|LAUNCH_NODE_IPADDR|SRUN_COMM_HOST)|PBS_(VNODENUM|TASKNUM)"
)

# These are files of scripts/batch/tools. Each system's commands go on the job's PATH, some under a second name.
_TOOLS = ("common", "task", "describe", "serve", "quote.awk", "words.awk", "variables.awk")
_FOR_OUTPUT_FILES = ("copy_log", "file_name.awk", "mask.awk")
_FOR_SEVERAL_NODES = ("listen", "agent", "client", "await_nodes")
_SYSTEM_TOOLS: dict[str, tuple[str, ...]] = {BatchSystem.SLURM: ("layout.awk", "exports.awk", "hosts.awk")}
_COMMANDS: dict[str, tuple[str, ...]] = {
    BatchSystem.SLURM: ("module ml", "srun", "scontrol", "sbcast", "sinfo"),
    BatchSystem.PBS: ("module ml", "pbsdsh"),
}


def list_batch_scripts(job: Job) -> list[str]:
    """Returns the last parts of the main container's script, for `shell_command`."""
    system = str(job.batch_system)
    tools = [*_TOOLS, *_FOR_OUTPUT_FILES, *_SYSTEM_TOOLS.get(system, ())]
    commands = [*_COMMANDS[system]]
    if runs_steps(job):
        tools += ["step", *(_FOR_SEVERAL_NODES if job.nodes > 1 else ())]
        commands.append("ssh pbs_tmrsh")
    added = [*(f"add_tool {name}" for name in tools), *(f"add_command {names}" for names in commands)]
    return ["batch/prepare", f"batch/{system}", *added, "batch/run"]


def script_arguments(job: Job) -> list[str]:
    """An argument may have {NAME} for the job's value in a sweep."""
    values = job.sweep_values
    words = (job.batch or {}).get("arguments", ())
    return [re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), word) for word in words]


def count_batch_processes(job: Job, devices: int) -> int:
    """Returns how many processes share a node's CPUs. A launcher such as torchrun starts one for each device."""
    batch = job.batch or {}
    tasks = int(batch.get("tasksPerNode", 1))
    return max(tasks, devices) if tasks == 1 and "runOn" in batch and find_launcher(job.command) else tasks


def batch_variables(job: Job, policy: EffectivePolicy, needs: Amounts) -> dict[str, str]:
    """Returns the script's own variables, and those that scripts/batch reads."""
    if not job.batch:
        return {}
    batch, per_node, cpus = job.batch, job.batch.get("tasksPerNode", 1), max(1, needs[CPU] // 1000)
    # The job may have been given another number of nodes since its total was set.
    tasks = batch["tasks"] if 0 <= per_node * job.nodes - batch.get("tasks", -job.nodes) < job.nodes else None
    tasks = tasks or per_node * job.nodes
    settings = {
        "BERTH_TASKS_PER_NODE": per_node,
        "BERTH_TASK_COUNT": tasks,
        "BERTH_CPUS_PER_NODE": max(cpus, per_node),
        "BERTH_RUNS_STEPS": int(runs_steps(job)),
        "BERTH_SHORT_NAMES": int("runOn" in batch and job.framework == Framework.PLAIN),  # Frameworks use the domain.
        "BERTH_HAS_GPUS": int(job.device_type.kind == DeviceKind.GPU and job.devices_per_node > 0),
        "BERTH_OUTPUT_FILE": batch.get("output"),
        "BERTH_ERROR_FILE": batch.get("error"),
        "BERTH_SIGNALS_SCRIPT": int(batch.get("signalScriptOnly", False)),
        "BERTH_SCRATCH_DIR": f"{HOME_MOUNT}/scratch",
        "BERTH_REMOVED_FOLDERS": " ".join(list_removed_folders(job.command)),
        "BERTH_MASKED": " ".join(_list_masked(job)),
        "BERTH_TERMINATION_LOG": TERMINATION_LOG,
        "BERTH_GRACE_SECONDS": str(policy.policy.grace_seconds),  # No kubelet enforces it after scontrol requeue.
    }
    return {
        **_mpi_variables(job),
        **_script_variables(job, needs, tasks=tasks, per_node=per_node, cpus=cpus),
        **{name: str(value) for name, value in settings.items() if value},
    }


def _script_variables(job: Job, needs: Amounts, *, tasks: int, per_node: int, cpus: int) -> dict[str, str]:
    fuller = tasks % job.nodes or job.nodes
    counts = ((per_node, fuller), (per_node - 1, job.nodes - fuller))
    facts = {
        "id": job.pk,
        "name": job.name,
        "user": job.user.username,
        "project": job.project.name,
        "device_type": job.device_type.name,
        "cluster": job.cluster.name,
        "nodes": job.nodes,
        "tasks": tasks,
        "tasks_per_node": per_node,
        "tasks_by_node": ",".join(f"{each}(x{nodes})".removesuffix("(x1)") for each, nodes in counts if nodes),
        "cpus": cpus,
        "all_cpus": cpus * job.nodes,
        "cpus_per_task": max(1, cpus // per_node),
        "memory_mib": needs[MEMORY] // 2**20,
        "devices": job.devices_per_node,
        "all_devices": job.devices_per_node * job.nodes,
    }
    # Slurm sets these only if the script counts its tasks. Lightning then leaves it to srun to start its processes.
    if "tasksPerNode" in (job.batch or ()) or not runs_steps(job):
        facts |= {"stated_tasks": tasks, "stated_tasks_per_node": per_node}
    if job.array_index is not None:
        indices = parse_indices(job.origin["indices"] if job.origin else job.array_indices)
        facts |= {"array": job.array_id, "index": job.array_index}
        facts |= {"array_size": len(indices), "first_index": indices[0], "last_index": indices[-1]}
    named = BATCH_VARIABLES[str(job.batch_system)]
    return {name: str(facts[fact]) for name, fact in named.items() if fact and fact in facts}


def _mpi_variables(job: Job) -> dict[str, str]:
    """Open MPI starts its ranks with srun where it finds Slurm's variables, and under PBS through a library."""
    absent = "^tm" if job.batch_system == BatchSystem.PBS else "^slurm" if job.framework == Framework.MPI else None
    names = [f"{prefix}_MCA_{part}" for prefix in ("OMPI", "PRTE") for part in ("ras", "plm")]
    return dict.fromkeys(names, absent) if absent else {}


def _list_masked(job: Job) -> list[str]:
    """Names the secrets as scripts/batch/tools/describe.sh reads them. Teammates can read this, so it has no value."""
    masked = [*job.secrets, *private_ciphertexts(job.env)]
    arguments = script_arguments(job)
    for number, text in enumerate((job.setup, job.command)):
        for start, end in find_credential_spans(text):
            masked.append(f"{number}:{len(text[:start].encode())}:{len(text[start:end].encode())}")
    joined = shlex.join(arguments)
    for secret in (joined[start:end] for start, end in find_credential_spans(joined)):
        for number, word in enumerate(arguments, start=2):
            if secret in word:
                masked.append(f"{number}:{word.encode().index(secret.encode())}:{len(secret.encode())}")
    return masked[:1000]
