from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("quotas", "0004_names"),
    ]

    operations = [
        migrations.AddField(
            model_name="allocation",
            name="cpu_worth",
            field=models.PositiveBigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="allocation",
            name="memory_worth",
            field=models.PositiveBigIntegerField(default=0),
        ),
    ]
