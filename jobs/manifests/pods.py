"""Builds one task's pod template, except for its labels and affinity."""

from collections.abc import Sequence

from jobs.manifests.batch import list_batch_scripts, script_arguments
from jobs.manifests.containers import git_container, inputs_container, preparing_containers, results_container
from jobs.manifests.deadlines import wants_signal
from jobs.manifests.environment import main_environment
from jobs.manifests.inputs import Input, Parents
from jobs.manifests.launchers import Gang, Launch, Task
from jobs.manifests.names import (
    BUSYBOX,
    CODE_MOUNT,
    CONTAINER,
    HOME_MOUNT,
    OUTPUT_MOUNT,
    PARENTS_MOUNT,
    TOOLS_MOUNT,
    Manifest,
    secret_name,
)
from jobs.manifests.shell import batch_command, literal, shell_command
from jobs.manifests.storage import Storage
from jobs.models import Job
from jobs.policy import EffectivePolicy
from kube.quantities import format_amount, parse_amount
from planning.snapshot import CPU, MEMORY, PODS, Amounts

_ANNOTATIONS = {
    # Cluster Autoscaler and Karpenter would otherwise take the node away to save money.
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
    "kubectl.kubernetes.io/default-container": CONTAINER,
}
# This probe tells Berth when the wait for the other pods is over. It never fails, since Berth limits that wait.
_PEERS_PROBE = {
    "exec": {"command": [BUSYBOX, "test", "-e", f"{TOOLS_MOUNT}/started"]},
    "periodSeconds": 1,
    "timeoutSeconds": 10,
    "failureThreshold": 2**30,
}


def pod_template(
    job: Job,
    policy: EffectivePolicy,
    needs: Amounts,
    *,
    gang: Gang,
    launch: Launch,
    task: Task,
    number: int,
    elevated: bool,
    inputs: Sequence[Input],
    parents: Parents,
) -> Manifest:
    project_policy, device_type, storage = policy.policy, job.device_type, Storage()
    main: Manifest = {
        "name": CONTAINER,
        "image": job.image,
        "command": (batch_command if job.batch else shell_command)(*_list_scripts(job, policy, gang, launch)),
        "args": [literal(word) for word in (job.command, *script_arguments(job))],
        "env": main_environment(
            job, policy, needs, gang=gang, launch=launch, task=task, number=number, parents=parents
        ),
        "resources": _resources({resource: amount for resource, amount in needs.items() if resource != PODS}),
        "securityContext": {"allowPrivilegeEscalation": False},
        "volumeMounts": _mounts(job, policy, needs, launch, storage),
    }
    for_launcher = launch.capabilities if elevated and not policy.run_as_user else ()
    if capabilities := [*project_policy.capabilities, *for_launcher]:
        main["securityContext"]["capabilities"] = {"add": list(dict.fromkeys(capabilities))}
    home = storage.disk("home", HOME_MOUNT)
    tools = storage.memory("tools", TOOLS_MOUNT, size=2**24)  # A node's disk may be mounted noexec.
    local = _local_folders(policy, inputs, storage)
    main["volumeMounts"] += [home, tools, *local.values()]
    main["volumeMounts"] += [storage.of_parents(volume, job.user) for volume in parents.volumes]
    if gang.pods > 1:
        main["volumeMounts"].append({"name": tools["name"], "mountPath": "/etc/hosts", "subPath": "hosts"})
        main["startupProbe"] = _PEERS_PROBE
    # Init containers ask for as much as the main one. That adds nothing to the pod's request, and keeps it Guaranteed.
    resources = _resources({resource: needs[resource] for resource in (CPU, MEMORY)})
    # The results container can copy the tools too. The job then starts sooner, and even without the helper image.
    uses_tools = gang.pods > 1 or bool(inputs or job.application or job.batch) or wants_signal(job)
    needs_tools = uses_tools or (elevated and not policy.collects_results)
    init_containers = preparing_containers(
        job, policy, home=home, tools=tools, needs_tools=needs_tools, with_folders=elevated, resources=resources
    )
    containers = [main]
    if policy.collects_results:
        containers.append(results_container(policy, [tools, local[OUTPUT_MOUNT]], copies_tools=not init_containers))
    if inputs:
        init_containers.append(inputs_container(job, [tools, *local.values()], resources))
    if job.git_repository:
        git, checkout = git_container(job, policy, storage, attempt_name=gang.name, resources=resources)
        init_containers.append(git)
        main["volumeMounts"].append(checkout)
    # There is no fsGroup, because the kubelet would change the owner of every file on a shared volume.
    ids = {"runAsUser": policy.run_as_user, "runAsGroup": policy.run_as_group}
    tolerated = filter(None, [device_type.resource, *device_type.tolerations, *job.tolerations])
    own_pull_secrets = [secret_name(gang.name)] if job.image_secret else []
    optional = {
        "runtimeClassName": device_type.runtime_class,
        "imagePullSecrets": [{"name": name} for name in (*own_pull_secrets, *project_policy.image_pull_secrets)],
        "securityContext": {key: value for key, value in ids.items() if value is not None},
        "initContainers": init_containers,
    }
    spec = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": policy.stop_seconds,
        "nodeSelector": dict(device_type.node_selector),
        "tolerations": [{"key": key, "operator": "Exists"} for key in dict.fromkeys(tolerated)],
        **{key: value for key, value in optional.items() if value},
        "containers": containers,
        "volumes": storage.volumes,
    }
    return {"metadata": {"annotations": _ANNOTATIONS | storage.annotations}, "spec": spec}


