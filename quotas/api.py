from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from accounts.authentication import caller
from berth.api.serializers import Shape
from quotas.selectors import standings_of


@extend_schema_field(float)
class DevicesField(serializers.ReadOnlyField):
    """A whole number unless shares of cards are counted."""


class Quota(Shape):
    deviceType = serializers.CharField(source="device_type")
    limit = serializers.IntegerField()
    used = DevicesField()
    left = DevicesField(help_text="What the caller could still start, teammates' jobs counted.")
    projectLimit = serializers.IntegerField(source="project_limit")
    projectUsed = DevicesField(source="project_used")


class Caps(Shape):
    cpuMillis = serializers.IntegerField(source="caps.cpu_millis", allow_null=True)
    cpuMillisUsed = serializers.IntegerField(source="cpu_millis_used")
    memoryBytes = serializers.IntegerField(source="caps.memory_bytes", allow_null=True)
    memoryBytesUsed = serializers.IntegerField(source="memory_bytes_used")
    runningJobs = serializers.IntegerField(source="caps.running_jobs", allow_null=True)
    runningJobsUsed = serializers.IntegerField(source="running_jobs")


class ProjectQuotas(Shape):
    project = serializers.CharField(source="membership.project.name")
    quotas = Quota(many=True)
    caps = Caps(source="*")


class QuotaList(Shape):
    results = ProjectQuotas(many=True)


class QuotaListView(APIView):
    @extend_schema(responses=QuotaList)
    def get(self, request: Request) -> Response:
        """The caller's limits in each project, beside what is in use."""
        return Response(QuotaList({"results": standings_of(caller(request))}).data)
