from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe
from django_htmx.http import HTMX_STOP_POLLING

from berth.errors import Forbidden
from jobs.controls import job_cancel, may_control
from jobs.models import Job
from jobs.states import State
from web.access import PageRequest, signed_in

PAGE_SIZE = 25


@signed_in
@require_safe
def job_list(request: PageRequest) -> HttpResponse:
    everyones = request.GET.get("owner") == "all"
    state = request.GET.get("state") if request.GET.get("state") in State.values else ""
    jobs = Job.objects.visible_to(request.user).defer("command", "env", "forecast").order_by("-pk")
    if not everyones:
        jobs = jobs.filter(user=request.user)
    if state:
        jobs = jobs.filter(state=state)
    page = Paginator(jobs, PAGE_SIZE).get_page(request.GET.get("page"))
    context = {"page": page, "everyones": everyones, "state": state, "states": State.choices}
    return render(request, "web/job/table.html" if request.htmx else "web/jobs.html", context)


@signed_in
@require_safe
def job_page(request: PageRequest, id: int) -> HttpResponse:
    job = _visible_job(request, id)
    context = {
        "job": job,
        "attempts": list(job.attempts.defer("manifest", "holds").reverse()),
        "workers": range(job.nodes),
        "may_cancel": not job.finished and job.state != State.STOPPING and may_control(request.user, job),
    }
    if request.htmx:
        return render(request, "web/job/live.html", context, status=HTMX_STOP_POLLING if job.finished else 200)
    return render(request, "web/job.html", context)


@signed_in
@require_POST
def cancel(request: PageRequest, id: int) -> HttpResponse:
    try:
        job_cancel(job=_visible_job(request, id), by=request.user)
    except Forbidden as error:
        return render(request, "403.html", {"exception": error.message}, status=error.status)
    return redirect("job", id=id)


def _visible_job(request: PageRequest, id: int) -> Job:
    return get_object_or_404(Job.objects.visible_to(request.user), pk=id)
