"""What the scheduler stores between cycles."""

from django.db import models

from resources.models import Cluster


class RunHistory(models.Model):
    """The latest successful runs of similar jobs or of one project, so that an estimate need not search the jobs."""

    key = models.CharField(max_length=64, unique=True)
    runs = models.JSONField(default=list)  # [[device type, devices, seconds]], the latest last

    def __str__(self) -> str:
        return self.key


class QueuePlan(models.Model):
    """A cluster's queue positions and estimated starts. They are one row because each start changes them all."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="queue_plan")
    version = models.CharField(max_length=16)
    entries = models.JSONField()  # [[job, device type, position, start, basis, nodes are reserved, *awaited jobs]]

    def __str__(self) -> str:
        return str(self.cluster)


class Publication(models.Model):
    """A plan summary or a simulated schedule, from which forecasts are answered. It can always be computed again."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    kind = models.CharField(max_length=16)
    version = models.CharField(max_length=16)
    content = models.BinaryField()

    class Meta:
        # With this index, reading the version does not read the content.
        indexes = [models.Index(fields=["cluster", "kind", "version"], name="publication_versions")]
        constraints = [models.UniqueConstraint(fields=["cluster", "kind"], name="one_publication")]

    def __str__(self) -> str:
        return f"{self.cluster} / {self.kind}"
