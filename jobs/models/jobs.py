from typing import Any, ClassVar, TypedDict

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from accounts.models import Project, User
from core.cache_versions import Topic, VersionedModel, VersionedQuerySet
from jobs.codes import FINAL, State
from jobs.credentials import JobCopy, fields_for_copy
from jobs.models.choices import BatchSystem, BuiltIn, Framework, RunOn, script_runs_steps
from jobs.models.fields import SubmittedJob
from jobs.validators import sweep_combination
from planning.quota import Owner
from resources.models import Cluster, DeviceType


class ArrayRole(models.IntegerChoices):
    """A job's role in an array."""

    ALONE = 0
    FIRST = 1
    LATER = 2


class ArrayRoleField(models.PositiveSmallIntegerField[int, int]):
    """The role is computed on each save and bulk insert, because MySQL cannot generate a column from the row's id."""

    def pre_save(self, job: Any, add: bool) -> int:
        if job.array_id is None:
            job.array_role = ArrayRole.FIRST if job.array_indices else ArrayRole.ALONE
        else:
            job.array_role = ArrayRole.FIRST if job.leads_array else ArrayRole.LATER
        return int(job.array_role)


class Origin(TypedDict):
    """What a resume keeps of the first job that worked in its output folder."""

    job: int  # The folder is named after this id.
    volume: str | None  # "" stands for collected results. It is None if no job has run in the folder yet.
    indices: str  # Those of the whole array, of which a resume reruns only some.


# `jobs.lists.keyset` builds a page from short scans of these indexes. Each scope has one for each sort or filter key.
LIST_SCOPES = {"all": (), "project": ("project",), "user": ("project", "user")}
LIST_KEYS = {"id": (), "state": ("state",), "name": ("name",), "size": ("total_devices",)}


# Queued jobs that neither their owner nor a dependency holds back.
IN_QUEUE = models.Q(state=State.QUEUED, held=False, awaiting=False)


class JobQuerySet(VersionedQuerySet["Job"]):
    def eligible(self) -> "JobQuerySet":
        """Returns the jobs that the scheduler considers: those in the queue and not in a backoff after an attempt."""
        return self.filter(IN_QUEUE, models.Q(not_before=None) | models.Q(not_before__lte=timezone.now()))

    def visible_to(self, user: User) -> "JobQuerySet":
        jobs = self.select_related("project", "user", "device_type", "cluster")
        return jobs if user.is_superuser else jobs.filter(project__in=user.memberships.values("project"))

    def slim(self) -> "JobQuerySet":
        """Leaves out the columns that can be large."""
        return self.defer("command", "setup", "env", "forecast")

    def locked_ids(self) -> list[int]:
        """Locks the jobs in the order of their ids, so that two callers cannot deadlock."""
        return list(self.select_for_update().order_by("pk").values_list("pk", flat=True))


