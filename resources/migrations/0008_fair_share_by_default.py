import django.core.validators
from django.db import migrations, models


class Migration(migrations.Migration):
    """Changes the defaults for new clusters. Stored clusters keep their values."""

    dependencies = [
        ("resources", "0007_plain_names"),
    ]

    operations = [
        migrations.AlterField(
            model_name="cluster",
            name="max_wait_seconds",
            field=models.PositiveIntegerField(
                blank=True,
                default=1209600,
                help_text="A job that has waited this long goes to the front, and nodes are reserved for it. Empty: never.",
                null=True,
                validators=[django.core.validators.MinValueValidator(1)],
                verbose_name="maximum wait (seconds)",
            ),
        ),
        migrations.AlterField(
            model_name="cluster",
            name="ordering",
            field=models.CharField(
                choices=[
                    ("fifo", "First come, first served"),
                    ("sjf", "Shortest run first"),
                    ("hrn", "Longest wait for its run time first"),
                    ("priority", "Highest priority first"),
                    ("fair-share", "Fair share"),
                ],
                default="fair-share",
                max_length=16,
                verbose_name="order of the queue",
            ),
        ),
    ]
