from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("accounts", "0005_suspended_tokens")]

    operations = [migrations.AlterModelManagers("user", managers=[])]
