from django.db import models
from django.utils import timezone


class Receipt(models.Model):
    """Records that a request was received, and the reply that it got."""

    key = models.CharField(max_length=64, unique=True)  # A digest of the request's key.
    content = models.CharField(max_length=64)  # A digest of what the request asked for.
    reply = models.TextField(blank=True)  # The reply is encrypted. It is empty while the request runs.
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    def __str__(self) -> str:
        return self.key
