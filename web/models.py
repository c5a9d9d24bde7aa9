from django.db import models
from django.utils import timezone

from accounts.models import User


class KeptForm(models.Model):
    """What stood in a form when its page had to be left. See `web.saved_forms`."""

    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    key = models.CharField(max_length=32, unique=True)  # One for each time that a form's page was opened.
    path = models.CharField(max_length=100)  # Of the page that shows the form again.
    ciphertext = models.TextField()  # Its variables may hold credentials.
    kept_at = models.DateTimeField(default=timezone.now, db_index=True)

    def __str__(self) -> str:
        return self.path
