"""Saves the clusters and device types that an administrator edits."""

import os
from pathlib import Path

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from accounts.services import check_name_is_distinct
from core.tasks import Task, wake
from resources.models import Cluster, DeviceType

# These fields decide which devices a type covers. Discovery recognises its own types by them.
DEFINING_FIELDS = ("resource", "node_selector", "architecture", "sharing")


def cluster_check(cluster: Cluster) -> None:
    check_name_is_distinct(cluster)
    paths = filter(None, cluster.kubeconfig.split(os.pathsep))
    if not all(path.startswith("~/") or Path(path).is_absolute() for path in paths):
        raise ValidationError({"kubeconfig": _("Give the whole path, beginning with / or ~/.")})


def cluster_save(*, cluster: Cluster) -> None:
    cluster_check(cluster)
    cluster.full_clean()
    cluster.save()
    wake(Task.COLLECT, cluster.pk)


def device_type_save(*, device_type: DeviceType) -> None:
    check_name_is_distinct(device_type)
    device_type.full_clean()
    device_type.save()
    for cluster_id in Cluster.objects.values_list("pk", flat=True):
        wake(Task.ADMIT, cluster_id)


def device_type_edit(*, device_type: DeviceType) -> None:
    """Changing a discovered type's defining fields makes it a declared type. It would otherwise have no nodes."""
    definition = {name: getattr(device_type, name) for name in DEFINING_FIELDS}
    if DeviceType.objects.filter(pk=device_type.pk).values(*DEFINING_FIELDS).first() != definition:
        device_type.declared = True
    device_type_save(device_type=device_type)
