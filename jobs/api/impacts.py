from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from core.api.pagination import NumberedPage, PageQuery, numbered_page
from core.api.views import APIView
from jobs.api.serializers import Impact, QueuedJob
from jobs.models import JobImpact


class RankedImpact(Impact):
    job = QueuedJob()
    nodes = serializers.IntegerField(source="job.nodes")
    devicesPerNode = serializers.IntegerField(source="job.devices_per_node")
    startedAt = serializers.DateTimeField(source="job.started_at")


class ImpactList(NumberedPage):
    results = RankedImpact(many=True)


class ImpactListView(APIView):
    @extend_schema(parameters=[PageQuery], responses=ImpactList)
    def get(self, request: Request) -> Response:
        """The running jobs that keep others waiting, the costliest first, of those that the caller owns or manages."""
        impacts = JobImpact.objects.controlled_by(caller(request)).ranked()
        return self.respond(numbered_page(request, self.validated_query(), impacts))
