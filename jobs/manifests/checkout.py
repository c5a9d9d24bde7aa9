"""The init container that fetches a job's code."""

from django.conf import settings

from jobs.manifests.guards import device_guards
from jobs.manifests.names import GIT_CONTAINER, Manifest
from jobs.manifests.shell import env_entries, from_secret, literal, own_variables, shell_command
from jobs.manifests.storage import Storage
from jobs.models import Job
from jobs.policy.book import Grants

_VOLUME = "/berth/git"
# Below the mount, which belongs to root: git refuses to work in somebody else's folder.
CHECKOUT = f"{_VOLUME}/code"
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")
# The public keys that these services publish.
_KNOWN_HOSTS = (
    "github.com,[ssh.github.com]:443 ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl\n"
    "gitlab.com ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAfuCHKVTjquxvt6CM6tdG4SLp1Btn/nOeHHE5UOzRdf\n"
)


def git_container(
    job: Job, grants: Grants, storage: Storage, *, attempt_name: str, resources: Manifest
) -> tuple[Manifest, Manifest]:
    """The container, and the mount through which another one sees the checkout."""
    variables = {
        name: value for name, value in own_variables(job, attempt_name).items() if name.lower() in _PROXY_VARIABLES
    }
    variables |= {"BERTH_CODE_DIR": CHECKOUT, **device_guards("")}
    variables["BERTH_GIT_KNOWN_HOSTS"] = _KNOWN_HOSTS + settings.BERTH_GIT_KNOWN_HOSTS
    if job.git_secret:
        variables["BERTH_GIT_SECRET"] = from_secret(attempt_name, job.git_secret)
    checkout = storage.disk("code", _VOLUME)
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
