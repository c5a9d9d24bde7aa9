"""What the sweeper remembers, so that it need not list a watched cluster every time."""

from django.db import models

from jobs.models.jobs import Attempt
from resources.models import Cluster


class Leftover(models.Model):
    """An ended attempt that may still have objects in the cluster."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, primary_key=True, related_name="+")
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")

    def __str__(self) -> str:
        return str(self.attempt_id)


class FullSweep(models.Model):
    """When all of Berth's objects in a cluster were last listed."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    began_at = models.DateTimeField()

    def __str__(self) -> str:
        return str(self.cluster)
