import django.core.validators
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("resources", "0008_fair_share_by_default"),
    ]

    operations = [
        migrations.AddField(
            model_name="devicetype",
            name="default_cpu_millis",
            field=models.PositiveBigIntegerField(
                blank=True,
                help_text="For each device, or each job of a CPU-only type, such as 12. Empty: a device's share of its node.",
                null=True,
                validators=[django.core.validators.MinValueValidator(1)],
                verbose_name="default CPU",
            ),
        ),
        migrations.AddField(
            model_name="devicetype",
            name="default_memory_bytes",
            field=models.PositiveBigIntegerField(
                blank=True,
                help_text="For each device, or each job of a CPU-only type, such as 96Gi. Empty: a device's share of its node.",
                null=True,
                validators=[django.core.validators.MinValueValidator(1)],
                verbose_name="default memory",
            ),
        ),
        migrations.AddField(
            model_name="node",
            name="daemons",
            field=models.JSONField(default=dict),
        ),
    ]
