from typing import Any

from django.db import migrations
from django.db.models.functions import SHA256, Left, Length


def hash_keys(apps: Any, schema_editor: Any) -> None:
    """A cookie has 32 characters. Everyone stays signed in."""
    unhashed = apps.get_model("sessions", "Session").objects.alias(length=Length("session_key")).filter(length=32)
    unhashed.update(session_key=Left(SHA256("session_key"), 40))


class Migration(migrations.Migration):
    dependencies = [("accounts", "0003_grace_period_links_and_folders"), ("sessions", "0001_initial")]

    operations = [migrations.RunPython(hash_keys, migrations.RunPython.noop)]