class Job(VersionedModel, SubmittedJob):
    """Only `jobs.lifecycle.transitions` changes a job's state. Reasons are stored as codes and details, not as text."""

    cache_topic = Topic.WORK
    uncached_fields = frozenset({"reasons", "resumed_by"})
    inserts_change_version = False  # Readers notice a submission by the highest id, which costs no write.

    project = models.ForeignKey(Project, models.PROTECT, related_name="jobs", verbose_name=_("project"))
    user = models.ForeignKey(User, models.PROTECT, related_name="jobs", verbose_name=_("user"))
    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="jobs", verbose_name=_("cluster"))
    device_type = models.ForeignKey(DeviceType, models.PROTECT, related_name="jobs", verbose_name=_("device type"))

    # An array's first job stands for the array, and points to itself. With a constraint, InnoDB would lock that job
    # whenever another job of the array changes state, because the state is in the same index.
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
    origin = models.JSONField[Origin | None, Origin | None](null=True, editable=False)  # Only a resume has one.
    resumed_by = models.PositiveBigIntegerField(null=True, editable=False)  # A job is resumed at most once.
    awaiting = models.BooleanField(default=False, editable=False)  # The job's dependencies are not all met yet.
    waiting_since = models.DateTimeField(default=timezone.now, editable=False)
    work_key = models.CharField(max_length=64, blank=True, editable=False)  # The key of the job's RunHistory.
    # Digests of the user with their Idempotency-Key, and of the request's body. A job without a key has null rather
    # than an empty string, so that the unique index allows many such jobs.
    idempotency_key = models.CharField(max_length=64, null=True, unique=True, editable=False)  # noqa: DJ001
    body_digest = models.CharField(max_length=64, null=True, editable=False)  # noqa: DJ001
    forecast = models.JSONField(default=dict, editable=False)
    state = models.CharField(_("state"), max_length=16, choices=State, default=State.QUEUED)
    held = models.BooleanField(_("held"), default=False)
    reasons = models.JSONField(default=list, editable=False)
    exit_code = models.IntegerField(_("exit code"), null=True, blank=True)
    # Maps each node on which an attempt failed to the Unix time until which the job avoids it. With 0, the node is
    # still allowed, but is tried last.
    failed_nodes = models.JSONField(default=dict, editable=False)
    used_seconds = models.PositiveIntegerField(default=0, editable=False)  # Of the total time, by ended attempts.
    # The job gave no time limit, and at its submission a budget covered only this much of the default.
    budget_limit_seconds = models.PositiveIntegerField(null=True, editable=False)
    image_secret = models.CharField(max_length=100, blank=True, editable=False)  # The owner's, for its registry.
    not_before = models.DateTimeField(null=True, editable=False)
    created_at = models.DateTimeField(_("submitted"), default=timezone.now)
    started_at = models.DateTimeField(_("started"), null=True, blank=True)
    finished_at = models.DateTimeField(_("finished"), null=True, blank=True)

    objects: ClassVar = JobQuerySet.as_manager()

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
    def is_eligible(self) -> bool:
        """The same test as `JobQuerySet.eligible`, for a loaded job."""
        in_backoff = self.not_before is not None and self.not_before > timezone.now()
        return self.state == State.QUEUED and not (self.held or self.awaiting or in_backoff)

    @property
    def finished(self) -> bool:
        return self.state in FINAL

    @property
    def output_id(self) -> int:
        """The id that the job's output folder is named after."""
        return self.origin["job"] if self.origin else self.pk

    @property
    def batch_system(self) -> BatchSystem | None:
        return BatchSystem(self.batch["system"]) if self.batch else None

    @property
    def script_runs_on(self) -> RunOn:
        is_once = script_runs_steps(self.batch, self.framework, self.nodes)
        return RunOn.FIRST_NODE if is_once or self.framework == Framework.MPI else RunOn.EACH_NODE

    @property
    def sweep_values(self) -> dict[str, str]:
        """The job's own combination. An array's index is the number of that."""
        return sweep_combination(self.sweep, self.array_index or 0)

    @property
    def may_run_again(self) -> bool:
        """Whether the job gets another attempt if the cluster takes a worker away."""
        return bool(self.retries or self.requeue)

    @property
    def application_port(self) -> int | None:
        return self.ports[0] if self.application not in ("", BuiltIn.SHELL) else None

    @property
    def secret_names(self) -> set[str]:
        return {*self.secrets, self.git_secret, self.image_secret} - {""}

    @property
    def leads_array(self) -> bool:
        return self.array_id is not None and self.array_id == self.pk

    @property
    def devices(self) -> int:
        return self.nodes * self.devices_per_node


class JobTemplateQuerySet(models.QuerySet["JobTemplate"]):
    def visible_to(self, user: User) -> "JobTemplateQuerySet":
        ours = self.filter(project__in=user.memberships.values("project")).select_related("project", "user")
        return ours.filter(models.Q(user=user) | models.Q(shared=True))


class JobTemplate(models.Model):
    """Saved fields for new jobs. They are checked against quotas and policies only when a job is submitted."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="templates", verbose_name=_("project"))
    # The user becomes null when the author is deleted, so that the project keeps its templates.
    user = models.ForeignKey(User, models.SET_NULL, null=True, related_name="templates", verbose_name=_("saved by"))
    name = models.CharField(_("name"), max_length=100)
    shared = models.BooleanField(_("shared with the project"), default=False)
    job = models.JSONField(_("job"))  # An API job body without the project. See jobs.credentials.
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
