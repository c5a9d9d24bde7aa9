from math import ceil
from typing import Any

from django.db import migrations


def replace_zeros(apps: Any, schema_editor: Any) -> None:
    """0 cards beside cores or memory is no longer valid. Each such quota goes on allowing the same cores and memory."""
    for model, prefix in (("ProjectQuota", ""), ("ProjectQuota", "member_"), ("MemberQuota", "")):
        devices, cores, memory = (prefix + name for name in ("devices", "cores", "memory_mib"))
        quotas = apps.get_model("quotas", model).objects.exclude(device_type__sharing="")
        is_projects_own = model == "ProjectQuota" and not prefix
        for pk, percent, mib in quotas.filter(**{devices: 0}).values_list("pk", cores, memory):
            if percent:
                # A project's omitted memory follows from its devices, so it was none.
                kept = {memory: mib or 0} if is_projects_own else {}
                quotas.filter(pk=pk).update(**{devices: ceil(percent / 100)}, **kept)
            elif percent is None and mib and is_projects_own:
                quotas.filter(pk=pk).update(cores=0)
            elif percent is None and mib:
                quotas.filter(pk=pk).update(**{devices: None})


class Migration(migrations.Migration):
    dependencies = [("quotas", "0002_indexes")]

    operations = [migrations.RunPython(replace_zeros, migrations.RunPython.noop)]
