"""The ranked list of the running jobs that keep others waiting."""

from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import render

from jobs.models import JobImpact
from web.access import PageRequest, signed_in

PAGE_SIZE = 25


@signed_in("GET")
def impact_list(request: PageRequest) -> HttpResponse:
    impacts = JobImpact.objects.controlled_by(request.user).ranked()
    context = {"page": Paginator(impacts, PAGE_SIZE).get_page(request.GET.get("page"))}
    return render(request, "web/impact/live.html" if request.htmx else "web/impacts.html", context)
