from django.db import transaction
from django.utils.translation import gettext as _

from core.audit.bulk import BulkWrite, write_with_retries
from core.audit.origin import Source, changes_from
from core.errors import Conflict
from quotas.allocations import projects_lock
from quotas.models import MemberQuota
from quotas.services import limits_changed
from quotas.sheets.plan import Plan, plan_of
from quotas.sheets.rows import Rows


def quotas_import(*, rows: Rows, fingerprint: str | None = None) -> Plan:
    """All or nothing. Given a preview's fingerprint, it makes exactly those changes or none."""
    with changes_from(Source.IMPORT):
        return write_with_retries(lambda: _attempt(rows, fingerprint))


def _attempt(rows: Rows, fingerprint: str | None) -> Plan:
    plan = plan_of(rows)
    if fingerprint not in (None, plan.fingerprint):
        raise Conflict("changed_meanwhile", _("Quotas have changed since the preview, so nothing was imported."))
    bulk, projects = BulkWrite(), {}
    for change in plan.changes:
        quota = change.quota
        project = quota.membership.project if isinstance(quota, MemberQuota) else quota.project
        projects[project.pk] = project
        if change.removes:
            bulk.delete(change.old)
        elif quota.pk:
            bulk.update(change.old, quota)
        else:
            bulk.create(quota)
    with transaction.atomic():
        projects_lock(projects)
        bulk.write()
        limits_changed(*projects.values())
    return plan
