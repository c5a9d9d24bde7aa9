from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string

from core.api.problems import problem
from core.errors import BerthError


def refusal(request: HttpRequest, error: BerthError) -> HttpResponse:
    """A problem document for the API, else a page. Neither costs a query."""
    if request.path_info.startswith("/api/"):
        return problem(error.status, error.code, error.message)
    return HttpResponse(render_to_string("web/over_limit.html", {"message": error.message}), status=error.status)
