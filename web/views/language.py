from django.http import HttpRequest, HttpResponse
from django.views.i18n import set_language

from web.kept_forms import form_keep, origin_of


def switch(request: HttpRequest) -> HttpResponse:
    """page.js sends the page's form along, if it has one that is worth keeping."""
    response = set_language(request)
    if origin := origin_of(request):
        response["Location"] = origin.path
        form_keep(origin=origin, form=request.POST, response=response)
    return response
