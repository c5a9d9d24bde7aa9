from django.db import models

from jobs.models.attempts import Attempt
from resources.models import Cluster


class LogQuerySet(models.QuerySet["Log"]):
    def on(self, cluster: Cluster) -> "LogQuerySet":
        """Uses a subquery, because SQLite would begin a join with all the attempts that the cluster ever had."""
        return self.filter(models.Exists(Attempt.objects.filter(pk=models.OuterRef("attempt"), cluster=cluster)))

    def unexpired(self, *, archived: bool) -> "LogQuerySet":
        """Uses `Value`, because Django writes a plain False as `NOT column`, for which SQLite uses no index."""
        return self.filter(expired=models.Value(False), archived=models.Value(archived))


class Log(models.Model):
    """The output of one worker of one attempt. Offsets count from its first byte and never move."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="logs")
    worker = models.PositiveIntegerField()

    # These fields say where collection resumes. They change together, and only if the writer's `version` is current.
    version = models.PositiveBigIntegerField(default=0)
    size = models.PositiveBigIntegerField(default=0)
    container = models.CharField(max_length=63)
    cursor = models.JSONField(default=dict, db_column="bookmark")  # A serialized kube.logs.LogCursor.
    drained = models.BooleanField(default=False)  # The log was followed to the end while its pod was deleted.
    finished_at = models.DateTimeField(null=True)

    followed_until = models.DateTimeField(null=True)  # This lease only avoids duplicate work.
    tried_at = models.DateTimeField(null=True)
    failures = models.PositiveIntegerField(default=0)  # Counts consecutive failed reads from the cluster.

    # Bytes before this offset are in the log storage. The rest are in the database.
    archived_size = models.PositiveBigIntegerField(default=0, db_column="packed")
    archived = models.BooleanField(default=False, db_column="kept")  # The log is finished and wholly in the storage.
    cut_from = models.PositiveBigIntegerField(default=0)  # The size cap has removed the bytes from here to `cut_to`.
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
    """Bytes `start` to `end` of a log. They are in `content` until there are enough to archive them in a `file`."""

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
    """The value of a secret or private variable that an attempt received. It is deleted when the logs expire."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="masked_values")
    ciphertext = models.TextField()

    def __str__(self) -> str:
        return str(self.pk)
