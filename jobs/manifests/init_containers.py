"""The init containers that prepare a pod: tools for the wait for its peers, and folders that its user can write to."""

from django.conf import settings

from jobs.manifests.names import (
    CHECKOUT,
    GIT_CONTAINER,
    GIT_MOUNT,
    HELPER_CONTAINER,
    HOME_MOUNT,
    TOOLS_MOUNT,
    USER_ID_CONTAINER,
    Manifest,
)
from jobs.manifests.shell import env_entries, from_secret, literal, own_variables, shell_command
from jobs.manifests.storage import Storage, user_folder, volume_name
from jobs.models import Job
from jobs.policy import OUTPUT_FOLDERS, EffectivePolicy
from resources.devices.vendors import no_device_variables

_VOLUMES = "/berth/volumes"
_ID_FILE = f"{HOME_MOUNT}/.id"
# To act as the user, and to hand over a folder. Pod Security `baseline` allows them all.
_ROOT = {
    "runAsUser": 0,
    "runAsNonRoot": False,
    "capabilities": {"drop": ["ALL"], "add": ["CHOWN", "DAC_OVERRIDE", "FSETID", "SETGID", "SETUID"]},
}


def preparing_containers(
    job: Job,
    grants: EffectivePolicy,
    *,
    home: Manifest,
    tools: Manifest | None,
    with_folders: bool,
    resources: Manifest,
) -> list[Manifest]:
    """Empty if there is nothing to prepare. `home` and `tools` are the main container's mounts."""
    folders = _folders(job, grants) if with_folders else []
    if not (tools or folders):
        return []

    def container(name: str, image: str, command: list[str], variables: dict[str, str]) -> Manifest:
        return {
            "name": name,
            "image": image,
            "command": command,
            "env": env_entries({**variables, **no_device_variables("")}),
            "resources": resources,
            "securityContext": {"allowPrivilegeEscalation": False},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [],
        }

    ids = {"BERTH_UID": grants.run_as_user, "BERTH_GID": grants.run_as_group}
    variables = {"BERTH_TOOLS": TOOLS_MOUNT} if tools else {}
    if folders:
        variables |= {name: str(number) for name, number in ids.items() if number is not None}
        variables |= {"BERTH_ID_FILE": _ID_FILE, "BERTH_SHARED_FOLDER": OUTPUT_FOLDERS}
    scripts = [name for name, wanted in (("tools", tools), ("folders", folders)) if wanted]
    helper = container(HELPER_CONTAINER, settings.BERTH_HELPER_IMAGE, shell_command(*scripts), variables)
    helper["volumeMounts"] += [tools] if tools else []
    if not folders:
        return [helper]
    helper["args"] = [literal(f"{_VOLUMES}/{volume}:{path}") for volume, path in folders]
    helper["securityContext"] |= _ROOT
    # Whole, with every user's folder. So only the helper image may see these mounts, never the job's.
    helper["volumeMounts"] += [{"name": name, "mountPath": f"{_VOLUMES}/{name}"} for name in dict(folders)]
    if grants.run_as_user is not None:
        return [helper]
    user_id = container(USER_ID_CONTAINER, job.image, ["/bin/sh", "-c", f": >{_ID_FILE}"], {})
    user_id["volumeMounts"].append(home)
    helper["volumeMounts"].append({**home, "readOnly": True})
    return [user_id, helper]


def _folders(job: Job, grants: EffectivePolicy) -> list[tuple[str, str]]:
    """The user's own folders and the output folder, each as a pod's volume and a path in it."""
    if grants.run_as_user == 0:
        return []
    own = user_folder(job.user)
    folders = [(volume_name(each), own) for each in grants.volumes if each.per_user and not each.read_only]
    if volume := grants.output_volume:
        output = f"{OUTPUT_FOLDERS}/{job.pk}"
        folders.append((volume_name(volume), f"{own}/{output}" if volume.per_user else output))
    return folders


# The init container that fetches a job's code.


_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")
# The public keys that these services publish.
_KNOWN_HOSTS = (
    "github.com,[ssh.github.com]:443 ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl\n"
    "gitlab.com ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAfuCHKVTjquxvt6CM6tdG4SLp1Btn/nOeHHE5UOzRdf\n"
)


def git_container(
    job: Job, grants: EffectivePolicy, storage: Storage, *, attempt_name: str, resources: Manifest
) -> tuple[Manifest, Manifest]:
    """The container, and the mount through which another one sees the checkout."""
    variables = {
        name: value for name, value in own_variables(job, attempt_name).items() if name.lower() in _PROXY_VARIABLES
    }
    variables |= {"BERTH_CODE_DIR": CHECKOUT, **no_device_variables("")}
    variables["BERTH_GIT_KNOWN_HOSTS"] = _KNOWN_HOSTS + settings.BERTH_GIT_KNOWN_HOSTS
    if job.git_secret:
        variables["BERTH_GIT_SECRET"] = from_secret(attempt_name, job.git_secret)
    checkout = storage.disk("code", GIT_MOUNT)
    mounts = [dict(checkout)]
    if uid := grants.run_as_user:
        # ssh does not run for a user id that the image has no name for.
        mounts += storage.text("passwd", f"berth:x:{uid}:{grants.run_as_group or 0}::/tmp:/bin/sh\n", ["/etc/passwd"])
    container = {
        "name": GIT_CONTAINER,
        "image": settings.BERTH_GIT_IMAGE,
        "command": shell_command("checkout"),
        "args": [literal(job.git_revision or "HEAD"), literal(job.git_repository)],
        "env": env_entries(variables),
        "resources": resources,
        "securityContext": {"allowPrivilegeEscalation": False},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": mounts,
    }
    return container, checkout
