"""What running jobs cost the waiting ones. The task `foresee` writes it, and it can always be computed again."""

from typing import ClassVar

from django.db import models
from django.utils.translation import gettext_lazy as _

from accounts.models import User
from accounts.selectors import managed_projects
from jobs.codes import State
from jobs.models.jobs import Job


class JobImpactQuerySet(models.QuerySet["JobImpact"]):
    def ranked(self) -> "JobImpactQuerySet":
        """Returns those of the jobs that still run, the costliest first."""
        rows = self.filter(job__state=State.RUNNING).select_related("job__user", "job__project", "job__device_type")
        return rows.defer("job__command", "job__env", "job__forecast").order_by("-score", "job")

    def controlled_by(self, user: User) -> "JobImpactQuerySet":
        ours = self.filter(job__in=Job.objects.visible_to(user))
        return ours.filter(models.Q(job__user=user) | models.Q(job__project__in=managed_projects(user)))


class JobImpact(models.Model):
    """The fields are those of `planning.impact.Impact`."""

    # With a constraint, each insert would lock the job on MySQL.
    job = models.OneToOneField(
        Job, models.CASCADE, primary_key=True, db_constraint=False, related_name="+", verbose_name=_("job")
    )
    device_type = models.CharField(_("device type"), max_length=150)
    idle_devices = models.PositiveIntegerField(_("idle devices"))
    waiting_jobs = models.PositiveIntegerField(_("waiting jobs"))
    other_jobs = models.PositiveIntegerField()
    unlimited_jobs = models.PositiveIntegerField()
    score = models.FloatField()
    offered_limit = models.PositiveIntegerField(null=True)
    stops_at = models.DateTimeField(null=True)
    starts_by = models.DateTimeField(null=True)
    starting_jobs = models.PositiveIntegerField()

    objects: ClassVar = JobImpactQuerySet.as_manager()

    class Meta:
        verbose_name = _("job that keeps others waiting")
        verbose_name_plural = _("jobs that keep others waiting")

    def __str__(self) -> str:
        return str(self.job)

    @property
    def has_offer(self) -> bool:
        """The job may have been given a limit since the offer was computed."""
        limit = self.job.time_limit_seconds
        return self.offered_limit is not None and (limit is None or self.offered_limit < limit)
