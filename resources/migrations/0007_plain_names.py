import django.core.validators
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    """Renames models and fields in Python only. Tables and columns stay as they are."""

    dependencies = [("resources", "0006_heartbeat")]

    operations = [
        migrations.AlterModelOptions("installation", {"base_manager_name": "objects"}),
        migrations.AlterModelTable("duty", "resources_duty"),
        migrations.AlterModelTable("stamp", "resources_stamp"),
        migrations.AlterModelTable("stir", "resources_stir"),
        migrations.RenameModel("Duty", "TaskState"),
        migrations.RenameModel("Stamp", "CacheVersion"),
        migrations.RenameModel("Stir", "ReconcileRequest"),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterField(
                    "cluster",
                    "max_wait_seconds",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="A job that has waited this long goes to the front, and nodes are reserved for it.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                        verbose_name="maximum wait (seconds)",
                    ),
                ),
                migrations.AlterField(
                    "taskstate",
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="task_states", to="resources.cluster"
                    ),
                ),
                migrations.RenameField("taskstate", "wanted", "run_requested"),
                migrations.AlterField(
                    "taskstate", "run_requested", models.BooleanField(db_column="wanted", default=False)
                ),
                migrations.RemoveIndex("node", "silent_nodes"),
                migrations.RenameField("node", "silent", "unreachable"),
                migrations.AlterField(
                    "node", "unreachable", models.BooleanField(db_column="silent", default=False, editable=False)
                ),
                migrations.AddIndex("node", models.Index(fields=["cluster", "unreachable"], name="silent_nodes")),
            ]
        ),
    ]
