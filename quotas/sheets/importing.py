from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.db import IntegrityError, transaction
from django.utils.translation import gettext as _

from accounts.models import Project
from berth.audit.origin import Source, changes_from
from berth.errors import Conflict
from quotas.allocations import projects_lock
from quotas.services import limit_delete, limit_save
from quotas.sheets.faults import bad_file
from quotas.sheets.plan import Change, Plan, plan_of
from quotas.sheets.rows import Rows


@transaction.atomic
def quotas_import(*, rows: Rows, fingerprint: str | None = None) -> Plan:
    """All or nothing. Given a preview's fingerprint, it makes exactly those changes or none."""
    projects_lock(list(Project.objects.values_list("pk", flat=True)))
    plan = plan_of(rows)
    if fingerprint not in (None, plan.fingerprint):
        raise _changed_meanwhile()
    with changes_from(Source.IMPORT):
        for change in plan.changes:
            _store(change)
    return plan


def _store(change: Change) -> None:
    try:
        if change.removes:
            change.quota.refresh_from_db()  # The audit trail tells what it held.
            limit_delete(limit=change.quota)
        else:
            limit_save(limit=change.quota)
    except ValidationError as error:
        raise bad_file(" ".join(error.messages), change.row) from None
    except (IntegrityError, ObjectDoesNotExist):  # The admin pages do not take the lock.
        raise _changed_meanwhile() from None


def _changed_meanwhile() -> Conflict:
    return Conflict("changed_meanwhile", _("Quotas have changed since the preview, so nothing was imported."))
