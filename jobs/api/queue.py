from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from core.api.pagination import NumberedPage, PageQuery, numbered_page
from core.api.serializers import ResponseSerializer
from core.api.views import APIView
from jobs.api.serializers import (
    BASIS,
    ESTIMATED_START,
    LATEST_START,
    POSITION,
    AwaitedJobs,
    QueuedJob,
    Reason,
    ReasonsField,
)
from jobs.lists.queue import QueueListing
from jobs.spec.field_types import ShareFields
from resources.models import ORDERINGS


class QueueQuery(PageQuery):
    deviceType = serializers.CharField(source="device_type", max_length=150, default="")


class QueueEntry(ResponseSerializer):
    cluster = serializers.CharField(source="cluster.name")
    deviceType = serializers.CharField(source="queue_position.device_type")
    position = serializers.IntegerField(
        source="queue_position.position",
        allow_null=True,
        help_text=f"{POSITION} Null for a job of the caller's projects that a change has ruled out. These come last.",
    )
    nodes = serializers.IntegerField()
    devicesPerNode = serializers.IntegerField()
    share = ShareFields(allow_null=True, help_text="Of each card. Null: whole cards.")
    preemptible = serializers.BooleanField()
    waitingSince = serializers.DateTimeField(source="since")
    estimatedStart = serializers.DateTimeField(
        source="queue_position.start", allow_null=True, help_text=ESTIMATED_START
    )
    estimateBasis = Reason(source="queue_position.explained", help_text=BASIS)
    latestStart = serializers.DateTimeField(source="promise.latest", allow_null=True, help_text=LATEST_START)
    nodesKept = serializers.BooleanField(
        source="queue_position.nodes_reserved", help_text="Nodes are reserved for this waiting job."
    )
    job = QueuedJob(allow_null=True, help_text="Null for another project's.")
    reasons = ReasonsField(help_text="Empty for another project's.")
    waitsFor = AwaitedJobs(source="awaited", allow_null=True, help_text="Null for another project's.")


class QueueRules(ResponseSerializer):
    name = serializers.CharField()
    ordering = serializers.ChoiceField(ORDERINGS)
    maxWaitSeconds = serializers.IntegerField(allow_null=True)


class Queue(NumberedPage):
    clusters = QueueRules(many=True)
    results = QueueEntry(many=True)


class QueueView(APIView):
    @extend_schema(parameters=[QueueQuery], responses=Queue)
    def get(self, request: Request) -> Response:
        """The jobs that wait for the device types open to the caller, in the order that they are considered."""
        query = self.validated_query()
        queue = QueueListing(caller(request), device_type=query["device_type"])
        return self.respond(numbered_page(request, query, queue) | {"clusters": queue.clusters})
