"""Rows that background tasks write for their own use. None has an admin page."""

from django.db import models

from accounts.models import Project
from core.cache_versions import Topic, VersionedModel
from jobs.models.attempts import Attempt
from resources.models import Cluster, DeviceType


class AdmissionBlock(VersionedModel):
    """The cluster refuses all of a project's jobs, for example because its Queue is closed.

    While the row exists, those jobs are not admitted and so take no nodes. `attempt` is the one that was refused.
    """

    cache_topic = Topic.WORK

    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="admission_blocks")
    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="+", db_column="met_by_id")
    reason = models.JSONField()

    class Meta:
        db_table = "jobs_obstacle"
        constraints = [models.UniqueConstraint(fields=["project", "cluster"], name="one_obstacle")]

    def __str__(self) -> str:
        return f"{self.project} / {self.cluster}"


class PendingCleanup(models.Model):
    """An ended attempt that may still have objects in the cluster, for the garbage collector to check."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, primary_key=True, related_name="+")
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")

    class Meta:
        db_table = "jobs_leftover"

    def __str__(self) -> str:
        return str(self.attempt_id)


class FullScan(models.Model):
    """The time at which the garbage collector last listed all of Berth's objects in a cluster."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    began_at = models.DateTimeField()

    class Meta:
        db_table = "jobs_fullsweep"

    def __str__(self) -> str:
        return str(self.cluster)


class MetricCounter(models.Model):
    """A running total for the metrics. See `jobs.lifecycle.counters`."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    topic = models.CharField(max_length=16)
    label = models.CharField(max_length=32, blank=True)
    count = models.PositiveBigIntegerField(default=0)
    seconds = models.FloatField(default=0)

    class Meta:
        db_table = "jobs_tally"
        constraints = [models.UniqueConstraint(fields=["cluster", "topic", "label"], name="one_tally")]

    def __str__(self) -> str:
        return f"{self.topic} {self.label}"


class OutcomeCount(models.Model):
    """How many "starts now" verdicts or promised starts had one outcome within one hour, for the usage report."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    device_type = models.ForeignKey(DeviceType, models.CASCADE, related_name="+")
    hour = models.DateTimeField()
    topic = models.CharField(max_length=16)
    label = models.CharField(max_length=32)
    count = models.PositiveIntegerField(default=0)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["cluster", "hour", "device_type", "topic", "label"], name="one_outcome_count"
            )
        ]

    def __str__(self) -> str:
        return f"{self.hour} {self.topic} {self.label}"
