from dataclasses import replace

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods

from accounts.models import Membership, Project
from berth.api.problems import field_errors
from berth.errors import InvalidField
from quotas.api import MemberQuotasBody
from quotas.members import MemberStanding, managed_projects, member_quotas_set, member_standings
from resources.models import DeviceType
from web.access import PageRequest, signed_in

PAGE_SIZE = 50
_PREFIX = "quotas."  # As the API names these fields in its errors.


@signed_in
@require_http_methods(["GET", "HEAD", "POST"])
def member_quotas(request: PageRequest) -> HttpResponse:
    projects = managed_projects(request.user)
    project = get_object_or_404(projects, name=request.GET["project"]) if "project" in request.GET else projects.first()
    if project is None:
        raise PermissionDenied
    edited, errors = None, {}
    if request.method == "POST":
        edited = get_object_or_404(project.memberships, user__username=request.POST.get("user", ""))
        if not (errors := _save(request, edited)):
            messages.success(request, _("The quotas of %(name)s are saved.") % {"name": edited.user.username})
            return redirect(request.get_full_path())
    standings = _standings(request, project)
    page = Paginator(standings, PAGE_SIZE).get_page(request.GET.get("page"))
    rows = [_row(each, request, errors if each.membership == edited else None) for each in page]
    context = {"project": project, "projects": projects, "page": page, "rows": rows, "failed": bool(errors)}
    return render(request, "web/members.html", context)


def _standings(request: PageRequest, project: Project) -> list[MemberStanding]:
    """Without the CPU-only types, which have no devices to share out."""
    counted = set(DeviceType.objects.exclude(resource="").values_list("name", flat=True))
    return [
        replace(each, quotas=quotas)
        for each in member_standings(project=project, by=request.user)
        if (quotas := [quota for quota in each.quotas if quota.device_type in counted])
    ]


def _save(request: PageRequest, membership: Membership) -> dict[str, str]:
    """Returns the errors by field."""
    typed = {name: str(text).strip() or None for name, text in request.POST.items() if name.startswith(_PREFIX)}
    body = MemberQuotasBody(data={"quotas": {name.removeprefix(_PREFIX): text for name, text in typed.items()}})
    if not body.is_valid():
        return {each["field"]: each["message"] for each in field_errors(body.errors)}
    try:
        member_quotas_set(membership=membership, by=request.user, **body.validated_data)
    except InvalidField as error:
        return {error.field: error.message}
    return {}


def _row(standing: MemberStanding, request: PageRequest, errors: dict[str, str] | None) -> dict[str, object]:
    """The row that failed keeps what was typed into it."""
    cells = []
    for quota in standing.quotas:
        name = _PREFIX + quota.device_type
        value = request.POST.get(name, "") if errors else standing.own.get(quota.device_type, "")
        cells.append({"name": name, "value": value, "quota": quota, "error": (errors or {}).get(name)})
    return {"membership": standing.membership, "cells": cells}
