from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _

from accounts.selectors import managed_projects
from core.api.problems import field_errors
from core.errors import BerthError, Conflict, Forbidden
from jobs.actions.templates import template_delete, template_save
from jobs.api.templates import TemplateNaming
from jobs.models import JobTemplate
from jobs.spec.serializers import ForecastBody, build_template_body
from web.access import PageRequest, signed_in
from web.form.draft import Draft


@signed_in("GET")
def template_list(request: PageRequest) -> HttpResponse:
    context = {
        "templates": JobTemplate.objects.visible_to(request.user),
        "managed": set(managed_projects(request.user).values_list("pk", flat=True)),
    }
    return render(request, "web/templates.html", context)


@signed_in("POST")
def save(request: PageRequest) -> HttpResponse:
    """Renders only the dialog's outcome, so that the form itself stays as it is."""
    draft = Draft.from_post(request.POST)
    name, shared = draft.get("templateName"), bool(draft.get("templateShared"))
    # "Replace it" applies only to the template that it was offered for.
    target = f"{draft.get('project')} {shared} {name}"
    naming = TemplateNaming(data={"name": name, "shared": shared, "replace": draft.get("templateReplace") == target})
    outcome: dict[str, object]
    if not naming.is_valid():
        outcome = {"error": next(field_errors(naming.errors))["message"]}
    elif spec := draft.job_spec(ForecastBody):
        try:
            saved = template_save(user=request.user, job=build_template_body(spec), **naming.validated_data)
            outcome = {"saved": saved}
        except BerthError as error:
            outcome = {"error": error.message, "replaceable": target if isinstance(error, Conflict) else ""}
    else:
        outcome = {"problems": draft.problems()}
    return render(request, "web/form/template_outcome.html", outcome)


@signed_in("POST")
def delete(request: PageRequest, id: int) -> HttpResponse:
    template = get_object_or_404(JobTemplate.objects.visible_to(request.user), pk=id)
    try:
        template_delete(template=template, by=request.user)
    except Forbidden as error:
        messages.warning(request, error.message)
    else:
        messages.success(request, _("The template %(name)s is deleted.") % {"name": template.name})
    return redirect("templates")
