"""The init containers that prepare a pod: tools for the wait for its peers, and folders that its user can write to."""

from django.conf import settings

from jobs.manifests.guards import device_guards
from jobs.manifests.names import HELPER_CONTAINER, HOME_MOUNT, TOOLS_MOUNT, USER_ID_CONTAINER, Manifest
from jobs.manifests.shell import env_entries, literal, shell_command
from jobs.manifests.storage import user_folder, volume_name
from jobs.models import Job
from jobs.policy.book import OUTPUT_FOLDERS, Grants

_VOLUMES = "/berth/volumes"
_ID_FILE = f"{HOME_MOUNT}/.id"
# To act as the user, and to hand over a folder. Pod Security `baseline` allows them all.
_ROOT = {
    "runAsUser": 0,
    "runAsNonRoot": False,
    "capabilities": {"drop": ["ALL"], "add": ["CHOWN", "DAC_OVERRIDE", "FSETID", "SETGID", "SETUID"]},
}


def preparing_containers(
    job: Job, grants: Grants, *, home: Manifest, tools: Manifest | None, with_folders: bool, resources: Manifest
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
            "env": env_entries({**variables, **device_guards("")}),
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


def _folders(job: Job, grants: Grants) -> list[tuple[str, str]]:
    """The user's own folders and the output folder, each as a pod's volume and a path in it."""
    if grants.run_as_user == 0:
        return []
    own = user_folder(job.user)
    folders = [(volume_name(each), own) for each in grants.volumes if each.per_user and not each.read_only]
    if volume := grants.output_volume:
        output = f"{OUTPUT_FOLDERS}/{job.pk}"
        folders.append((volume_name(volume), f"{own}/{output}" if volume.per_user else output))
    return folders
