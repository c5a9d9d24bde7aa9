from typing import Any

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from accounts.models import Project, User
from jobs.codes import FINAL, RunCode, State
from jobs.credentials import JobCopy, fields_for_copy
from kube.labels import attempt_key
from planning.quota import Owner
from planning.request import JobKind
from quotas.models import Allocation
from resources.models import Cluster, DeviceType

JOB_KINDS = [(JobKind.REGULAR.value, _("Regular")), (JobKind.DISTRIBUTED.value, _("Distributed"))]


class Framework(models.TextChoices):
    PLAIN = "plain", _("Plain")
    PYTORCH = "pytorch", "PyTorch"
    MPI = "mpi", "MPI"
    TENSORFLOW = "tensorflow", "TensorFlow"
    TORCH_NPU = "torch-npu", _("PyTorch on Ascend")
    MINDSPORE = "mindspore", "MindSpore"


class BatchSystem(models.TextChoices):
    SLURM = "slurm", "Slurm"
    PBS = "pbs", "PBS"


class After(models.TextChoices):
    SUCCESS = "success", _("After success")
    FAILURE = "failure", _("After failure")
    ANY = "any", _("After any end")


class ArrayRole(models.IntegerChoices):
    """What a job is to an array."""

    ALONE = 0
    FIRST = 1
    LATER = 2


class ArrayRoleField(models.PositiveSmallIntegerField[int, int]):
    """Worked out as the row is written, also in bulk: MySQL computes no column from a row's own id."""

    def pre_save(self, job: Any, add: bool) -> int:
        if job.array_id is None:
            job.array_role = ArrayRole.FIRST if job.array_indices else ArrayRole.ALONE
        else:
            job.array_role = ArrayRole.FIRST if job.leads_array else ArrayRole.LATER
        return int(job.array_role)


# `jobs.lists.keyset` merges a list from short runs of these: one for each scope, and order or filter.
LIST_SCOPES = {"all": (), "project": ("project",), "user": ("project", "user")}
LIST_KEYS = {"id": (), "state": ("state",), "name": ("name",), "size": ("total_devices",)}


class JobQuerySet(models.QuerySet["Job"]):
    def visible_to(self, user: User) -> "JobQuerySet":
        jobs = self.select_related("project", "user", "device_type", "cluster")
        return jobs if user.is_superuser else jobs.filter(project__in=user.memberships.values("project"))

    def slim(self) -> "JobQuerySet":
        """Without the columns that can be large."""
        return self.defer("command", "env", "forecast")

    def locked_ids(self) -> list[int]:
        """Locked in the order of their ids, so that two callers cannot deadlock."""
        return list(self.select_for_update().order_by("pk").values_list("pk", flat=True))


