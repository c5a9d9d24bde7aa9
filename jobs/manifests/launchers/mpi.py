"""Node 0 runs the command, which starts the ranks on all nodes through ssh."""

from jobs.manifests.launchers.base import Gang, Launch, TextFile

SSH_PORT = 2222  # Not 22, which only root may listen on.
HOSTFILE = "/berth/hostfile"
DEEPSPEED_HOSTFILE = "/job/hostfile"
# Anywhere but in /root/.ssh, Volcano's ssh plugin makes the keys readable for every user id.
KEYS = "/berth/keys"
SCRATCH = "/berth/ssh"
_SSH_WAIT_SECONDS = 300

_VARIABLES = {
    "BERTH_HOSTFILE": HOSTFILE,
    "OMPI_MCA_orte_default_hostfile": HOSTFILE,
    "PRTE_MCA_prte_default_hostfile": HOSTFILE,  # Open MPI 5
    # Cut at its first dot, a pod's name does not resolve.
    "OMPI_MCA_orte_keep_fqdn_hostnames": "1",
    "PRTE_MCA_prte_keep_fqdn_hostnames": "1",
    # Jobs that share a node would all bind to its first cores.
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


def plan(gang: Gang) -> Launch:
    tasks = gang.led_by("master", ends_the_job=True)
    plugins = gang.plugins(
        ssh=[f"--ssh-key-file-path={KEYS}"], mpi=["--master=master", "--worker=worker", f"--port={SSH_PORT}"]
    )
    hosts = "".join(f"{host} slots={gang.processes_per_node}\n" for host in gang.hosts(tasks))
    if gang.nodes == 1:
        # Given a hostfile, DeepSpeed wants ssh even for one node. Without one it uses the local devices.
        return Launch(tasks, plugins, _VARIABLES, files=(TextFile("hostfile", hosts, [HOSTFILE]),))
    for_ssh = {
        "BERTH_SSH_PORT": str(SSH_PORT),
        "BERTH_SSH_KEYS": KEYS,
        "BERTH_SSH_DIR": SCRATCH,
        "BERTH_WAIT_SECONDS": str(_SSH_WAIT_SECONDS),
    }
    hostfile = TextFile("hostfile", hosts, [HOSTFILE, DEEPSPEED_HOSTFILE])
    # Root's sshd confines each connection with chroot, which CRI-O does not allow by default.
    needs = ("SYS_CHROOT",)
    return Launch(tasks, plugins, _VARIABLES | for_ssh, ("mpi",), (hostfile,), scratch=SCRATCH, capabilities=needs)
