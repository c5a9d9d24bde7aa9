from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reservations", "0001_initial"),
    ]

    operations = [
        migrations.AlterField(
            model_name="reservation",
            name="purpose",
            field=models.CharField(
                choices=[("project", "A project"), ("maintenance", "Maintenance"), ("spares", "Spares")],
                default="project",
                max_length=16,
                verbose_name="reserved for",
            ),
        ),
    ]