def _list_scripts(job: Job, policy: EffectivePolicy, gang: Gang, launch: Launch) -> list[str]:
    """Returns the parts of the main container's script, in order."""
    has_limit, has_setup = policy.time_limit_seconds is not None, bool(job.setup or job.requirements)
    opening = {
        "functions": True,
        "start": True,
        "session": bool(job.application),
        "clock": has_limit or wants_signal(job),
        "peers": gang.pods > 1,
        "deadline": has_limit,
        "setup": has_setup,
        "ready": has_setup and gang.pods > 1,
        "signal": wants_signal(job),
    }
    closing = list_batch_scripts(job) if job.batch else ["run"]
    return [*(name for name, is_needed in opening.items() if is_needed), *launch.scripts, *closing]


def is_elevated(manifest: Manifest) -> bool:
    """Returns whether the pods may have a capability that only `elevated` gives."""
    spec = manifest["spec"]["tasks"][0]["template"]["spec"]
    containers = (*spec.get("initContainers", ()), *spec["containers"])
    added = {
        name for each in containers for name in each.get("securityContext", {}).get("capabilities", {}).get("add", ())
    }
    return not added.isdisjoint({"CHOWN", "SYS_CHROOT"})


def _local_folders(policy: EffectivePolicy, inputs: Sequence[Input], storage: Storage) -> dict[str, Manifest]:
    """Returns the mounts, by their paths, of the folders on the node's disk that Berth fills or collects."""
    wanted = [each.mount for each in inputs] + [OUTPUT_MOUNT] * policy.collects_results
    names = {CODE_MOUNT: "snapshot", OUTPUT_MOUNT: "output", PARENTS_MOUNT: "parents"}
    return {path: storage.disk(name, path) for path, name in names.items() if path in wanted}


def _resources(needs: Amounts) -> Manifest:
    """Volcano's queues count only requests. Devices need an equal limit, and some quotas demand one for the CPU."""
    amounts = {resource: format_amount(resource, amount) for resource, amount in needs.items()}
    return {"requests": amounts, "limits": dict(amounts)}


def _mounts(job: Job, policy: EffectivePolicy, needs: Amounts, launch: Launch, storage: Storage) -> list[Manifest]:
    asked = parse_amount(MEMORY, job.shared_memory) if job.shared_memory else needs[MEMORY] // 2
    mounts = [storage.memory("shm", "/dev/shm", size=max(1, min(asked, needs[MEMORY])))]
    mounts += [storage.granted(volume, job.user) for volume in policy.volumes]
    if launch.scratch:
        mounts.append(storage.memory("scratch", launch.scratch, size=2**22))
    for file in launch.files:
        # A mount inside a granted volume would leave a file in shared data, or fail where that is read-only.
        paths = [path for path in file.paths if not any(_is_nested(path, each.mount_path) for each in policy.volumes)]
        mounts += storage.text(file.name, file.text, paths)
    return mounts


def _is_nested(one: str, other: str) -> bool:
    return f"{one}/".startswith(f"{other}/") or other.startswith(f"{one}/")
