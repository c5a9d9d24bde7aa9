"""The site file's keys for what jobs are granted: a project's policy and volumes, and the image catalogue."""

from accounts.models import Project
from berth.documents.items import Item
from berth.documents.values import ListOf, Text
from berth.site.cluster_rows import cluster_ids_named, cluster_names_of
from berth.site.keys import Entries, Entry, Key, Record, column
from jobs.models import Image, ProjectPolicy, Volume
from jobs.policy.services import grant_delete, grant_save, image_save
from resources.models import DeviceType

NAMES = ListOf(Text())

POLICY = Record(
    column("defaultTimeLimitSeconds", ProjectPolicy.default_time_limit_seconds),
    column("maxTimeLimitSeconds", ProjectPolicy.max_time_limit_seconds),
    column("graceSeconds", ProjectPolicy.grace_seconds),
    column("defaultRunSeconds", ProjectPolicy.default_run_seconds),
    column("maxPriority", ProjectPolicy.max_priority),
    column("weight", ProjectPolicy.weight),
    column("allowPreemptible", ProjectPolicy.allow_preemptible),
    column("catalogueOnly", ProjectPolicy.catalogue_only),
    column("imagePullSecrets", ProjectPolicy.image_pull_secrets, NAMES),
    column("tolerations", ProjectPolicy.tolerations, NAMES),
    column("capabilities", ProjectPolicy.capabilities, NAMES),
    column("runAsUser", ProjectPolicy.run_as_user),
    column("runAsGroup", ProjectPolicy.run_as_group),
)

VOLUMES = Entries(
    column("name", Volume.name, required=True),
    column("kind", Volume.kind),
    column("claim", Volume.claim),
    column("server", Volume.server),
    column("path", Volume.path),
    column("mountPath", Volume.mount_path, required=True),
    column("readOnly", Volume.read_only),
    column("perUser", Volume.per_user),
    Key("alsoIn", NAMES, cluster_names_of),
)

IMAGES = Entries(
    column("reference", Image.reference, required=True),
    column("description", Image.description),
    Key("deviceTypes", NAMES, lambda image: [each.name for each in image.device_types.all()]),
)


def policy_of(project: Project) -> ProjectPolicy | None:
    return getattr(project, "policy", None)


def put_policy(project: Project, entry: Entry | None, item: Item) -> None:
    policy = policy_of(project) or ProjectPolicy(project=project)
    POLICY.fill(policy, entry)
    if entry or policy.pk:
        with POLICY.reporting(item):
            grant_save(grant=policy)


def put_volumes(project: Project, entries: list[Entry] | None, item: Item) -> None:
    wanted = {entry.values["name"]: entry for entry in entries or () if "mountPath" in entry.values}  # Else reported.
    claimed = {entry.values["mountPath"].casefold(): name for name, entry in wanted.items()}
    kept = {}
    for volume in project.volumes.all():
        # One whose mount path goes to another is stored afresh, so that two can swap. Jobs refer to them by name.
        if volume.name in wanted and claimed.get(volume.mount_path.casefold(), volume.name) == volume.name:
            kept[volume.name] = volume
        else:
            grant_delete(grant=volume)
    for name, entry in wanted.items():
        VOLUMES.record.fill(volume := kept.get(name) or Volume(project=project), entry)
        volume.also_in = cluster_ids_named(entry.values.get("alsoIn", ()), entry.item.at("alsoIn"))
        with VOLUMES.record.reporting(entry.item):
            grant_save(grant=volume)


def put_images(_site: None, entries: list[Entry], item: Item) -> None:
    unnamed = {image.reference.casefold(): image for image in Image.objects.all()}
    for entry in entries:
        image = unnamed.pop(entry.values["reference"].casefold(), None) or Image()
        IMAGES.record.fill(image, entry)
        with IMAGES.record.reporting(entry.item):
            image_save(
                image=image, device_types=DeviceType.objects.filter(name__in=entry.values.get("deviceTypes", ()))
            )
    for image in unnamed.values():
        image.delete()
