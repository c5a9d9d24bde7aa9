from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from core.api.serializers import ResponseSerializer, list_serializer
from core.api.views import APIView
from jobs.api.serializers import ReasonsField
from jobs.forecasting.availability import Availability, AvailabilityReader
from jobs.forecasting.candidate import Refused
from planning.reasons import Code, reason
from planning.request import JobKind
from resources.api import NodeClosure
from resources.models import DEVICE_KINDS
from resources.selectors import unschedulable_message


class FreeQuery(serializers.Serializer[Any]):
    project = serializers.CharField(max_length=150, default="", help_text="Omitted: all the caller's projects.")
    deviceType = serializers.CharField(source="device_type", max_length=150, default="")
    detail = serializers.BooleanField(default=False, help_text="Whether to list the nodes.")


class IdleDevices(ResponseSerializer):
    """Each idle device is in exactly one state, for a job that has its project's default time limit."""

    free = serializers.IntegerField(help_text="The job could get them now, as far as its quota allows.")
    reserved = serializers.IntegerField(help_text="An administrator's reservation keeps the job off them.")
    kept = serializers.IntegerField(help_text="Kept for a waiting job. A job with a short time limit may get them.")
    stranded = serializers.IntegerField(help_text="Without the CPU and memory to go with them.")
    unavailable = serializers.IntegerField(help_text="On a node that takes no jobs.")


class StartingSize(ResponseSerializer):
    """Job fields. A job with these and its project's defaults starts now."""

    kind = serializers.ChoiceField([each.value for each in JobKind])
    nodes = serializers.IntegerField()
    devicesPerNode = serializers.IntegerField()
    timeLimitSeconds = serializers.IntegerField(source="time_limit", allow_null=True)


class LargestSizes(ResponseSerializer):
    startsNow = StartingSize(
        source="starts.size", allow_null=True, help_text="The largest size that starts now, within the caller's quota."
    )
    startsNowIfShort = StartingSize(
        source="starts.if_short", allow_null=True, help_text="A larger size that starts now with a shorter time limit."
    )


class FreeNode(ResponseSerializer):
    nodeName = serializers.CharField()
    cluster = serializers.CharField()
    capacity = serializers.IntegerField()
    devices = IdleDevices()
    unavailable = NodeClosure(allow_null=True, help_text="Why the node takes no jobs.")


class FreeDevices(LargestSizes):
    project = serializers.CharField()
    deviceType = serializers.CharField(source="device_type.name")
    kind = serializers.ChoiceField(DEVICE_KINDS, source="device_type.kind")
    reasons = ReasonsField(help_text="If no size starts now, why the smallest does not.")
    nodes = serializers.IntegerField()
    capacity = serializers.IntegerField()
    devices = IdleDevices()
    largestFreeMemoryMib = serializers.IntegerField(
        source="largest_share", help_text="For a share of one card. 0 unless the cards are shared."
    )
    stale = serializers.BooleanField(help_text="One of the clusters does not answer, and counts as it was last seen.")
    detail = serializers.SerializerMethodField(help_text="Empty unless `detail` was asked for.")

    @extend_schema_field(FreeNode(many=True))
    def get_detail(self, found: Availability) -> Any:
        nodes = []
        for part in found.parts if self.context["detail"] else ():
            for node in part.pool.nodes:
                why = node.unschedulable_reason(part.pool.tolerated)
                entry = {
                    "node_name": node.name,
                    "cluster": part.cluster.name,
                    "capacity": node.capacity.get(part.pool.resource, 0),
                    "devices": part.idle.count(part.idle.node(node.name)),
                    "unavailable": why and {"code": why, "message": unschedulable_message(why, node, part.pool)},
                }
                nodes.append(entry)
        return FreeNode(nodes, many=True).data


class FreeView(APIView):
    @extend_schema(operation_id="free_list", parameters=[FreeQuery], responses=list_serializer("FreeList", FreeDevices))
    def get(self, request: Request) -> Response:
        """For each of the caller's projects and types: the largest size that starts now, and what is free."""
        query, user = self.validated_query(), caller(request)
        with_cluster = user.memberships.filter(project__cluster_links__position__isnull=False)
        projects = [query["project"]] if query["project"] else with_cluster.values_list("project__name", flat=True)
        reader, only = AvailabilityReader(user), query["device_type"]
        results = [each for project in sorted(set(projects)) for each in reader.list_types(project, only=only)]
        if only and not results:
            raise Refused(reason(Code.DEVICE_TYPE_NOT_ALLOWED, deviceType=only))
        return self.respond({"results": results}, detail=query["detail"])
