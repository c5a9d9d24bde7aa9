from typing import Any

from django.core.exceptions import ValidationError
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from accounts.models import Project, User
from accounts.selectors import require_manager
from core.api.serializers import RequestSerializer, ResponseSerializer
from core.api.views import APIView, ConditionalView
from core.errors import InvalidField
from core.idempotency.decorators import idempotent
from quotas.api.fields import AllowanceField
from quotas.api.standings import Raise, own_project
from quotas.models import QuotaRaise
from quotas.raises import raise_delete, raise_save, raises_seen

_FIELDS = {
    "membership": "user",
    "device_type": "deviceType",
    "devices": "amount",
    "cores": "amount.cores",
    "memory_mib": "amount.memory",
    "ends_at": "endsAt",
}


class RaiseList(ResponseSerializer):
    results = Raise(many=True)


class RaiseBody(RequestSerializer):
    user = serializers.CharField(
        required=False, allow_null=True, help_text="Omitted: the project's own limit, which needs an administrator."
    )
    deviceType = serializers.CharField()
    amount = AllowanceField(help_text="What to add. Omitted cores and memory follow from the devices.")
    endsAt = serializers.DateTimeField()
    reason = serializers.CharField(max_length=200, default="", allow_blank=True)


def raise_of_body(*, project: Project, fields: dict[str, Any], by: User) -> QuotaRaise:
    """Stores what a RaiseBody has read. Errors name that body's fields."""
    require_manager(by, project)
    quota = project.quotas.filter(device_type__name=fields["deviceType"]).first()
    if quota is None:
        raise InvalidField("deviceType", _("This type is closed to the project."))
    new = QuotaRaise(project=project, device_type=quota.device_type, ends_at=fields["endsAt"], reason=fields["reason"])
    new.allowance = fields["amount"]
    if name := fields.get("user"):
        new.membership = project.memberships.filter(user__username=name).first()
        if new.membership is None:
            message = _("%(user)s is not a member of %(project)s.") % {"user": name[:150], "project": project}
            raise InvalidField("user", message)
    try:
        raise_save(quota_raise=new, by=by)
    except ValidationError as error:
        field, messages = next(iter(error.message_dict.items()))
        raise InvalidField(_FIELDS.get(field, field), " ".join(messages)) from None
    return new


class RaiseListView(APIView):
    @extend_schema(operation_id="raises_list", responses=RaiseList)
    def get(self, request: Request, project: str) -> Response:
        """The raises in force: the project's and the caller's own, and for managers every member's."""
        raises = raises_seen(project=own_project(request, project), by=caller(request))
        return Response(RaiseList({"results": raises}).data)

    @idempotent
    @extend_schema(operation_id="raises_create", request=RaiseBody, responses={201: Raise})
    def post(self, request: Request, project: str) -> Response:
        """For managers: add to a member's quota until a given time. Administrators can also add to the project's."""
        found, body = own_project(request, project), RaiseBody(data=request.data)
        body.is_valid(raise_exception=True)
        new = raise_of_body(project=found, fields=body.validated_data, by=caller(request))
        return Response(Raise(new).data, status=201)


class RaiseDetailView(ConditionalView):
    def find(self, request: Request, project: str, id: int) -> QuotaRaise:
        return get_object_or_404(raises_seen(project=own_project(request, project), by=caller(request)), pk=id)

    @extend_schema(operation_id="raises_retrieve", responses=Raise)
    def get(self, request: Request, project: str, id: int) -> Response:
        """One raise in force."""
        return Response(Raise(self.row).data)

    @extend_schema(operation_id="raises_destroy", responses={204: None})
    def delete(self, request: Request, project: str, id: int) -> Response:
        """End a raise now. No running job is stopped."""
        raise_delete(quota_raise=self.row, by=caller(request))
        return Response(status=204)
