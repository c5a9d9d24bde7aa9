from django.utils.translation import gettext_lazy as _
from rest_framework.permissions import BasePermission
from rest_framework.request import Request
from rest_framework.views import APIView


class IsAdministrator(BasePermission):
    message = _("Only an administrator can do this.")
    code = "administrators_only"

    def has_permission(self, request: Request, view: APIView) -> bool:
        return bool(getattr(request.user, "is_superuser", False))
