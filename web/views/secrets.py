from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_post_parameters, sensitive_variables
from django.views.decorators.http import require_http_methods, require_POST

from accounts.api import SecretBody
from accounts.secrets import secret_delete, secret_set
from core.api.problems import errors_by_field
from core.errors import InvalidField
from web.access import PageRequest, signed_in


@sensitive_post_parameters()
@signed_in
@require_http_methods(["GET", "HEAD", "POST"])
def secret_list(request: PageRequest) -> HttpResponse:
    name, errors = request.GET.get("name", ""), {}
    if request.method == "POST":
        name = request.POST.get("name", "").strip()
        if not (errors := _save(request, name)):
            messages.success(request, _("The secret %(name)s is saved.") % {"name": name})
            return redirect("secrets")
    context = {"secrets": request.user.secrets.defer("ciphertext"), "name": name, "errors": errors}
    return render(request, "web/secrets.html", context)


@signed_in
@require_POST
def delete(request: PageRequest, name: str) -> HttpResponse:
    secret_delete(secret=get_object_or_404(request.user.secrets, name=name))
    messages.success(request, _("The secret %(name)s is deleted.") % {"name": name})
    return redirect("secrets")


@sensitive_variables()
def _save(request: PageRequest, name: str) -> dict[str, str]:
    """Returns the errors by field."""
    # Browsers send every line end as \r\n, which would spoil an SSH key.
    body = SecretBody(data={"value": request.POST.get("value", "").replace("\r\n", "\n")})
    if not body.is_valid():
        return errors_by_field(body.errors)
    try:
        secret_set(user=request.user, name=name, **body.validated_data)
    except InvalidField as error:
        return {error.field: error.message}
    return {}
