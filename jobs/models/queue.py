"""What the queue remembers from one pass to the next."""

from django.db import models

from resources.models import Cluster


class RunHistory(models.Model):
    """The latest successful runs of one piece of work, or of one project, so that no estimate searches the jobs."""

    key = models.CharField(max_length=64, unique=True)
    runs = models.JSONField(default=list)  # [[device type, devices, seconds]], the latest last

    def __str__(self) -> str:
        return self.key


class QueuePlan(models.Model):
    """The last pass's order and start times. One row, as a single start moves every job behind it up."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="queue_plan")
    version = models.CharField(max_length=16)
    entries = models.JSONField()  # [[job, device type, position, start, basis, whether nodes are kept]], in order

    def __str__(self) -> str:
        return str(self.cluster)


class Publication(models.Model):
    """What a pass leaves for the web processes to answer from. It can always be made again."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    kind = models.CharField(max_length=16)
    version = models.CharField(max_length=16)
    content = models.BinaryField()

    class Meta:
        # With the version in an index, asking for it reads none of the content.
        indexes = [models.Index(fields=["cluster", "kind", "version"], name="publication_versions")]
        constraints = [models.UniqueConstraint(fields=["cluster", "kind"], name="one_publication")]

    def __str__(self) -> str:
        return f"{self.cluster} / {self.kind}"
