import hashlib
from functools import partial
from typing import Any

from django.http import HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from accounts.models import User
from core.errors import BerthError, InvalidField
from core.units import format_list
from jobs.actions.submit import job_submit
from jobs.credentials import JobCopy
from jobs.lists.filters import JobListing
from jobs.manifest_preview import manifest_preview
from jobs.messages import reason_message
from jobs.models import Job, JobTemplate
from jobs.spec import JobSpec
from jobs.spec.serializers import copy_job_body
from planning.reasons import Verdict
from web.access import PageRequest, signed_in
from web.form.draft import Draft
from web.form.page import form_page
from web.saved_forms import form_restore, sign_origin
from web.views.jobs import visible_job

# The user would repeat these fields without noticing, or with a size or a command that they were not meant for.
_NOT_CARRIED_OVER = ("cpu", "memory", "sharedMemory", "dependencies", "arrayIndices", "arrayMaxRunning")
_OF_A_SCRIPT = ("command", "batch.system", "batch.tasksPerNode", "batch.arguments")


@signed_in
@require_http_methods(["GET", "HEAD", "POST"])
def new_job(request: PageRequest) -> HttpResponse:
    if request.method != "POST":
        return form_restore(request, partial(_as_it_was_left, request)) or _after_the_last_job(request)

    draft, refusal = Draft.posted(request.POST), None
    draft.values["attempted"] = "1"
    if draft.lacks_node_count():
        refusal = BerthError("size_not_seen", _("Check the number of nodes, and submit again."))
    elif spec := draft.job_spec():
        try:
            job = _submit(request.user, spec, draft)
            return redirect(f"{reverse('jobs')}?array={job.pk}") if job.array_id else redirect("job", id=job.pk)
        except BerthError as error:
            refusal = error
    page = form_page(request.user, draft)  # This finds the same errors, and shows each at its field.
    at_its_field = isinstance(refusal, InvalidField) and refusal.field in draft.errors
    notice = refusal.message if refusal and not at_its_field else ""
    return whole_page(request, {**page, "not_submitted": True, "notice": notice})


def _after_the_last_job(request: PageRequest) -> HttpResponse:
    last = next(iter(JobListing(request.user, user=request.user.username, fold_arrays=True).page(1).jobs), None)
    draft = Draft.following(last)
    names = (*_OF_A_SCRIPT, *_NOT_CARRIED_OVER) if draft.get("batch.system") else _NOT_CARRIED_OVER
    not_carried_over = draft.drop(names)
    if request.GET.get("project", draft.get("project")) != draft.get("project"):
        draft.forget_volumes()
    draft.values |= {name: request.GET[name] for name in ("project", "deviceType") if name in request.GET}
    return whole_page(request, {**form_page(request.user, draft), "last": last, "not_carried_over": not_carried_over})


def _as_it_was_left(request: PageRequest, form: QueryDict) -> HttpResponse:
    return whole_page(request, {**form_page(request.user, _rechecked(form)), "pasted": form.get("script", "")})


def _rechecked(form: QueryDict) -> Draft:
    draft = Draft.posted(form)
    if draft.get("attempted"):
        draft.job_spec()  # Each error stays at its field until it is corrected.
    return draft


# The view changes nothing, so it can give a fresh CSRF token to a form that was open while its user signed in again.
@csrf_exempt
@signed_in
@require_POST
def preview(request: PageRequest) -> HttpResponse:
    return render(request, "web/form/live.html", form_page(request.user, _rechecked(request.POST)))


@signed_in
@require_safe
def clone(request: PageRequest, id: int) -> HttpResponse:
    original = visible_job(request, id)
    return _filled_in(request, copy_job_body(original, by=request.user), original.user, original=original)


@signed_in
@require_safe
def from_template(request: PageRequest, id: int) -> HttpResponse:
    template = get_object_or_404(JobTemplate.objects.visible_to(request.user), pk=id)
    return _filled_in(request, template.copy_for(request.user), template.user, template=template)


def _filled_in(request: PageRequest, copy: JobCopy, author: User | None, **source: Job | JobTemplate) -> HttpResponse:
    draft = Draft.from_body(copy.body)
    notes = [reason_message(note) for note in copy.notes]
    if author != request.user and (asked := draft.drop_secrets(request.user.secrets.values_list("name", flat=True))):
        message = _("It asks for your secrets %(names)s. Someone else wrote it, so read it before you select them.")
        notes.append(message % {"names": format_list(asked)})
    draft.set_notes("leftOut", notes)
    return whole_page(request, {**form_page(request.user, draft), **source})


@signed_in
@require_POST
def preview_yaml(request: PageRequest) -> HttpResponse:
    draft = Draft.posted(request.POST)
    if spec := draft.job_spec():
        try:
            return render(request, "web/form/yaml.html", {"manifest": manifest_preview(user=request.user, spec=spec)})
        except BerthError as error:
            draft.add_error(error.field if isinstance(error, InvalidField) else "", error.message)
    return render(request, "web/form/yaml.html", {"problems": draft.problems()})


def whole_page(request: PageRequest, context: dict[str, Any]) -> HttpResponse:
    templates = JobTemplate.objects.visible_to(request.user).defer("job")
    origin = sign_origin(user=request.user, path=reverse("new-job"))
    return render(request, "web/new_job.html", {**context, "templates": templates, "origin": origin})


def _submit(user: User, spec: JobSpec, draft: Draft) -> Job:
    # The key includes the job, so a user who goes back and changes the form gets a new job.
    key = hashlib.sha256(f"{draft.key}:{spec!r}".encode()).hexdigest()
    was_warned = draft.get("seenVerdict") == Verdict.WILL_QUEUE
    return job_submit(user=user, spec=spec, idempotency_key=key, may_queue=was_warned).job
