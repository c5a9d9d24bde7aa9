from django.db import models


class LastApplied(models.Model):
    """Stores the values of a site file as it was last applied. See `berth.site.last_applied`."""

    name = models.CharField(max_length=200, unique=True)
    revision = models.PositiveBigIntegerField(default=0)  # Each write raises it, so concurrent applies are detected.
    content = models.TextField()  # This is JSON. It is a text column so that encoding can precede the write lock.

    def __str__(self) -> str:
        return self.name
