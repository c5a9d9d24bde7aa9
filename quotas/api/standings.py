from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from accounts.models import Membership, Project, Role
from accounts.selectors import require_manager, visible_projects
from core.api.serializers import RequestSerializer, ResponseSerializer
from core.api.views import APIView, ConditionalView
from quotas.allocations import projects_lock
from quotas.api.fields import AllowanceField
from quotas.members import member_quotas_set, member_standings
from quotas.selectors import standings_of


@extend_schema_field(float)
class DevicesField(serializers.ReadOnlyField):
    """A whole number unless shares of cards are counted."""


class Raise(ResponseSerializer):
    id = serializers.IntegerField()
    user = serializers.CharField(
        source="membership.user.username", allow_null=True, help_text="Null: the project's own limit is raised."
    )
    deviceType = serializers.CharField(source="device_type.name")
    amount = AllowanceField(source="allowance")
    endsAt = serializers.DateTimeField(source="ends_at")
    reason = serializers.CharField(allow_blank=True)


class QuotaPart(ResponseSerializer):
    limit = serializers.IntegerField()
    used = serializers.IntegerField()
    left = serializers.IntegerField()
    projectLimit = serializers.IntegerField(source="project_limit")
    projectUsed = serializers.IntegerField(source="project_used")


class Quota(ResponseSerializer):
    deviceType = serializers.CharField(source="device_type")
    limit = DevicesField()
    used = DevicesField()
    left = DevicesField(help_text="What the caller could still start, teammates' jobs counted.")
    projectLimit = DevicesField(source="project_limit")
    projectUsed = DevicesField(source="project_used")
    cores = QuotaPart(allow_null=True, help_text="In percent of a card. Null unless the type is shared.")
    memory = QuotaPart(allow_null=True, help_text="Of the cards, in MiB. Null unless the type is shared.")
    raises = Raise(many=True, help_text="Those in force. The limits include them.")


class Caps(ResponseSerializer):
    cpuMillis = serializers.IntegerField(source="caps.cpu_millis", allow_null=True)
    cpuMillisUsed = serializers.IntegerField(source="cpu_millis_used")
    memoryBytes = serializers.IntegerField(source="caps.memory_bytes", allow_null=True)
    memoryBytesUsed = serializers.IntegerField(source="memory_bytes_used")
    runningJobs = serializers.IntegerField(source="caps.running_jobs", allow_null=True)
    runningJobsUsed = serializers.IntegerField(source="running_jobs")


class ProjectQuotas(ResponseSerializer):
    project = serializers.CharField(source="membership.project.name")
    quotas = Quota(many=True)
    caps = Caps(source="*")


class QuotaList(ResponseSerializer):
    results = ProjectQuotas(many=True)


class QuotaListView(APIView):
    @extend_schema(responses=QuotaList)
    def get(self, request: Request) -> Response:
        """The caller's limits in each project, beside what is in use."""
        return Response(QuotaList({"results": standings_of(caller(request))}).data)


class Member(ResponseSerializer):
    user = serializers.CharField(source="membership.user.username")
    role = serializers.ChoiceField(Role.choices, source="membership.role")
    quotas = Quota(many=True, help_text="The limits that apply.")
    ownQuotas = serializers.DictField(source="own", child=AllowanceField())


class MemberList(ResponseSerializer):
    results = Member(many=True)


class MemberQuotasBody(RequestSerializer):
    quotas = serializers.DictField(
        child=AllowanceField(allow_null=True),
        help_text="By device type. Null: the project's default. Types that are not named stay as they are.",
    )


class MemberListView(APIView):
    @extend_schema(operation_id="members_list", responses=MemberList)
    def get(self, request: Request, project: str) -> Response:
        """For managers: the project's members with their quotas."""
        standings = member_standings(project=own_project(request, project), by=caller(request))
        return Response(MemberList({"results": standings}).data)


class MemberDetailView(ConditionalView):
    def find(self, request: Request, project: str, user: str) -> Membership:
        found = own_project(request, project)
        require_manager(caller(request), found)
        return get_object_or_404(found.memberships, user__username=user)

    def lock(self) -> None:
        projects_lock([self.row.project_id])
        super().lock()

    def state(self) -> object:
        quotas = self.row.quotas.order_by("device_type")
        return [self.row.pk, self.row.role, [(quota.device_type_id, quota.allowance) for quota in quotas]]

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
        [standing] = member_standings(project=self.row.project, by=caller(self.request), only=self.row)
        return Response(Member(standing).data)


def own_project(request: Request, name: str) -> Project:
    return get_object_or_404(visible_projects(caller(request)), name=name)
