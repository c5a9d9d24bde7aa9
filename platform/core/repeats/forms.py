"""A form that is sent twice acts once. `signed_in` applies this to every page, and `BerthAdmin` to the admin pages.

Django masks the CSRF token afresh each time it renders a page. So two posts with the same token and the same fields are
one form sent twice, and no form needs a key of its own.
"""

from collections.abc import Callable
from datetime import timedelta
from functools import partial, wraps
from typing import Any, TypeVar

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import SimpleTemplateResponse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from core.errors import Conflict
from core.repeats.receipts import run_once

R = TypeVar("R", bound=HttpResponse)

# After a double click the browser shows the second reply, so that one must have the secret too.
_SECRET_SHOWN_FOR = timedelta(minutes=1)


def acts_once(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """The view has acted if it redirects or returns a `shown_once` page. Any other reply counts as a refusal."""

    @wraps(view)
    def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # htmx posts one rendering of a form again and again, such as for previews.
        if not request.POST.get("csrfmiddlewaretoken") or request.FILES or "HX-Request" in request.headers:
            return view(request, *args, **kwargs)
        try:
            response: HttpResponse = run_once(
                key=[request.user.pk, request.get_full_path(), dict(request.POST.lists())],
                content=None,
                action=lambda: view(request, *args, **kwargs),
                record=partial(_record, request),
                replay=partial(_replay, request),
            )
        except Conflict as error:
            if error.code != "in_progress":
                raise
            messages.warning(request, error.message)
            page = request.headers.get("Referer", "")
            return HttpResponseRedirect(page if url_has_allowed_host_and_scheme(page, request.get_host()) else "/")
        return response

    return guarded


def shown_once(response: R) -> R:
    """Marks a page that shows a new secret in answer to a form, in place of a redirect."""
    vars(response)["shown_once"] = True
    return response


def _record(request: HttpRequest, response: HttpResponse) -> dict[str, Any] | None:
    if isinstance(response, HttpResponseRedirect):
        storage: Any = messages.get_messages(request)
        told = [(message.level, str(message.message), hasattr(message.message, "__html__")) for message in storage]
        storage.used = False  # Reading them would otherwise discard them.
        return {"location": response.url, "messages": told}
    if vars(response).get("shown_once"):
        return {"page": (response.render() if isinstance(response, SimpleTemplateResponse) else response).text}
    return None


def _replay(request: HttpRequest, reply: dict[str, Any], age: timedelta) -> HttpResponse:
    if "page" in reply and age < _SECRET_SHOWN_FOR:
        return HttpResponse(reply["page"])
    for level, text, is_html in reply.get("messages", ()):  # The browser dropped the first reply, with its cookie.
        messages.add_message(request, level, SafeString(text) if is_html else text)
    messages.info(request, _("This form was already sent, so nothing was done a second time."))
    return HttpResponseRedirect(reply.get("location") or request.get_full_path())
