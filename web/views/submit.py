"""The submit form's views. The form is filled in from the last job, a clone, a template, a script or a job file."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import PurePath
from typing import Any

from django.contrib import messages
from django.http import HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views.decorators.csrf import csrf_exempt

from accounts.models import User
from core.errors import BerthError, InvalidField
from core.units import format_list
from jobs.actions.copies import build_clone, build_resume
from jobs.actions.submit import job_submit
from jobs.credentials import JobCopy
from jobs.importing.device_types import load_open_types
from jobs.importing.job_file import parse_job_file
from jobs.importing.results import ParseError, ParseResult, parse_error
from jobs.importing.script import MAX_SCRIPT_BYTES, parse_script
from jobs.lifecycle.resumes import CannotResume
from jobs.lists.filters import JobListing
from jobs.manifest_preview import manifest_preview
from jobs.messages import reason_message
from jobs.models import Job, JobTemplate, RunOn
from jobs.spec import JobSpec
from jobs.spec.commands import find_relative_file
from planning.reasons import Reason, Verdict
from web.access import PageRequest, signed_in
from web.form.draft import Draft, size_key
from web.form.fields import FIELDS, KEPT_WITH_A_SCRIPT
from web.form.page import form_page
from web.saved_forms import form_restore, sign_origin
from web.views.interactive import redirect_to_session
from web.views.jobs import visible_job

# A new form starts from the last job without these fields, which the user would otherwise repeat unawares.
_NOT_CARRIED_OVER = (
    "cpu",
    "memory",
    "sharedMemory",
    "codeSnapshot",
    "dependencies",
    "sweep",
    "arrayIndices",
    "arrayMaxRunning",
)
_SCRIPT_FIELDS = ("command", "requeue", "emailOn", *(name for name in FIELDS if name.startswith("batch.")))
_SESSION_FIELDS = ("name", "application", "idleTimeoutSeconds", "tensorboardJobs", "timeLimitSeconds")
_RECENT_JOBS = 10  # The last job that was no session is looked for among these.
_JOB_FILES = (".yaml", ".yml", ".json")
_KEPT = ("project", "deviceType", "image", "codeSnapshot")
_KEPT_WITH_A_SCRIPT = (*_KEPT, *KEPT_WITH_A_SCRIPT, "volumesNamed")


@signed_in("GET", "POST")
def new_job(request: PageRequest) -> HttpResponse:
    if request.method != "POST":
        return form_restore(request, partial(_render_saved_form, request)) or _render_from_last_job(request)

    draft, refusal = Draft.from_post(request.POST), None
    draft.values["attempted"] = "1"
    wanted = draft.as_session(launch) if (launch := draft.values.pop("launch", "")) else draft
    if draft.lacks_node_count():
        refusal = BerthError("size_not_seen", _("Check the number of nodes, and submit again."))
    elif spec := wanted.job_spec():
        try:
            return _redirect_to_new_job(_submit(request.user, spec, wanted))
        except BerthError as error:
            refusal = error
    if wanted is not draft:  # The form keeps its command, and does not ask for one.
        draft.errors, draft.values["attempted"] = wanted.errors, ""
    if wanted.get("application") and isinstance(refusal, InvalidField):
        draft.add_error(refusal.field, refusal.message)
    page = form_page(request.user, draft)  # This finds the same errors, and shows each at its field.
    at_its_field = isinstance(refusal, InvalidField) and refusal.field in draft.errors
    notice = refusal.message if refusal and not at_its_field else ""
    return _render_page(request, {**page, "not_submitted": True, "notice": notice})


def _redirect_to_new_job(job: Job) -> HttpResponse:
    if job.application:
        return redirect_to_session(job)
    return redirect(f"{reverse('jobs')}?array={job.pk}") if job.array_id else redirect("job", id=job.pk)


def _render_from_last_job(request: PageRequest) -> HttpResponse:
    recent = JobListing(request.user, user=request.user.username, fold_arrays=True).page(_RECENT_JOBS).jobs
    last = next((job for job in recent if not job.application), recent[0] if recent else None)
    draft = Draft.from_job(last)
    if last and last.application:
        draft.drop(_SESSION_FIELDS)
    names = (*_SCRIPT_FIELDS, *_NOT_CARRIED_OVER) if draft.get("batch.system") else _NOT_CARRIED_OVER
    not_carried_over = draft.drop(names)
    if request.GET.get("project", draft.get("project")) != draft.get("project"):
        draft.forget_volumes()
    draft.values |= {name: request.GET[name] for name in ("project", "deviceType") if name in request.GET}
    return _render_form(request, draft, last=last, not_carried_over=not_carried_over)


def _render_saved_form(request: PageRequest, form: QueryDict) -> HttpResponse:
    return _render_form(request, _rechecked(form), pasted=form.get("script", ""))


def _rechecked(form: QueryDict) -> Draft:
    draft = Draft.from_post(form)
    if draft.get("attempted"):
        draft.job_spec()  # Each error stays at its field until it is corrected.
    return draft


# The view changes nothing, so it can give a fresh CSRF token to a form that was open while its user signed in again.
@csrf_exempt
@signed_in("POST")
def preview(request: PageRequest) -> HttpResponse:
    return render(request, "web/form/live.html", form_page(request.user, _rechecked(request.POST)))


@signed_in("GET")
def clone(request: PageRequest, id: int) -> HttpResponse:
    original = visible_job(request, id)
    new = build_clone(original, by=request.user, changes={})
    return _render_copy(request, new.copy, original.user, new.notes, original=original)


@signed_in("GET")
def resume(request: PageRequest, id: int) -> HttpResponse:
    """The link on an array's bar has `array` in its query. Without that, the array's first job is resumed alone."""
    original = visible_job(request, id)
    try:
        new = build_resume(original, by=request.user, changes={}, alone="array" not in request.GET)
    except CannotResume as error:
        messages.warning(request, error.message)
        return redirect("job", id=id)
    return _render_copy(request, new.copy, original.user, new.notes, original=original, is_resume=True)


@signed_in("GET")
def from_template(request: PageRequest, id: int) -> HttpResponse:
    template = get_object_or_404(JobTemplate.objects.visible_to(request.user), pk=id)
    return _render_copy(request, template.copy_for(request.user), template.user, template=template)


def _render_copy(
    request: PageRequest, copy: JobCopy, author: User | None, changes: Sequence[Reason] = (), **source: Any
) -> HttpResponse:
    draft = Draft.from_body(copy.body)
    notes = [reason_message(note) for note in (*copy.notes, *changes)]
    if author != request.user and (asked := draft.drop_secrets(request.user.secrets.values_list("name", flat=True))):
        message = _("It asks for your secrets %(names)s. Someone else wrote it, so read it before you select them.")
        notes.append(message % {"names": format_list(asked)})
    draft.set_notes("leftOut", notes)
    return _render_form(request, draft, **source)


@signed_in("GET", "POST")
def import_file(request: PageRequest) -> HttpResponse:
    if request.method != "POST":
        return redirect("new-job")
    before, pasted = Draft.from_post(request.POST), request.POST.get("script", "")
    try:
        imported, keeping = _parse_upload(request, pasted)
    except ParseError as error:
        return _render_form(request, before, import_problems=error.problems, pasted=pasted)
    draft = before.with_imported(imported.job, keeping=keeping)
    draft.values["imported"] = "1"
    notes: list[object] = [*imported.warnings]
    if folder := imported.job.get("code"):
        notes.append(_("A browser cannot fetch the folder %(path)s. Drop it on this page.") % {"path": folder})
    if imported.job.get("batch", {}).get("runOn") == RunOn.FIRST_NODE and draft.drop(["framework"]):
        notes.append(_("The script starts its own tasks, so the framework that was selected is left out."))
    has_code = draft.get("codeSnapshot") or draft.get("gitRepository")
    if imported.job.get("batch") and not has_code and (path := find_relative_file(imported.job["command"])):
        notes.append(
            _("The script names %(path)s. Unless the image has it, drop its folder on this page.") % {"path": path}
        )
    draft.set_notes("importWarnings", notes)
    _mark_size_as_shown(request.user, draft)
    return _render_form(request, draft)


def _parse_upload(request: PageRequest, pasted: str) -> tuple[ParseResult, tuple[str, ...]]:
    """Returns the imported job, and the form's fields that keep their values unless the job sets them."""
    file = request.FILES.get("scriptFile")
    if bool(file) == bool(pasted.strip()):
        raise parse_error(None, _("Give either the script's text or a file."))
    read = partial(parse_script, open_types=load_open_types(request.user))
    if file is None:
        return read(pasted), _KEPT_WITH_A_SCRIPT
    name, content = PurePath(file.name or ""), file.read(MAX_SCRIPT_BYTES + 1)
    is_job_file = name.suffix.lower() in _JOB_FILES
    imported = parse_job_file(content) if is_job_file else read(content)
    imported.job.setdefault("name", name.stem)
    return imported, _KEPT if is_job_file else _KEPT_WITH_A_SCRIPT


