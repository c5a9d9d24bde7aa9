import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0013_promise_outcomes"),
    ]

    operations = [
        migrations.CreateModel(
            name="JobImpact",
            fields=[
                (
                    "job",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="jobs.job",
                        verbose_name="job",
                    ),
                ),
                ("device_type", models.CharField(max_length=150, verbose_name="device type")),
                ("idle_devices", models.PositiveIntegerField(verbose_name="idle devices")),
                ("waiting_jobs", models.PositiveIntegerField(verbose_name="waiting jobs")),
                ("other_jobs", models.PositiveIntegerField()),
                ("unlimited_jobs", models.PositiveIntegerField()),
                ("score", models.FloatField()),
                ("offered_limit", models.PositiveIntegerField(null=True)),
                ("stops_at", models.DateTimeField(null=True)),
                ("starts_by", models.DateTimeField(null=True)),
                ("starting_jobs", models.PositiveIntegerField()),
            ],
            options={
                "verbose_name": "job that keeps others waiting",
                "verbose_name_plural": "jobs that keep others waiting",
            },
        ),
    ]
