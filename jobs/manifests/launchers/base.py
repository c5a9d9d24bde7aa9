"""What a launcher is given, and what it answers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from jobs.manifests.names import pod_name
from planning.free_resources import Role

LOOPBACK = "127.0.0.1"

_SET_BY_PLUGIN = {
    "env": ("VC_TASK_INDEX", "VK_TASK_INDEX"),
    "pytorch": ("MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE"),
    "tensorflow": ("TF_CONFIG",),
    "mpi": ("MPI_HOST",),
}


@dataclass(frozen=True)
class Task:
    name: str
    replicas: int
    first_rank: int = 0
    role: Role = Role.WORKER
    ends_the_job: bool = False


@dataclass(frozen=True)
class Gang:
    name: str  # the Volcano Job's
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
        """Node 0 as a task of its own, which is how Volcano's plugins tell it from the rest."""
        followers = [Task("worker", self.nodes - 1, first_rank=1)] if self.nodes > 1 else []
        return [Task(leader, 1, ends_the_job=ends_the_job), *followers]

    def hosts(self, tasks: Iterable[Task], role: Role = Role.WORKER) -> list[str]:
        """The addresses of a role's pods in the order of their ranks, as Volcano's svc plugin names them."""
        tasks = [task for task in tasks if task.role == role]
        names = [f"{pod_name(self.name, task.name, i)}.{self.name}" for task in tasks for i in range(task.replicas)]
        return [LOOPBACK] * len(names) if self.pods == 1 else names

    def plugins(self, **for_several_pods: list[str]) -> dict[str, list[str]]:
        """A pod on its own does without a Service, and so does not wait for the cluster's DNS."""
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
    tasks: list[Task]  # workers in the order of their ranks, then parameter servers
    plugins: dict[str, list[str]]
    variables: Mapping[str, str] = field(default_factory=dict)  # the same on every node
    scripts: tuple[str, ...] = ()  # of ../scripts, run before the command for what is only known on the node
    files: tuple[TextFile, ...] = ()
    scratch: str = ""  # where the scripts need a small folder that never reaches a disk
    capabilities: tuple[str, ...] = ()  # that the scripts need when they run as root
    one_process: bool = False  # on each node, however many devices it has

    @property
    def injected(self) -> set[str]:
        """The variables that Volcano adds to the pods."""
        names = {name for plugin in self.plugins for name in _SET_BY_PLUGIN.get(plugin, ())}
        if "svc" in self.plugins:
            names |= {f"VC_{task.name.upper()}_{fact}" for task in self.tasks for fact in ("HOSTS", "NUM")}
        return names
