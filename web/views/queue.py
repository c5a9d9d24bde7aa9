from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from jobs.lists.queue import QueueItem, QueueListing
from web.access import PageRequest, signed_in

PAGE_SIZE = 50


@signed_in
@require_safe
def queue(request: PageRequest) -> HttpResponse:
    device_type = request.GET.get("deviceType", "")[:150]
    line = QueueListing(request.user, device_type=device_type)
    page = Paginator[QueueItem](line, PAGE_SIZE).get_page(request.GET.get("page"))  # type: ignore[arg-type]
    context = {"line": line, "page": page, "device_type": device_type}
    return render(request, "web/queue/live.html" if request.htmx else "web/queue.html", context)
