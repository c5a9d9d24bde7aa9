"""torchrun reads each of its options from a PET_ variable. Without torchrun, a script is one process to a node."""

from jobs.manifests.launchers.base import LOOPBACK, Gang, Launch

PORT = 23456


def plan(gang: Gang) -> Launch:
    variables = {"PET_NNODES": str(gang.nodes), "PET_NPROC_PER_NODE": str(gang.processes_per_node)}
    if gang.processes_per_node == 1:
        # With more, a library that starts its own processes would take this to mean that they were started for it.
        variables["LOCAL_RANK"] = "0"
    if gang.nodes == 1:
        variables |= {"MASTER_ADDR": LOOPBACK, "MASTER_PORT": str(PORT), "RANK": "0", "WORLD_SIZE": "1"}
    plugins = gang.plugins(pytorch=["--master=master", "--worker=worker", f"--port={PORT}"])
    return Launch(gang.led_by("master"), plugins, variables, scripts=("pytorch",))
