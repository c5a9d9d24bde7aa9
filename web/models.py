from django.db import models
from django.utils import timezone

from accounts.models import User


class SavedForm(models.Model):
    """The fields of a form whose page had to be left. See `web.saved_forms`."""

    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    key = models.CharField(max_length=32, unique=True)  # Each opening of a form's page has its own key.
    path = models.CharField(max_length=100)  # The page at this path shows the form again.
    ciphertext = models.TextField()  # The form's variables may hold credentials.
    saved_at = models.DateTimeField(default=timezone.now, db_index=True, db_column="kept_at")

    class Meta:
        db_table = "web_keptform"

    def __str__(self) -> str:
        return self.path
