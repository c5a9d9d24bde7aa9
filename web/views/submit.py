import hashlib
from typing import Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from accounts.models import User
from berth.errors import BerthError, InvalidField
from jobs.api.bodies import body_of
from jobs.forecasting.preview import manifest_preview
from jobs.lists.finding import Listing
from jobs.models import Job, JobTemplate
from jobs.private_variables import Copy
from jobs.spec import JobSpec
from jobs.submission import job_submit
from jobs.wording import sentence
from planning.reasons import Verdict
from web.access import PageRequest, signed_in
from web.form.draft import Draft
from web.form.page import form_page
from web.views.jobs import visible_job

# Their sections are folded, so the user would repeat them unawares.
_NOT_CARRIED_OVER = ("dependencies", "arrayIndices", "arrayMaxRunning")


@signed_in
@require_http_methods(["GET", "HEAD", "POST"])
def new_job(request: PageRequest) -> HttpResponse:
    if request.method != "POST":
        draft = Draft.following(next(iter(Listing(request.user, user=request.user.username).page(1).jobs), None))
        for name in _NOT_CARRIED_OVER:
            draft.values.pop(name, None)
        if request.GET.get("project", draft.get("project")) != draft.get("project"):
            draft.forget_volumes()
        draft.values |= {name: request.GET[name] for name in ("project", "deviceType") if name in request.GET}
        return whole_page(request, form_page(request.user, draft))

    draft, refusal = Draft.posted(request.POST), None
    draft.values["attempted"] = "1"
    if spec := draft.job_spec():
        try:
            job = _submit(request.user, spec, draft)
            return redirect(f"{reverse('jobs')}?array={job.pk}") if job.array_id else redirect("job", id=job.pk)
        except BerthError as error:
            refusal = error
    page = form_page(request.user, draft)  # It meets the same objections, and puts each at its field.
    at_its_field = isinstance(refusal, InvalidField) and refusal.field in draft.errors
    notice = refusal.message if refusal and not at_its_field else ""
    return whole_page(request, {**page, "not_submitted": True, "notice": notice})


# It changes nothing, and so can hand a fresh CSRF token to a form left open while its user signed in again.
@csrf_exempt
@signed_in
@require_POST
def preview(request: PageRequest) -> HttpResponse:
    draft = Draft.posted(request.POST)
    if draft.get("attempted"):
        draft.job_spec()  # Each error stays at its field until it is put right.
    return render(request, "web/form/live.html", form_page(request.user, draft))


@signed_in
@require_safe
def clone(request: PageRequest, id: int) -> HttpResponse:
    original = visible_job(request, id)
    return _filled_in(request, body_of(original, by=request.user), original=original)


@signed_in
@require_safe
def from_template(request: PageRequest, id: int) -> HttpResponse:
    template = get_object_or_404(JobTemplate.objects.visible_to(request.user), pk=id)
    return _filled_in(request, template.copy_for(request.user), template=template)


def _filled_in(request: PageRequest, copy: Copy, **source: Job | JobTemplate) -> HttpResponse:
    page = form_page(request.user, Draft.of_body(copy.body))
    return whole_page(request, {**page, **source, "left_out": [sentence(note) for note in copy.notes]})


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
    return render(request, "web/new_job.html", {**context, "templates": templates})


def _submit(user: User, spec: JobSpec, draft: Draft) -> Job:
    # With the job in the key, a form that was gone back to and changed makes a new job.
    key = hashlib.sha256(f"{draft.key}:{spec!r}".encode()).hexdigest()
    was_warned = draft.get("seenVerdict") == Verdict.WILL_QUEUE
    return job_submit(user=user, spec=spec, idempotency_key=key, may_queue=was_warned)
