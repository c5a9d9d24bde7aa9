"""The map's query strings, which the API and the pages share, and the API's responses."""

from typing import Any

from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from core.api.pagination import NumberedPage, PageQuery
from core.api.serializers import ResponseSerializer
from jobs.api.free import IdleDevices, LargestSizes
from jobs.api.serializers import ESTIMATED_START, LATEST_START, POSITION, QueuedJob
from jobs.codes import State
from planning.snapshot import UnschedulableReason
from reservations.serializers import Reservation
from resources.api import CardAmounts, CardInventory, NodeClosure, RingInventory
from resources.models import DEVICE_KINDS
from usage.cluster_map.devices import DeviceState
from usage.cluster_map.sections import NodeSums, Selection
from usage.cluster_map.topology import LabelSelector

_WITH_ROOM = "The shared cards in `mine` and `others` that can take another share."


class LabelSelectorField(serializers.CharField):
    def run_validation(self, data: Any = serializers.empty) -> Any:
        try:
            return LabelSelector.parse(super().run_validation(data))
        except ValueError:
            raise serializers.ValidationError(_("Write key=value, or !key for the nodes without that label.")) from None


class MapQuery(serializers.Serializer[Any]):
    search = serializers.CharField(max_length=253, required=False, help_text="Words to find in a node's name.")
    only = serializers.ChoiceField(DeviceState.choices, required=False, help_text="Only nodes with such devices.")
    within = serializers.ListField(
        child=LabelSelectorField(max_length=400),
        max_length=8,
        required=False,
        help_text="Only nodes with this label, as key=value, or without it, as !key. May be repeated.",
    )

    def selection(self) -> Selection:
        self.is_valid(raise_exception=True)
        wanted = self.validated_data
        return Selection(wanted.get("within", ()), wanted.get("search", ""), wanted.get("only", ""))


class PagedQuery(MapQuery, PageQuery):
    pass


class GroupsQuery(PagedQuery):
    label = serializers.CharField(  # type: ignore[assignment]
        max_length=317, required=False, help_text="The key of any node label. Omitted: the type's `defaultLabel`."
    )


class MapFreshness(ResponseSerializer):
    collectedAt = serializers.DateTimeField(allow_null=True, help_text="Null: never read.")
    ageSeconds = serializers.IntegerField(allow_null=True)
    stale = serializers.BooleanField()
    error = serializers.CharField(allow_null=True, help_text="Why the last collection failed. For administrators only.")


class MapDevices(IdleDevices):
    """Each device is in exactly one state."""

    total = serializers.IntegerField()
    mine = serializers.IntegerField(help_text="Used by the caller's jobs, or assigned to them.")
    others = serializers.IntegerField(help_text="Used by anyone else, teammates included, or assigned to them.")
    unhealthy = serializers.IntegerField()


class MapClosureCount(ResponseSerializer):
    code = serializers.CharField(help_text=f"One of: {', '.join(UnschedulableReason)}.")
    nodes = serializers.IntegerField()


class MapTally(ResponseSerializer):
    nodes = serializers.IntegerField(source="sums.nodes")
    devices = MapDevices(source="sums.devices")
    devicesWithRoom = serializers.IntegerField(source="sums.devices.with_room", help_text=_WITH_ROOM)
    unavailableNodes = serializers.SerializerMethodField()

    @extend_schema_field(MapClosureCount(many=True))
    def get_unavailableNodes(self, summed: Any) -> list[dict[str, Any]]:
        sums: NodeSums = summed.sums
        return [{"code": unschedulable.value, "nodes": nodes} for unschedulable, nodes in sums.unschedulable_counts]


class MapLabel(ResponseSerializer):
    key = serializers.CharField()
    groups = serializers.IntegerField()


class MapShare(ResponseSerializer):
    cpuMillis = serializers.IntegerField(source="cpu")
    memoryBytes = serializers.IntegerField(source="memory")


class MapDeviceType(MapTally, LargestSizes):
    name = serializers.CharField(source="pool.name")
    kind = serializers.ChoiceField(DEVICE_KINDS, source="device_type.kind")
    model = serializers.CharField(source="members.model", allow_blank=True)
    deviceMemoryMib = serializers.IntegerField(source="members.memory_mib", allow_null=True)
    sliced = serializers.BooleanField(source="members.sliced", help_text="The counts are slices of cards.")
    sharing = serializers.CharField(source="device_type.sharing", allow_blank=True, help_text="Empty: whole devices.")
    defaultShare = MapShare(source="needs", help_text="What an idle device needs on its node to count as free.")
    labels = MapLabel(many=True, help_text="The labels that divide these nodes, locations first.")
    defaultLabel = serializers.CharField(allow_blank=True, help_text="Empty: no label is a location.")


class MapCluster(ResponseSerializer):
    name = serializers.CharField()
    freshness = MapFreshness()
    hasNodes = serializers.BooleanField(help_text="Nodes of any type count, open to the caller or not.")
    deviceTypes = MapDeviceType(source="sections", many=True)


