"""Saves and deletes job templates."""

from typing import Any

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.models import Project, User
from accounts.selectors import get_membership, is_manager
from core.errors import Conflict, Forbidden, InvalidField
from jobs.credentials import fields_to_store
from jobs.models import JobTemplate

MAX_TEMPLATES = 200


@transaction.atomic
def template_save(
    *, user: User, name: str, job: dict[str, Any], shared: bool = False, replace: bool = False
) -> JobTemplate:
    """A name is unique among a project's shared templates, and among a member's own in that project."""
    project = get_membership(user, job["project"]).project
    Project.objects.select_for_update().get(pk=project.pk)  # MySQL has no partial unique index for the names.
    peers = project.templates.filter(shared=True) if shared else project.templates.filter(shared=False, user=user)
    template = peers.filter(name__iexact=name).first()
    if template is None:
        if user.templates.count() >= MAX_TEMPLATES:
            most = {"most": MAX_TEMPLATES}
            raise InvalidField("name", _("You can keep %(most)s templates. Delete one first.") % most)
        template = JobTemplate(project=project, user=user, shared=shared)
    else:
        _check_change(user, template)
        if not replace:
            raise Conflict("template_exists", _("There is a template named %(name)s already.") % {"name": name})
    template.name, template.user, template.updated_at = name, user, timezone.now()
    template.job = fields_to_store({key: value for key, value in job.items() if key != "project"})
    template.save()
    return template


def template_delete(*, template: JobTemplate, by: User) -> None:
    _check_change(by, template)
    template.delete()


def _check_change(user: User, template: JobTemplate) -> None:
    if not (template.user_id == user.pk or is_manager(user, template.project)):
        message = _("Only its author or a manager of the project can change the template %(name)s.")
        raise Forbidden("not_yours", message % {"name": template.name})
