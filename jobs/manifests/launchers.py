"""One launcher for each framework. A launcher turns a job's size into Volcano's tasks, plugins and variables."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from jobs.manifests.names import pod_name
from jobs.models import Framework
from planning.free_resources import Role

LOOPBACK = "127.0.0.1"
_PYTORCH_PORT, _TENSORFLOW_PORT, _MINDSPORE_PORT = 23456, 2222, 8118

# Each of Volcano's plugins adds these variables to the pods.
_SET_BY_PLUGIN = {
    "env": ("VC_TASK_INDEX", "VK_TASK_INDEX"),
    "pytorch": ("MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE"),
    "tensorflow": ("TF_CONFIG",),
    "mpi": ("MPI_HOST",),
}


@dataclass(frozen=True)
class Task:
    """A task of the Volcano Job: a group of pods with one template."""

    name: str
    replicas: int
    first_rank: int = 0
    role: Role = Role.WORKER
    ends_the_job: bool = False


@dataclass(frozen=True)
class Gang:
    """All pods of one attempt, which Volcano schedules together."""

    name: str  # The Volcano Job's name.
    nodes: int
    devices_per_node: int
    servers: int = 0

    @property
    def pods(self) -> int:
        return self.nodes + self.servers

    @property
    def processes_per_node(self) -> int:
        return max(1, self.devices_per_node)

    @property
    def processes(self) -> int:
        return self.nodes * self.processes_per_node

    def workers(self) -> list[Task]:
        return [Task("worker", self.nodes)]

    def led_by(self, leader: str, *, ends_the_job: bool = False) -> list[Task]:
        """Makes node 0 a task of its own, which is how Volcano's plugins tell it from the other nodes."""
        followers = [Task("worker", self.nodes - 1, first_rank=1)] if self.nodes > 1 else []
        return [Task(leader, 1, ends_the_job=ends_the_job), *followers]

    def hosts(self, tasks: Iterable[Task], role: Role = Role.WORKER) -> list[str]:
        """Returns the addresses of a role's pods in rank order, as Volcano's svc plugin names them."""
        tasks = [task for task in tasks if task.role == role]
        names = [f"{pod_name(self.name, task.name, i)}.{self.name}" for task in tasks for i in range(task.replicas)]
        return [LOOPBACK] * len(names) if self.pods == 1 else names

    def plugins(self, **for_several_pods: list[str]) -> dict[str, list[str]]:
        """A single pod gets no Service, so it does not wait for the cluster's DNS."""
        if self.pods == 1:
            return {"env": []}
        return {"env": [], "svc": ["--publish-not-ready-addresses=true"], **for_several_pods}


@dataclass(frozen=True)
class TextFile:
    name: str
    text: str
    paths: list[str]


@dataclass(frozen=True)
class Launch:
    tasks: list[Task]  # Workers come in rank order, and parameter servers after them.
    plugins: dict[str, list[str]]
    variables: Mapping[str, str] = field(default_factory=dict)  # These are the same on every node.
    scripts: tuple[str, ...] = ()  # These files of scripts/ run before the command, to set what only the node knows.
    files: tuple[TextFile, ...] = ()
    scratch: str = ""  # The scripts need a small folder at this path that never reaches a disk.
    capabilities: tuple[str, ...] = ()  # The scripts need these when they run as root.
    one_process: bool = False  # Each node runs one process, however many devices it has.

    @property
    def injected(self) -> set[str]:
        """Returns the names of the variables that Volcano adds to the pods."""
        names = {name for plugin in self.plugins for name in _SET_BY_PLUGIN.get(plugin, ())}
        if "svc" in self.plugins:
            names |= {f"VC_{task.name.upper()}_{fact}" for task in self.tasks for fact in ("HOSTS", "NUM")}
        return names


def _launch_plain(gang: Gang) -> Launch:
    """Every node runs the command, with only the BERTH_ variables that all frameworks have."""
    return Launch(gang.workers(), gang.plugins())


def _launch_pytorch(gang: Gang) -> Launch:
    """torchrun reads each of its options from a PET_ variable. Without torchrun, each node runs one process."""
    variables = {"PET_NNODES": str(gang.nodes), "PET_NPROC_PER_NODE": str(gang.processes_per_node)}
    if gang.processes_per_node == 1:
        # With several devices, LOCAL_RANK would make a library believe that its processes had been started for it.
        variables["LOCAL_RANK"] = "0"
    if gang.nodes == 1:
        variables |= {"MASTER_ADDR": LOOPBACK, "MASTER_PORT": str(_PYTORCH_PORT), "RANK": "0", "WORLD_SIZE": "1"}
    plugins = gang.plugins(pytorch=["--master=master", "--worker=worker", f"--port={_PYTORCH_PORT}"])
    return Launch(gang.led_by("master"), plugins, variables, scripts=("pytorch",))


def _launch_torch_npu(gang: Gang) -> Launch:
    """PyTorch on Ascend starts as PyTorch does, with the hccl backend."""
    launch = _launch_pytorch(gang)
    # HCCL's allow-list holds IP addresses, which are not known before the pods start.
    return replace(launch, variables={**launch.variables, "HCCL_WHITELIST_DISABLE": "1"})