def _mark_size_as_shown(user: User, draft: Draft) -> None:
    """Keeps the imported size. The form would otherwise move it to the nearest on offer, and so run another job."""
    page = form_page(user, Draft(dict(draft.values)))
    if "card" in page:
        devices = draft.count("devicesPerNode", 1 if page["card"].has_devices else 0)
        draft.values["devicesPerNode"] = str(devices)
        draft.values["shown"] = size_key(page["project"], page["card"].name, draft.get("kind"), devices)


@signed_in("POST")
def preview_yaml(request: PageRequest) -> HttpResponse:
    draft = Draft.from_post(request.POST)
    if spec := draft.job_spec():
        try:
            return render(request, "web/form/yaml.html", {"manifest": manifest_preview(user=request.user, spec=spec)})
        except BerthError as error:
            draft.add_error(error.field if isinstance(error, InvalidField) else "", error.message)
    return render(request, "web/form/yaml.html", {"problems": draft.problems()})


def _render_form(request: PageRequest, draft: Draft, **context: Any) -> HttpResponse:
    return _render_page(request, form_page(request.user, draft) | context)


def _render_page(request: PageRequest, context: dict[str, Any]) -> HttpResponse:
    templates = JobTemplate.objects.visible_to(request.user).defer("job")
    origin = sign_origin(user=request.user, path=reverse("new-job"))
    return render(request, "web/new_job.html", {**context, "templates": templates, "origin": origin})


def _submit(user: User, spec: JobSpec, draft: Draft) -> Job:
    # The key includes the job, so a user who goes back and changes the form gets a new job.
    key = hashlib.sha256(f"{draft.key}:{spec!r}".encode()).hexdigest()
    seen = draft.get("seenVerdict")
    was_warned = seen in (Verdict.WILL_QUEUE, Verdict.UNKNOWN) or bool(seen and draft.get("seenPartOfArray"))
    return job_submit(user=user, spec=spec, idempotency_key=key, may_queue=was_warned).job
