import hashlib

from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods, require_POST

from accounts.models import User
from berth.errors import BerthError, InvalidField
from jobs.models import Job
from jobs.spec import JobSpec
from jobs.submission import job_submit
from planning.reasons import Verdict
from web.access import PageRequest, signed_in
from web.form.draft import Draft
from web.form.page import form_page


@signed_in
@require_http_methods(["GET", "HEAD", "POST"])
def new_job(request: PageRequest) -> HttpResponse:
    if request.method != "POST":
        draft = Draft.following(Job.objects.visible_to(request.user).filter(user=request.user).order_by("pk").last())
        return render(request, "web/new_job.html", form_page(request.user, draft))

    draft, notice = Draft({**request.POST.dict(), "attempted": "1"}), ""
    if spec := draft.job_spec():
        try:
            return redirect("job", id=_submit(request.user, spec, draft).pk)
        except InvalidField as error:
            draft.add_error(error.field, error.message)
        except BerthError as error:
            notice = error.message
    context = {**form_page(request.user, draft), "not_submitted": True, "notice": notice}
    return render(request, "web/new_job.html", context)


# It changes nothing, and so can hand a fresh CSRF token to a form left open while its user signed in again.
@csrf_exempt
@signed_in
@require_POST
def preview(request: PageRequest) -> HttpResponse:
    draft = Draft(request.POST.dict())
    if draft.get("attempted"):
        draft.job_spec()  # Each error stays at its field until it is put right.
    return render(request, "web/form/live.html", form_page(request.user, draft))


def _submit(user: User, spec: JobSpec, draft: Draft) -> Job:
    # With the job in the key, a form that was gone back to and changed makes a new job.
    key = hashlib.sha256(f"{draft.key}:{spec!r}".encode()).hexdigest()
    was_warned = draft.get("seenVerdict") == Verdict.WILL_QUEUE
    return job_submit(user=user, spec=spec, idempotency_key=key, may_queue=was_warned)
