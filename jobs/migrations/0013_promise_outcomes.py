import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0012_promises"),
        ("resources", "0010_cluster_limits"),
    ]

    operations = [
        migrations.AddField(
            model_name="startpromise",
            name="missed",
            field=models.BooleanField(default=False),
        ),
        migrations.AlterField(
            model_name="metriccounter",
            name="label",
            field=models.CharField(blank=True, max_length=32),
        ),
        migrations.CreateModel(
            name="OutcomeCount",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("hour", models.DateTimeField()),
                ("topic", models.CharField(max_length=16)),
                ("label", models.CharField(max_length=32)),
                ("count", models.PositiveIntegerField(default=0)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="resources.cluster"
                    ),
                ),
                (
                    "device_type",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="resources.devicetype"
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("cluster", "hour", "device_type", "topic", "label"), name="one_outcome_count"
                    )
                ],
            },
        ),
    ]
