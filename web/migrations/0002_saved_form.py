import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("web", "0001_initial")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterModelTable(name="keptform", table="web_keptform"),
                migrations.AlterField(
                    model_name="keptform",
                    name="kept_at",
                    field=models.DateTimeField(db_column="kept_at", db_index=True, default=django.utils.timezone.now),
                ),
                migrations.RenameField(model_name="keptform", old_name="kept_at", new_name="saved_at"),
            ]
        ),
        migrations.RenameModel(old_name="KeptForm", new_name="SavedForm"),
    ]