def _launch_tensorflow(gang: Gang) -> Launch:
    """TF_CONFIG names equal workers, or a chief, workers and parameter servers."""
    plugins = gang.plugins(tensorflow=[f"--port={_TENSORFLOW_PORT}"])
    if gang.servers:
        # The other pods serve the chief until they are stopped.
        tasks = [*gang.led_by("chief", ends_the_job=True), Task("ps", gang.servers, role=Role.SERVER)]
        return Launch(tasks, plugins, one_process=True)
    if gang.nodes > 1:
        return Launch(gang.workers(), plugins, one_process=True)
    # Volcano's plugin gives a single pod no TF_CONFIG.
    alone = {"cluster": {"worker": [f"{LOOPBACK}:{_TENSORFLOW_PORT}"]}, "task": {"type": "worker", "index": 0}}
    return Launch(gang.workers(), plugins, {"TF_CONFIG": json.dumps(alone)}, one_process=True)


def _launch_mindspore(gang: Gang) -> Launch:
    """MindSpore forms a dynamic cluster, with its scheduler on node 0."""
    variables = {"MS_WORKER_NUM": str(gang.processes), "MS_SCHED_PORT": str(_MINDSPORE_PORT)}
    return Launch(gang.workers(), gang.plugins(), variables, scripts=("mindspore",))


_SSH_PORT = 2222  # Only root may listen on port 22.
_HOSTFILE = "/berth/hostfile"
_DEEPSPEED_HOSTFILE = "/job/hostfile"
# Volcano's ssh plugin makes the keys readable for every user id, unless they are in /root/.ssh.
_SSH_KEYS = "/berth/keys"
_SSH_FOLDER = "/berth/ssh"
_SSH_WAIT_SECONDS = 300
_STEP_PORT = 6818  # This is slurmd's port, which no script that ran under Slurm uses.

_MPI_IN_A_POD = {
    "OMPI_MCA_hwloc_base_binding_policy": "none",  # Jobs that share a node would all bind to its first cores.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
_MPI_VARIABLES = {
    "BERTH_HOSTFILE": _HOSTFILE,
    "OMPI_MCA_orte_default_hostfile": _HOSTFILE,
    "PRTE_MCA_prte_default_hostfile": _HOSTFILE,  # Open MPI 5
    # Open MPI would cut a pod's name at its first dot, and ssh is configured for the whole name.
    "OMPI_MCA_orte_keep_fqdn_hostnames": "1",
    "PRTE_MCA_prte_keep_fqdn_hostnames": "1",
    **_MPI_IN_A_POD,
}


def _launch_mpi(gang: Gang) -> Launch:
    """Node 0 runs the command, which starts the ranks on all nodes through ssh."""
    tasks = gang.led_by("master", ends_the_job=True)
    plugins = gang.plugins(
        ssh=[f"--ssh-key-file-path={_SSH_KEYS}"], mpi=["--master=master", "--worker=worker", f"--port={_SSH_PORT}"]
    )
    hosts = "".join(f"{host} slots={gang.processes_per_node}\n" for host in gang.hosts(tasks))
    if gang.nodes == 1:
        # Given a hostfile, DeepSpeed wants ssh even for one node. Without one it uses the local devices.
        return Launch(tasks, plugins, _MPI_VARIABLES, files=(TextFile("hostfile", hosts, [_HOSTFILE]),))
    for_ssh = {
        "BERTH_SSH_PORT": str(_SSH_PORT),
        "BERTH_SSH_KEYS": _SSH_KEYS,
        "BERTH_SSH_DIR": _SSH_FOLDER,
        "BERTH_WAIT_SECONDS": str(_SSH_WAIT_SECONDS),
    }
    hostfile = TextFile("hostfile", hosts, [_HOSTFILE, _DEEPSPEED_HOSTFILE])
    # Root's sshd confines each connection with chroot, which CRI-O does not allow by default.
    needs = ("SYS_CHROOT",)
    return Launch(
        tasks, plugins, _MPI_VARIABLES | for_ssh, ("mpi",), (hostfile,), scratch=_SSH_FOLDER, capabilities=needs
    )


def launch_steps(gang: Gang) -> Launch:
    """Node 0 runs a batch script, which starts tasks on all nodes. Volcano's ssh plugin makes their shared secret."""
    tasks, plugins = gang.led_by("master", ends_the_job=True), gang.plugins(ssh=[f"--ssh-key-file-path={_SSH_KEYS}"])
    for_agents = {"BERTH_STEP_PORT": str(_STEP_PORT), "BERTH_SSH_KEYS": _SSH_KEYS} if gang.nodes > 1 else {}
    return Launch(tasks, plugins, _MPI_IN_A_POD | for_agents)


LAUNCHERS: dict[str, Callable[[Gang], Launch]] = {
    Framework.PLAIN: _launch_plain,
    Framework.PYTORCH: _launch_pytorch,
    Framework.MPI: _launch_mpi,
    Framework.TENSORFLOW: _launch_tensorflow,
    Framework.TORCH_NPU: _launch_torch_npu,
    Framework.MINDSPORE: _launch_mindspore,
}
