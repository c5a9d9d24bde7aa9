"""The site file's keys for what jobs are granted: a project's policy and volumes, and the image catalogue."""

from berth.site.keys import Entries, Record, column, references
from core.parsing.fields import ListOf, Text
from jobs.models import Image, ProjectPolicy, Volume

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
    references("alsoIn", Volume, "also_in"),
)

IMAGES = Entries(
    column("reference", Image.reference, required=True),
    column("description", Image.description),
    references("deviceTypes", Image, "device_types"),
)