class MapSiteType(MapTally, LargestSizes):
    name = serializers.CharField(source="device_type.name")
    kind = serializers.ChoiceField(DEVICE_KINDS, source="device_type.kind")
    clusters = serializers.IntegerField(help_text="How many clusters have such nodes.")
    stale = serializers.BooleanField(help_text="One of the clusters is stale, and counts as it was last seen.")


class MapSite(ResponseSerializer):
    clusters = serializers.IntegerField()
    staleClusters = serializers.IntegerField()
    deviceTypes = MapSiteType(source="types", many=True)


class MapPage(NumberedPage):
    freshness = MapFreshness()


class MapGroup(MapTally):
    value = serializers.CharField(
        source="selector.value", allow_null=True, allow_blank=True, help_text="Null: no label."
    )
    within = serializers.CharField(source="selector", help_text="Add it as `within` to look inside the group.")


class MapGroupPage(MapPage):
    label = serializers.CharField(allow_blank=True, help_text="Empty: none was given and there is no default.")  # type: ignore[assignment]
    labels = MapLabel(many=True)
    results = MapGroup(many=True)


class MapGauge(ResponseSerializer):
    total = serializers.IntegerField()
    taken = serializers.IntegerField(help_text="Requested by pods, or assigned to admitted jobs.")
    free = serializers.IntegerField(help_text="0 on a node that takes no jobs.")


class MapShortage(ResponseSerializer):
    shortOf = serializers.ListField(
        child=serializers.CharField(),
        help_text="cpu, memory, pods, card_memory or an extra resource.",
    )
    message = serializers.CharField()


class MapNode(ResponseSerializer):
    name = serializers.CharField()
    deviceType = serializers.CharField()
    devices = MapDevices()
    devicesWithRoom = serializers.IntegerField(source="devices.with_room", help_text=_WITH_ROOM)
    heldDevices = serializers.IntegerField(
        source="assumed", help_text="The devices in `mine` and `others` whose pods are not bound yet."
    )
    unavailable = NodeClosure(allow_null=True, help_text="Why the node takes no jobs of this type.")
    stranded = MapShortage(allow_null=True, help_text="Why devices are stranded.")
    cpuMillis = MapGauge(source="cpu")
    memoryBytes = MapGauge(source="memory")
    podSlots = MapGauge(source="pods")
    cards = CardInventory(many=True, help_text="Empty unless the type's sharing plugin reports each card's use.")
    cardSums = CardAmounts(allow_null=True, help_text="Null unless the cards are shared.")
    rings = RingInventory(many=True, help_text="Empty unless the cluster reports which Ascend chips are free.")


class MapNodePage(MapPage):
    results = MapNode(many=True)


class MapPlace(ResponseSerializer):
    key = serializers.CharField()
    value = serializers.CharField(allow_blank=True)


class MapJob(ResponseSerializer):
    """A job, and what it takes on this node."""

    id = serializers.IntegerField(source="job.pk")
    name = serializers.CharField(source="job.name")
    project = serializers.CharField(source="job.project.name")
    user = serializers.CharField(source="job.user.username")
    state = serializers.ChoiceField(State.choices, source="job.state")
    deviceType = serializers.CharField(source="job.device_type.name")
    mine = serializers.BooleanField()
    held = serializers.BooleanField(
        source="assumed", help_text="It is assigned to this node, but its pod is not seen there yet."
    )
    devices = serializers.IntegerField()
    cpuMillis = serializers.IntegerField(source="cpu")
    memoryBytes = serializers.IntegerField(source="memory")


class MapWaitingJob(ResponseSerializer):
    job = QueuedJob(allow_null=True, help_text="Null for another project's.")
    nodes = serializers.IntegerField()
    devicesPerNode = serializers.IntegerField()
    position = serializers.IntegerField(source="in_queue.position", allow_null=True, help_text=POSITION)
    estimatedStart = serializers.DateTimeField(source="in_queue.start", allow_null=True, help_text=ESTIMATED_START)
    latestStart = serializers.DateTimeField(source="promise.latest", allow_null=True, help_text=LATEST_START)


class MapNodeDetail(ResponseSerializer):
    name = serializers.CharField()
    cluster = serializers.CharField()
    freshness = MapFreshness()
    place = MapPlace(source="location", many=True, help_text="Its topology labels, widest first.")
    deviceTypes = MapNode(source="entries", many=True, help_text="The node under each open type that it belongs to.")
    jobs = MapJob(many=True, help_text="Only the jobs of the caller's own projects.")
    otherPods = serializers.IntegerField()
    keptFor = MapWaitingJob(many=True, help_text="The waiting jobs for which the node is kept, the soonest first.")
    reservations = Reservation(many=True, help_text="The administrator's reservations that include the node.")
