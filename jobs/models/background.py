"""What the sweeper remembers, so that it need not list a watched cluster every time."""

from django.db import models

from jobs.models.jobs import Attempt
from resources.models import Cluster


class PendingCleanup(models.Model):
    """An ended attempt that may still have objects in the cluster."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, primary_key=True, related_name="+")
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")

    class Meta:
        db_table = "jobs_leftover"

    def __str__(self) -> str:
        return str(self.attempt_id)


class FullScan(models.Model):
    """When all of Berth's objects in a cluster were last listed."""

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
    label = models.CharField(max_length=16, blank=True)
    count = models.PositiveBigIntegerField(default=0)
    seconds = models.FloatField(default=0)

    class Meta:
        db_table = "jobs_tally"
        constraints = [models.UniqueConstraint(fields=["cluster", "topic", "label"], name="one_tally")]

    def __str__(self) -> str:
        return f"{self.topic} {self.label}"
