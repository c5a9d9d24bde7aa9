from django.db import models


class LastApplied(models.Model):
    """What the site files of one name said when they were last applied. See `berth.site.last_applied`."""

    name = models.CharField(max_length=200, unique=True)
    revision = models.PositiveBigIntegerField(default=0)  # Raised by each write, so that two at once notice each other.
    content = models.TextField()  # JSON, kept as text so that it is encoded before the write lock is taken.

    def __str__(self) -> str:
        return self.name