class Job(models.Model):
    """Only `jobs.lifecycle.transitions` changes its state. Reasons are stored as codes and numbers, not sentences."""

    project = models.ForeignKey(Project, models.PROTECT, related_name="jobs", verbose_name=_("project"))
    user = models.ForeignKey(User, models.PROTECT, related_name="jobs", verbose_name=_("user"))
    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="jobs", verbose_name=_("cluster"))
    device_type = models.ForeignKey(DeviceType, models.PROTECT, related_name="jobs", verbose_name=_("device type"))
    name = models.CharField(_("name"), max_length=255)
    kind = models.CharField(_("kind"), max_length=16, choices=JOB_KINDS)
    nodes = models.PositiveIntegerField(_("nodes"))
    devices_per_node = models.PositiveIntegerField(_("devices per node"))
    share = models.JSONField(_("share of each card"), null=True, blank=True)  # {"cores", "memory"}. Null: whole cards.
    cpu = models.CharField(_("CPU"), max_length=32, blank=True)  # As typed. Empty: worked out at admission.
    memory = models.CharField(_("memory"), max_length=32, blank=True)
    image = models.CharField(_("image"), max_length=512)
    command = models.TextField(_("command"))
    batch = models.JSONField(_("batch script"), null=True, blank=True)  # As in the API. Null: shell text.
    env = models.JSONField(_("environment variables"), default=dict, blank=True)  # See jobs.credentials.
    secrets = models.JSONField(_("secrets"), default=list, blank=True)  # Names only.
    shared_memory = models.CharField(_("shared memory"), max_length=32, blank=True)
    disk = models.CharField(_("disk"), max_length=32, blank=True)
    framework = models.CharField(_("framework"), max_length=16, choices=Framework, default=Framework.PLAIN)
    parameter_servers = models.PositiveIntegerField(_("parameter servers"), default=0)
    parameter_server_cpu = models.CharField(max_length=32, blank=True)
    parameter_server_memory = models.CharField(max_length=32, blank=True)
    git_repository = models.CharField(_("git repository"), max_length=512, blank=True)
    git_revision = models.CharField(_("revision"), max_length=255, blank=True)
    git_secret = models.CharField(max_length=100, blank=True)
    working_directory = models.CharField(_("working directory"), max_length=1024, blank=True)
    volumes = models.JSONField(_("volumes"), null=True, blank=True)  # Names. Null: all of the project's.
    run_as_user = models.PositiveIntegerField(_("user id"), null=True, blank=True)
    run_as_group = models.PositiveIntegerField(_("group id"), null=True, blank=True)
    node_selector = models.JSONField(_("node selector"), default=dict, blank=True)
    avoid_nodes = models.JSONField(_("nodes to avoid"), default=list, blank=True)
    tolerations = models.JSONField(_("tolerations"), default=list, blank=True)
    topology_key = models.CharField(_("topology label"), max_length=317, blank=True)
    time_limit_seconds = models.PositiveIntegerField(_("time limit (seconds)"), null=True, blank=True)
    retries = models.PositiveIntegerField(_("retries"), default=0)
    priority = models.IntegerField(_("priority"), default=0)
    preemptible = models.BooleanField(_("preemptible"), default=False)
    dependencies = models.JSONField(_("dependencies"), default=list, blank=True)  # [{"job" or "array", "after"}]
    array_indices = models.CharField(_("array indices"), max_length=255, blank=True)  # As typed.
    array_max_running = models.PositiveIntegerField(_("most running at once"), null=True, blank=True)

    # An array's first job stands for it, and so points to itself. With a constraint, InnoDB would lock that job
    # whenever another's state changes, as the state is in the same index.
    array = models.ForeignKey(
        "self",
        models.PROTECT,
        null=True,
        editable=False,
        db_constraint=False,
        related_name="array_jobs",
        verbose_name=_("array"),
    )
    array_index = models.PositiveIntegerField(_("array index"), null=True, editable=False)
    array_role = ArrayRoleField(default=ArrayRole.ALONE.value, editable=False)
    total_devices = models.GeneratedField(
        expression=models.F("nodes") * models.F("devices_per_node"),
        output_field=models.PositiveBigIntegerField(),
        db_persist=True,
    )
    awaiting = models.BooleanField(default=False, editable=False)  # Its dependencies are not all met yet.
    waiting_since = models.DateTimeField(default=timezone.now, editable=False)
    work_key = models.CharField(max_length=64, blank=True, editable=False)  # Finds its RunHistory.
    # A digest of the user and their Idempotency-Key. Null, not empty, so that the index lets many jobs have none.
    idempotency_key = models.CharField(max_length=64, null=True, unique=True, editable=False)  # noqa: DJ001
    body_digest = models.CharField(max_length=64, null=True, editable=False)  # noqa: DJ001  # Of what came with it.
    forecast = models.JSONField(default=dict, editable=False)
    state = models.CharField(_("state"), max_length=16, choices=State, default=State.QUEUED)
    held = models.BooleanField(_("held"), default=False)
    reasons = models.JSONField(default=list, editable=False)
    exit_code = models.IntegerField(_("exit code"), null=True, blank=True)
    # Nodes on which an attempt failed. Each has the Unix time until which the job stays off it; 0 only puts it last.
    failed_nodes = models.JSONField(default=dict, editable=False)
    not_before = models.DateTimeField(null=True, editable=False)
    created_at = models.DateTimeField(_("submitted"), default=timezone.now)
    started_at = models.DateTimeField(_("started"), null=True, blank=True)
    finished_at = models.DateTimeField(_("finished"), null=True, blank=True)

    objects = JobQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["state", "cluster"], name="jobs_by_state"),
            models.Index(fields=["array", "state", "held"], name="jobs_of_array"),
            *(
                models.Index(fields=[*whose, "array_role", *columns], name=f"list_{scope}_by_{key}")
                for scope, whose in LIST_SCOPES.items()
                for key, columns in LIST_KEYS.items()
            ),
        ]
        verbose_name = _("job")
        verbose_name_plural = _("jobs")

    def __str__(self) -> str:
        return f"{self.pk} {self.name}"

    @property
    def owner(self) -> Owner:
        return Owner(self.project_id, self.user_id)

    @property
    def finished(self) -> bool:
        return self.state in FINAL

    @property
    def batch_system(self) -> BatchSystem | None:
        return BatchSystem(self.batch["system"]) if self.batch else None

    @property
    def secret_names(self) -> set[str]:
        return {*self.secrets, self.git_secret} - {""}

    @property
    def leads_array(self) -> bool:
        return self.array_id is not None and self.array_id == self.pk

    @property
    def devices(self) -> int:
        return self.nodes * self.devices_per_node


