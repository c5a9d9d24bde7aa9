"""Builds a pod's volumes, and names users' folders."""

import re
from collections.abc import Iterable

from accounts.models import User
from jobs.manifests.names import Manifest
from jobs.models import Volume, VolumeKind
from kube.quantities import format_amount
from planning.snapshot import MEMORY

_MAX_FILE_NAME_BYTES = 255


class Storage:
    """Each method adds a volume to the pod, and returns what a container needs to mount it."""

    def __init__(self) -> None:
        self.volumes: list[Manifest] = []
        self.annotations: dict[str, str] = {}

    def disk(self, name: str, path: str) -> Manifest:
        return self._add(name, path, {"emptyDir": {}})

    def memory(self, name: str, path: str, *, size: int) -> Manifest:
        return self._add(name, path, {"emptyDir": {"medium": "Memory", "sizeLimit": format_amount(MEMORY, size)}})

    def text(self, name: str, text: str, paths: Iterable[str]) -> list[Manifest]:
        """Mounts one file, which hides nothing else in the image. An annotation holds it, so it needs no ConfigMap."""
        self.annotations[f"berth/{name}"] = text
        item = {"path": name, "fieldRef": {"fieldPath": f"metadata.annotations['berth/{name}']"}}
        self.volumes.append({"name": name, "downwardAPI": {"items": [item]}})
        return [{"name": name, "mountPath": path, "subPath": name, "readOnly": True} for path in paths]

    def granted(self, volume: Volume, user: User) -> Manifest:
        mount = self._add(volume_name(volume), volume.mount_path, _build_source(volume))
        if volume.read_only:
            mount["readOnly"] = True
        if volume.per_user:
            mount["subPath"] = user_folder(user)
        return mount

    def _add(self, name: str, path: str, source: Manifest) -> Manifest:
        self.volumes.append({"name": name, **source})
        return {"name": name, "mountPath": path}


def volume_name(volume: Volume) -> str:
    return f"volume-{volume.name}"


def user_folder(user: User) -> str:
    """An ordinary name never contains ~, so no user's name can equal the folder of a user who has a suffix."""
    if not user.folder_suffix:
        return unix_name(user)
    folder = f"{user.username}~{user.folder_suffix}"
    return folder if _is_ordinary(user.username) and _fits(folder) else f"user~{user.pk}~{user.folder_suffix}"


def unix_name(user: User) -> str:
    """Returns the username if it is an ordinary file name. The fallback contains ~, so the two cannot clash."""
    return user.username if _is_ordinary(user.username) and _fits(user.username) else f"user~{user.pk}"


def _is_ordinary(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.@+-]*", name))


def _fits(name: str) -> bool:
    return len(name.encode()) <= _MAX_FILE_NAME_BYTES


def _build_source(volume: Volume) -> Manifest:
    if volume.kind == VolumeKind.CLAIM:
        return {"persistentVolumeClaim": {"claimName": volume.claim, "readOnly": volume.read_only}}
    if volume.kind == VolumeKind.NFS:
        return {"nfs": {"server": volume.server, "path": volume.path, "readOnly": volume.read_only}}
    # With this type, a node that lacks the folder reports an error instead of mounting an empty one.
    return {"hostPath": {"path": volume.path, "type": "Directory"}}
