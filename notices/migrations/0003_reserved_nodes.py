from typing import Any

from django.db import migrations, models


def subscribe(apps: Any, schema_editor: Any) -> None:
    """Whoever gets emails about failures also gets those about reserved nodes. Webhooks keep their events."""
    for each in apps.get_model("notices", "Preferences").objects.all():
        if "job.failed" in each.events and "job.nodes_reserved" not in each.events:
            each.events.append("job.nodes_reserved")
            each.save(update_fields=["events"])


class Migration(migrations.Migration):
    dependencies = [
        ("notices", "0002_broken_promises"),
    ]

    operations = [
        migrations.AlterField(
            model_name="delivery",
            name="event",
            field=models.CharField(
                choices=[
                    ("job.started", "A job starts after waiting"),
                    ("job.succeeded", "A job succeeds"),
                    ("job.failed", "A job fails"),
                    ("job.cancelled", "A job is cancelled"),
                    ("job.promise_broken", "A promised start cannot be kept"),
                    ("job.nodes_reserved", "A running job's nodes are about to be reserved"),
                    ("webhook.test", "Test"),
                ],
                max_length=32,
                verbose_name="event",
            ),
        ),
        migrations.RunPython(subscribe, migrations.RunPython.noop),
    ]
