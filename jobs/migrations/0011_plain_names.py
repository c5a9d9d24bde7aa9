"""Renames models and fields. Their tables and columns keep their names, so the schema does not change."""

import django.utils.timezone
from django.db import migrations, models
from django.db.migrations.operations.base import Operation


def _rename_model(old: str, new: str) -> list[Operation]:
    return [migrations.AlterModelTable(old, f"jobs_{old.lower()}"), migrations.RenameModel(old, new)]


def _rename_field(model: str, old: str, new: str, field: "models.Field[object, object]") -> list[Operation]:
    return [migrations.RenameField(model, old, new), migrations.AlterField(model, new, field)]


_FIELDS = [
    *_rename_field("attempt", "holds", "assignments", models.JSONField(db_column="holds")),
    *_rename_field(
        "attempt",
        "dependents_created",
        "owned_objects_created",
        models.BooleanField(default=False, db_column="dependents_created"),
    ),
    *_rename_field(
        "attempt", "silent_since", "unreachable_since", models.DateTimeField(null=True, db_column="silent_since")
    ),
    migrations.RemoveIndex("attempt", "attempts_to_look_at"),
    *_rename_field(
        "attempt",
        "look_from",
        "reconcile_at",
        models.DateTimeField(null=True, default=django.utils.timezone.now, db_column="look_from"),
    ),
    migrations.AddIndex(
        "attempt", models.Index(fields=["cluster", "ended_at", "reconcile_at"], name="attempts_to_look_at")
    ),
    *_rename_field("log", "bookmark", "cursor", models.JSONField(default=dict, db_column="bookmark")),
    *_rename_field("log", "packed", "archived_size", models.PositiveBigIntegerField(default=0, db_column="packed")),
    migrations.RemoveIndex("log", "logs_by_stage"),
    *_rename_field("log", "kept", "archived", models.BooleanField(default=False, db_column="kept")),
    migrations.AddIndex("log", models.Index(fields=["expired", "archived", "finished_at"], name="logs_by_stage")),
    *_rename_field(
        "admissionblock",
        "met_by",
        "attempt",
        models.ForeignKey("jobs.attempt", models.CASCADE, related_name="+", db_column="met_by_id"),
    ),
    migrations.AlterField(
        "admissionblock",
        "cluster",
        models.ForeignKey("resources.cluster", models.CASCADE, related_name="admission_blocks"),
    ),
]


class Migration(migrations.Migration):
    dependencies = [("jobs", "0010_private_variables")]

    operations = [
        *_rename_model("Obstacle", "AdmissionBlock"),
        *_rename_model("Leftover", "PendingCleanup"),
        *_rename_model("FullSweep", "FullScan"),
        *_rename_model("Tally", "MetricCounter"),
        migrations.SeparateDatabaseAndState(state_operations=_FIELDS),
    ]
