from django.db import models

from jobs.models.jobs import Attempt
from resources.models import Cluster


class LogQuerySet(models.QuerySet["Log"]):
    def on(self, cluster: Cluster) -> "LogQuerySet":
        """Not a join, which SQLite would begin with all the attempts that the cluster ever had."""
        return self.filter(models.Exists(Attempt.objects.filter(pk=models.OuterRef("attempt"), cluster=cluster)))

    def unexpired(self, *, archived: bool) -> "LogQuerySet":
        """Django writes a plain False as `NOT kept`, for which SQLite uses no index."""
        return self.filter(expired=models.Value(False), archived=models.Value(archived))


class Log(models.Model):
    """What one worker of one attempt wrote. Offsets count from its first byte and never move."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="logs")
    worker = models.PositiveIntegerField()

    # Where reading goes on. These change together, and only if `version` is still what the writer began from.
    version = models.PositiveBigIntegerField(default=0)
    size = models.PositiveBigIntegerField(default=0)
    container = models.CharField(max_length=63)
    cursor = models.JSONField(default=dict, db_column="bookmark")  # A kube.logs.LogCursor
    drained = models.BooleanField(default=False)  # Followed to the very end of a pod that was being deleted.
    finished_at = models.DateTimeField(null=True)

    followed_until = models.DateTimeField(null=True)  # A lease, which only saves effort.
    tried_at = models.DateTimeField(null=True)
    failures = models.PositiveIntegerField(default=0)  # In a row, and only the cluster's.

    archived_size = models.PositiveBigIntegerField(default=0, db_column="packed")
    archived = models.BooleanField(default=False, db_column="kept")  # Finished, and all in the storage.
    cut_from = models.PositiveBigIntegerField(default=0)  # The middle that the size cap has taken out.
    cut_to = models.PositiveBigIntegerField(default=0)
    expired = models.BooleanField(default=False)

    objects = LogQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["attempt", "worker"], name="one_log")]
        indexes = [
            models.Index(fields=["expired", "archived", "finished_at"], name="logs_by_stage"),
            models.Index(fields=["finished_at", "tried_at"], name="logs_by_turn"),
        ]

    def __str__(self) -> str:
        return f"{self.attempt_id}/{self.worker}"


class LogPiece(models.Model):
    """Bytes `start` to `end` of a log: in a file of the storage or, until there are enough for one, in `content`."""

    log = models.ForeignKey(Log, models.CASCADE, related_name="pieces")
    start = models.PositiveBigIntegerField()
    end = models.PositiveBigIntegerField()
    file = models.CharField(max_length=200, blank=True)
    content = models.BinaryField(default=b"")

    class Meta:
        ordering = ["end"]
        constraints = [models.UniqueConstraint(fields=["log", "end"], name="one_log_piece")]

    def __str__(self) -> str:
        return f"{self.log_id} {self.start}-{self.end}"


class MaskedValue(models.Model):
    """A secret or a private variable as an attempt was given it. It is deleted when the attempt's logs have expired."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="masked_values")
    ciphertext = models.TextField()

    def __str__(self) -> str:
        return str(self.pk)
