from django.db import models

from resources.models import Cluster


class Tally(models.Model):
    """A running total for the metrics. See `jobs.tallies`."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    topic = models.CharField(max_length=16)
    label = models.CharField(max_length=16, blank=True)
    count = models.PositiveBigIntegerField(default=0)
    seconds = models.FloatField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "topic", "label"], name="one_tally")]

    def __str__(self) -> str:
        return f"{self.topic} {self.label}"
