from collections.abc import Callable, Iterable

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from accounts.models import User
from core.api.schema import mapping_serializer
from core.api.serializers import ResponseSerializer
from core.api.views import APIView
from resources.models import DEVICE_KINDS, RULES, Cluster, DeviceType
from resources.selectors import inventory_report


class NodeClosure(ResponseSerializer):
    code = serializers.CharField()
    message = serializers.CharField()


class CardAmounts(ResponseSerializer):
    """Cores are in percent of a card. Nothing is free on an unhealthy card, or on a node that takes no jobs."""

    cores = serializers.IntegerField()
    freeCores = serializers.IntegerField()
    memoryMib = serializers.IntegerField(source="memory")
    freeMemoryMib = serializers.IntegerField(source="free_memory")
    slots = serializers.IntegerField(help_text="How many shares there can be at once.")
    freeSlots = serializers.IntegerField()


class CardInventory(CardAmounts):
    id = serializers.CharField()
    healthy = serializers.BooleanField()


class RingInventory(ResponseSerializer):
    chips = serializers.IntegerField()
    free = serializers.IntegerField()
    freeIds = serializers.ListField(child=serializers.IntegerField(), help_text="As last read.")


class CardsFree(ResponseSerializer):
    # These fields are 0 unless the cards are shared.
    freeCores = serializers.IntegerField(help_text="Percent of a card, summed over the cards.")
    freeCardMemoryMib = serializers.IntegerField(source="free_card_memory", help_text="Summed over the cards.")
    largestFreeMemoryMib = serializers.IntegerField(source="largest_free_memory", help_text="On one card.")


class NodeInventory(CardsFree):
    nodeName = serializers.CharField(source="name")
    cluster = serializers.CharField()
    capacity = serializers.IntegerField()
    allocatable = serializers.IntegerField(source="free", help_text="Devices free right now.")
    inUse = serializers.IntegerField()
    unhealthy = serializers.IntegerField()
    cpuMillis = serializers.IntegerField()
    freeCpuMillis = serializers.IntegerField()
    memoryBytes = serializers.IntegerField()
    freeMemoryBytes = serializers.IntegerField()
    podSlots = serializers.IntegerField()
    freePodSlots = serializers.IntegerField()
    unavailable = NodeClosure(allow_null=True, help_text="Why the node takes no jobs.")
    cards = CardInventory(many=True, help_text="Empty unless the type's sharing plugin publishes each card's use.")
    rings = RingInventory(many=True, help_text="Empty unless the cluster publishes which Ascend chips are free.")


class TypeInventory(CardsFree):
    capacity = serializers.IntegerField()
    allocatable = serializers.IntegerField(source="free", help_text="Devices free right now.")
    deviceStr = serializers.CharField(source="device_type.resource", allow_blank=True)
    kind = serializers.ChoiceField(DEVICE_KINDS, source="device_type.kind")
    rule = serializers.ChoiceField(RULES, source="device_type.rule")
    architecture = serializers.CharField(allow_blank=True)
    model = serializers.CharField(allow_blank=True)
    deviceMemoryMib = serializers.IntegerField(source="memory_mib", allow_null=True)
    sliced = serializers.BooleanField(help_text="The counts are slices of cards, not whole ones.")
    sharing = serializers.CharField(allow_blank=True, help_text="The plugin, such as hami. Empty for whole devices.")
    collectedAt = serializers.DateTimeField(allow_null=True)
    stale = serializers.BooleanField()
    detail = NodeInventory(source="nodes", many=True)


class InventoryView(APIView):
    # The URL configuration passes this in. Quotas decide who may use a type, and this app cannot import them.
    open_device_types: Callable[[User], Iterable[tuple[Cluster, DeviceType]]] | None = None

    @extend_schema(responses=mapping_serializer(TypeInventory))
    def get(self, request: Request) -> Response:
        """Every device type open to the caller, by name."""
        assert self.open_device_types is not None
        reports = inventory_report(self.open_device_types(caller(request)))
        return Response({name: TypeInventory(report).data for name, report in reports.items()})