class Attempt(models.Model):
    """One admission of a job: one allocation, and at most one Volcano Job. It is open until `ended_at`."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="attempts")
    number = models.PositiveIntegerField(_("attempt"))
    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="attempts", verbose_name=_("cluster"))
    allocation = models.OneToOneField(Allocation, models.PROTECT, related_name="attempt")
    assignments = models.JSONField(db_column="holds")  # [{"node", "needs", "role"}]: the plan, one entry for each pod
    manifest = models.JSONField()  # Fixed at admission, so that creating it again sends the same object.
    namespace = models.CharField(_("namespace"), max_length=63)
    name = models.CharField(_("Volcano Job"), max_length=63)
    uid = models.CharField(max_length=64, blank=True)
    owned_objects_created = models.BooleanField(default=False, db_column="dependents_created")
    time_limit_seconds = models.PositiveIntegerField(null=True)
    output_folder = models.CharField(_("output folder"), max_length=300, blank=True)
    workers = models.JSONField(default=list)  # [{"index", "role", "pod", "node", "phase", "exitCode"}]

    # The state that the job takes once this attempt's pods are gone. Set when it begins to stop.
    outcome = models.CharField(_("outcome"), max_length=16, choices=State, blank=True)
    reasons = models.JSONField(default=list)
    exit_code = models.IntegerField(_("exit code"), null=True)

    admitted_at = models.DateTimeField(_("admitted"), default=timezone.now)
    create_sent_at = models.DateTimeField(null=True)  # Set while a create may have reached the cluster.
    created_at = models.DateTimeField(null=True)
    bound_at = models.DateTimeField(null=True)
    blocked_since = models.DateTimeField(null=True)  # Since when an error has held up its creation, or its start.
    started_at = models.DateTimeField(_("started"), null=True)
    unreachable_since = models.DateTimeField(null=True, db_column="silent_since")
    stopping_since = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(_("ended"), null=True)
    # From then on the tracker looks at it even if the watches see no change. Null: no clock runs.
    reconcile_at = models.DateTimeField(null=True, default=timezone.now, db_column="look_from")

    class Meta:
        ordering = ["number"]
        constraints = [models.UniqueConstraint(fields=["job", "number"], name="one_attempt")]
        indexes = [
            models.Index(fields=["ended_at", "cluster"], name="open_attempts"),
            models.Index(fields=["cluster", "ended_at", "reconcile_at"], name="attempts_to_look_at"),
            models.Index(fields=["cluster", "ended_at", "bound_at"], name="unbound_attempts"),
        ]
        verbose_name = _("attempt")
        verbose_name_plural = _("attempts")

    def __str__(self) -> str:
        return self.name

    @property
    def cause(self) -> str:
        """The code of the reason for which it stopped, if there is one."""
        return str(self.reasons[0]["code"]) if self.reasons else ""

    @property
    def being_withdrawn(self) -> bool:
        """It is going back to the queue because it never got its nodes."""
        return self.ended_at is None and self.cause in (RunCode.NOT_PLACED, RunCode.CLUSTER_NOT_READY)

    @property
    def key(self) -> str:
        return attempt_key(self.job_id, self.number)


class Event(models.Model):
    """A line of a job's timeline, written in the transaction of what it tells."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="events")
    at = models.DateTimeField(default=timezone.now)
    attempt = models.PositiveIntegerField(null=True)
    code = models.CharField(max_length=32)
    details = models.JSONField(default=dict)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.code


class AdmissionBlock(models.Model):
    """The cluster takes none of a project's jobs, say for a closed Queue. They wait without holding nodes."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="admission_blocks")
    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="+", db_column="met_by_id")
    reason = models.JSONField()

    class Meta:
        db_table = "jobs_obstacle"
        constraints = [models.UniqueConstraint(fields=["project", "cluster"], name="one_obstacle")]

    def __str__(self) -> str:
        return f"{self.project} / {self.cluster}"


class JobTemplateQuerySet(models.QuerySet["JobTemplate"]):
    def visible_to(self, user: User) -> "JobTemplateQuerySet":
        ours = self.filter(project__in=user.memberships.values("project")).select_related("project", "user")
        return ours.filter(models.Q(user=user) | models.Q(shared=True))


class JobTemplate(models.Model):
    """A job to start from. It is checked against quotas and grants only when it is submitted."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="templates", verbose_name=_("project"))
    # Null once the author is deleted, which does not take the project's templates away.
    user = models.ForeignKey(User, models.SET_NULL, null=True, related_name="templates", verbose_name=_("saved by"))
    name = models.CharField(_("name"), max_length=100)
    shared = models.BooleanField(_("shared with the project"), default=False)
    job = models.JSONField(_("job"))  # As the API takes it, without the project. See jobs.credentials.
    updated_at = models.DateTimeField(_("changed"), default=timezone.now)

    objects = JobTemplateQuerySet.as_manager()

    class Meta:
        ordering = ["name", "pk"]
        verbose_name = _("job template")
        verbose_name_plural = _("job templates")

    def __str__(self) -> str:
        return self.name

    def copy_for(self, user: User) -> JobCopy:
        return fields_for_copy({**self.job, "project": self.project.name}, by_owner=user.pk == self.user_id)
