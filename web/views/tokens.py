from typing import Any

from django.conf import settings
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods, require_POST

from accounts.api import TokenBody
from accounts.tokens import token_create, token_revoke
from core.api.problems import errors_by_field
from core.errors import Conflict, InvalidField
from core.idempotency.decorators import shown_once
from web.access import PageRequest, signed_in


@signed_in
@require_http_methods(["GET", "HEAD", "POST"])
def token_list(request: PageRequest) -> HttpResponse:
    # No redirect after creating: the next request would have to be able to read the secret.
    outcome = _create(request) if request.method == "POST" else {}
    tokens = request.user.tokens.with_confirmation()
    context = {
        "tokens": tokens,
        "pausing": next((token for token in tokens if token.pauses_at), None),  # All pause at the same time.
        "default_days": settings.BERTH_TOKEN_DAYS,
        "grace_days": settings.BERTH_PROVIDER_GRACE_DAYS,
    }
    page = render(request, "web/tokens.html", context | outcome)
    return shown_once(page) if "secret" in outcome else page


@signed_in
@require_POST
def revoke(request: PageRequest, id: int) -> HttpResponse:
    token_revoke(token=get_object_or_404(request.user.tokens, pk=id))
    messages.success(request, _("The token is revoked."))
    return redirect("tokens")


def _create(request: PageRequest) -> dict[str, Any]:
    typed = {name: text for name in ("name", "days") if (text := request.POST.get(name))}
    body = TokenBody(data=typed)
    if not body.is_valid():
        return {"typed": typed, "errors": errors_by_field(body.errors)}
    try:
        return {"secret": token_create(user=request.user, **body.validated_data)[1]}
    except InvalidField as error:
        return {"typed": typed, "errors": {error.field: error.message}}
    except Conflict as error:
        messages.warning(request, error.message)
        return {"typed": typed}
