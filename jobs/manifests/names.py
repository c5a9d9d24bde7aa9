"""The names and paths of the parts of a manifest."""

from typing import Any

Manifest = dict[str, Any]

CONTAINER = "main"
GIT_CONTAINER = "git"
HELPER_CONTAINER = "prepare"
USER_ID_CONTAINER = "user-id"
INPUTS_CONTAINER = "inputs"
RESULTS_CONTAINER = "results"
HOME_MOUNT = "/berth/home"
TOOLS_MOUNT = "/berth/tools"
BUSYBOX = f"{TOOLS_MOUNT}/busybox"
CODE_MOUNT = "/berth/code"
OUTPUT_MOUNT = "/berth/output"
PARENTS_MOUNT = "/berth/parents"
PARENT_VOLUMES_MOUNT = "/berth/parent-volumes"
TERMINATION_LOG = "/dev/termination-log"
EVENTS_FOLDER = f"{HOME_MOUNT}/events"  # A TensorBoard session gets other jobs' event files here.
NO_PROGRAM_MARK = "berth-no-program"  # This is the termination message of a session whose program is missing.
REQUEUE_MARK = "berth-requeue"  # This is the termination message after scontrol requeue.
SETUP_FAILED_MARK = "berth-setup-failed"  # scripts/setup.sh begins the termination message with this word.
GIT_MOUNT = "/berth/git"
# The checkout is below the mount, which belongs to root: git refuses to work in another user's folder.
CHECKOUT = f"{GIT_MOUNT}/code"
ROLE_LABEL = "berth/role"
NO_SIDECAR_LABEL = "berth/no-room-for-results"  # A LimitRange left the pod no room for its results container.

# folders.sh needs these to act as the user and to change a folder's owner. Pod Security `baseline` allows them.
ROOT_CONTEXT = {
    "runAsUser": 0,
    "runAsNonRoot": False,
    "capabilities": {"drop": ["ALL"], "add": ["CHOWN", "DAC_OVERRIDE", "FSETID", "SETGID", "SETUID"]},
}
ENDS_THE_JOB = {"event": "TaskCompleted", "action": "CompleteJob"}


def pod_name(attempt_name: str, task_name: str, index: int) -> str:
    return f"{attempt_name}-{task_name}-{index}"


def pod_names(manifest: Manifest) -> list[str]:
    """Lists the workers in rank order, and then the parameter servers."""
    return _list_pod_names(manifest, manifest["spec"]["tasks"])


def decisive_pod_names(manifest: Manifest) -> list[str]:
    """Lists the pods that must succeed. The others, such as parameter servers, never end by themselves."""
    tasks = manifest["spec"]["tasks"]
    return _list_pod_names(manifest, [task for task in tasks if ENDS_THE_JOB in task.get("policies", ())] or tasks)


def secret_name(attempt_name: str) -> str:
    return f"{attempt_name}-secrets"


def variable_key(name: str) -> str:
    """Returns a private variable's key in the Secret. It has a prefix because a git secret may have the same name."""
    return f"env.{name}"


def rank_table_name(attempt_name: str) -> str:
    """Ascend Operator looks for the ConfigMap under this name."""
    return f"rings-config-{attempt_name}"


def _list_pod_names(manifest: Manifest, tasks: list[Manifest]) -> list[str]:
    name = manifest["metadata"]["name"]
    return [pod_name(name, task["name"], index) for task in tasks for index in range(task["replicas"])]
