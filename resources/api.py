from collections.abc import Callable, Iterable

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from accounts.authentication import caller
from accounts.models import User
from berth.api.schema import mapping_of
from berth.api.serializers import Shape
from resources.models import DEVICE_KINDS, RULES, Cluster, DeviceType
from resources.report import inventory_report


class NodeClosure(Shape):
    code = serializers.CharField()
    message = serializers.CharField()


class NodeInventory(Shape):
    nodeName = serializers.CharField(source="name")
    cluster = serializers.CharField()
    capacity = serializers.IntegerField()
    allocatable = serializers.IntegerField(source="free", help_text="Devices free right now.")
    inUse = serializers.IntegerField(source="in_use")
    unhealthy = serializers.IntegerField()
    cpuMillis = serializers.IntegerField(source="cpu_millis")
    freeCpuMillis = serializers.IntegerField(source="free_cpu_millis")
    memoryBytes = serializers.IntegerField(source="memory_bytes")
    freeMemoryBytes = serializers.IntegerField(source="free_memory_bytes")
    podSlots = serializers.IntegerField(source="pod_slots")
    freePodSlots = serializers.IntegerField(source="free_pod_slots")
    unavailable = NodeClosure(allow_null=True, help_text="Why the node takes no jobs.")


class TypeInventory(Shape):
    capacity = serializers.IntegerField()
    allocatable = serializers.IntegerField(source="free", help_text="Devices free right now.")
    deviceStr = serializers.CharField(source="device_type.resource", allow_blank=True)
    kind = serializers.ChoiceField(DEVICE_KINDS, source="device_type.kind")
    rule = serializers.ChoiceField(RULES, source="device_type.rule")
    architecture = serializers.CharField(allow_blank=True)
    model = serializers.CharField(allow_blank=True)
    deviceMemoryMib = serializers.IntegerField(source="memory_mib", allow_null=True)
    sliced = serializers.BooleanField(help_text="The counts are slices of cards, not whole ones.")
    collectedAt = serializers.DateTimeField(source="collected_at", allow_null=True)
    stale = serializers.BooleanField()
    detail = NodeInventory(source="nodes", many=True)


class InventoryView(APIView):
    # Given by the URL configuration: quotas decide what is open to whom, and they build on this app.
    open_device_types: Callable[[User], Iterable[tuple[Cluster, DeviceType]]] | None = None

    @extend_schema(responses=mapping_of(TypeInventory))
    def get(self, request: Request) -> Response:
        """Every device type open to the caller, by name."""
        assert self.open_device_types is not None
        reports = inventory_report(self.open_device_types(caller(request)))
        return Response({name: TypeInventory(report).data for name, report in reports.items()})
