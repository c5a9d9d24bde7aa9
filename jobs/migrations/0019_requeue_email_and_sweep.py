from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0018_registries_and_idle_jobs"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="email_on",
            field=models.JSONField(blank=True, default=list, verbose_name="email on"),
        ),
        migrations.AddField(
            model_name="job",
            name="requeue",
            field=models.BooleanField(default=False, verbose_name="requeue"),
        ),
        migrations.AddField(
            model_name="job",
            name="sweep",
            field=models.JSONField(blank=True, default=list, verbose_name="sweep"),
        ),
    ]
