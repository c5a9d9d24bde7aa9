from typing import Any

from django.core.exceptions import ValidationError
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from accounts.models import Membership, Project, User
from accounts.selectors import require_manager, visible_projects
from core.api.views import APIView, ConditionalView
from core.errors import InvalidField
from core.idempotency.decorators import idempotent
from quotas.allocations import projects_lock
from quotas.models import QuotaRaise
from quotas.selectors import load_project_statuses
from quotas.serializers import (
    Member,
    MemberList,
    MemberQuotasBody,
    QuotaList,
    Raise,
    RaiseBody,
    RaiseList,
)
from quotas.services import increase_delete, increase_save, load_member_statuses, member_quotas_set, visible_increases


class QuotaListView(APIView):
    @extend_schema(responses=QuotaList)
    def get(self, request: Request) -> Response:
        """The caller's limits in each project, beside what is in use."""
        return Response(QuotaList({"results": load_project_statuses(caller(request))}).data)


class MemberListView(APIView):
    @extend_schema(operation_id="members_list", responses=MemberList)
    def get(self, request: Request, project: str) -> Response:
        """For managers: the project's members with their quotas."""
        standings = load_member_statuses(project=_get_project(request, project), by=caller(request))
        return Response(MemberList({"results": standings}).data)


class MemberDetailView(ConditionalView):
    def find(self, request: Request, project: str, user: str) -> Membership:
        found = _get_project(request, project)
        require_manager(caller(request), found)
        return get_object_or_404(found.memberships, user__username=user)

    def lock(self) -> None:
        projects_lock([self.row.project_id])
        super().lock()

    def state(self) -> object:
        quotas = self.row.quotas.order_by("device_type")
        return [self.row.pk, self.row.role, [(quota.device_type_id, quota.quota_value) for quota in quotas]]

    @extend_schema(operation_id="members_retrieve", responses=Member)
    def get(self, request: Request, project: str, user: str) -> Response:
        """For managers: one member with their quotas."""
        return self._reply()

    @extend_schema(request=MemberQuotasBody, responses=Member)
    def patch(self, request: Request, project: str, user: str) -> Response:
        """For managers: set a member's quotas, within the project's."""
        body = MemberQuotasBody(data=request.data)
        body.is_valid(raise_exception=True)
        member_quotas_set(membership=self.row, by=caller(request), **body.validated_data)
        return self._reply()

    def _reply(self) -> Response:
        [standing] = load_member_statuses(project=self.row.project, by=caller(self.request), only=self.row)
        return Response(Member(standing).data)


def _get_project(request: Request, name: str) -> Project:
    return get_object_or_404(visible_projects(caller(request)), name=name)


_FIELDS = {
    "membership": "user",
    "device_type": "deviceType",
    "devices": "amount",
    "cores": "amount.cores",
    "memory_mib": "amount.memory",
    "ends_at": "endsAt",
}


def increase_create(*, project: Project, fields: dict[str, Any], by: User) -> QuotaRaise:
    """Stores what a RaiseBody has read. Errors name that body's fields."""
    require_manager(by, project)
    quota = project.quotas.filter(device_type__name=fields["deviceType"]).first()
    if quota is None:
        raise InvalidField("deviceType", _("This type is closed to the project."))
    new = QuotaRaise(project=project, device_type=quota.device_type, ends_at=fields["endsAt"], reason=fields["reason"])
    new.quota_value = fields["amount"]
    if name := fields.get("user"):
        new.membership = project.memberships.filter(user__username=name).first()
        if new.membership is None:
            message = _("%(user)s is not a member of %(project)s.") % {"user": name[:150], "project": project}
            raise InvalidField("user", message)
    try:
        increase_save(quota_raise=new, by=by)
    except ValidationError as error:
        field, messages = next(iter(error.message_dict.items()))
        raise InvalidField(_FIELDS.get(field, field), " ".join(messages)) from None
    return new


class RaiseListView(APIView):
    @extend_schema(operation_id="raises_list", responses=RaiseList)
    def get(self, request: Request, project: str) -> Response:
        """The raises in force: the project's and the caller's own, and for managers every member's."""
        raises = visible_increases(project=_get_project(request, project), by=caller(request))
        return Response(RaiseList({"results": raises}).data)

    @idempotent
    @extend_schema(operation_id="raises_create", request=RaiseBody, responses={201: Raise})
    def post(self, request: Request, project: str) -> Response:
        """For managers: add to a member's quota until a given time. Administrators can also add to the project's."""
        found, body = _get_project(request, project), RaiseBody(data=request.data)
        body.is_valid(raise_exception=True)
        new = increase_create(project=found, fields=body.validated_data, by=caller(request))
        return Response(Raise(new).data, status=201)


class RaiseDetailView(ConditionalView):
    def find(self, request: Request, project: str, id: int) -> QuotaRaise:
        return get_object_or_404(visible_increases(project=_get_project(request, project), by=caller(request)), pk=id)

    @extend_schema(operation_id="raises_retrieve", responses=Raise)
    def get(self, request: Request, project: str, id: int) -> Response:
        """One raise in force."""
        return Response(Raise(self.row).data)

    @extend_schema(operation_id="raises_destroy", responses={204: None})
    def delete(self, request: Request, project: str, id: int) -> Response:
        """End a raise now. No running job is stopped."""
        increase_delete(quota_raise=self.row, by=caller(request))
        return Response(status=204)
