import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("quotas", "0003_no_zero_beside_shares")]

    operations = [
        migrations.AlterModelTable(name="mirrorfault", table="quotas_mirrorfault"),
        migrations.RenameModel(old_name="MirrorFault", new_name="SyncProblem"),
        migrations.AlterModelOptions(
            name="quotaraise",
            options={
                "ordering": ["ends_at", "pk"],
                "verbose_name": "quota increase",
                "verbose_name_plural": "quota increases",
            },
        ),
        migrations.AlterField(
            model_name="quotaraise",
            name="membership",
            field=models.ForeignKey(
                blank=True,
                help_text="Empty: it adds to the project's own limit.",
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="raises",
                to="accounts.membership",
                verbose_name="member",
            ),
        ),
        migrations.AlterField(
            model_name="quotaraise",
            name="reason",
            field=models.CharField(
                blank=True,
                help_text="The members whom the increase concerns can see it.",
                max_length=200,
                verbose_name="reason",
            ),
        ),
    ]
