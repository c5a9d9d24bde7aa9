from django.conf import settings
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods

from berth.api.problems import field_errors
from notices.api.preferences import NoticeSettings, NoticeSettingsBody
from notices.codes import JOB_EVENTS
from notices.preferences import preferences_of, preferences_set
from web.access import PageRequest, signed_in

_RECENT = 10


@signed_in
@require_http_methods(["GET", "HEAD", "POST"])
def notice_settings(request: PageRequest) -> HttpResponse:
    chosen, errors = dict(NoticeSettings(preferences_of(request.user)).data), {}
    if request.method == "POST":
        typed = {name: request.POST.get(name, "") for name in ("email", "language")}
        body = NoticeSettingsBody(data={**typed, "events": request.POST.getlist("events")})
        if body.is_valid():
            preferences_set(user=request.user, **body.validated_data)
            messages.success(request, _("Your choices are saved."))
            return redirect("notices")
        chosen |= body.initial_data
        errors = {each["field"].partition(".")[0]: each["message"] for each in field_errors(body.errors)}
    context = {
        "chosen": chosen,
        "errors": errors,
        "events": JOB_EVENTS,
        "email_languages": settings.LANGUAGES,
        "recent": request.user.deliveries.defer("body").order_by("-pk")[:_RECENT],
    }
    return render(request, "web/notices/settings.html", context)
