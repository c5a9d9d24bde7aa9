from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from core.api.serializers import ResponseSerializer
from usage.models import DeviceUse
from usage.prometheus.selectors import curve_of


class Figure(serializers.FloatField):
    def to_representation(self, value: Any) -> Any:
        return round(float(value), 6)


class UsageAmounts(ResponseSerializer):
    deviceHours = Figure(source="held.device_hours", help_text="A share counts as its fraction of a card's cores.")
    borrowedDeviceHours = Figure(source="held.borrowed_device_hours", help_text="The part that preemptible jobs held.")
    cardMemoryGibHours = Figure(source="held.card_memory_gib_hours", help_text="Only on types whose cards are shared.")
    cpuHours = Figure(source="held.cpu_hours")


class UsageSpan(ResponseSerializer):
    start = serializers.DateTimeField()
    end = serializers.DateTimeField(help_text="Not included.")


class UsageOwner(ResponseSerializer):
    project = serializers.CharField(allow_null=True, help_text="Like the next three, null unless grouped by.")
    user = serializers.CharField(allow_null=True)
    deviceType = serializers.CharField(source="device_type", allow_null=True)
    cluster = serializers.CharField(allow_null=True)


class UsageHoursRow(UsageSpan, UsageOwner, UsageAmounts):
    pass


class UsageHours(UsageSpan):
    timeZone = serializers.CharField(source="zone")
    total = UsageAmounts()
    results = UsageHoursRow(many=True)


class UsageTrendRow(UsageSpan):
    cluster = serializers.CharField()
    deviceType = serializers.CharField(source="device_type")
    samples = serializers.IntegerField(help_text="One is taken each minute while the cluster can be read.")
    devices = Figure(source="levels.devices", help_text="Like the next three, a mean over the samples.")
    heldDevices = Figure(source="levels.held_devices")
    fragmentedDevices = Figure(source="levels.fragmented_devices")
    strandedDevices = Figure(source="levels.stranded_devices")
    utilisation = Figure(source="levels.utilisation", allow_null=True, help_text="0 to 1. Null without devices.")
    fragmentation = Figure(source="levels.fragmentation", allow_null=True, help_text="0 to 1. Null without devices.")
    queuedJobs = Figure(source="levels.queued_jobs", help_text="A mean over the samples.")
    admittedJobs = serializers.IntegerField(source="levels.admitted_jobs")
    meanWaitSeconds = Figure(source="levels.mean_wait_seconds", allow_null=True, help_text="Of the admitted jobs.")
    longestWaitSeconds = Figure(source="levels.longest_wait_seconds", allow_null=True)


class UsageTrends(UsageSpan):
    timeZone = serializers.CharField(source="zone")
    step = serializers.CharField(help_text="15m, 1h, 6h, day, week or month, by the period's length and age.")
    results = UsageTrendRow(many=True, help_text="A step without samples has no row.")


class IdleNodeRow(ResponseSerializer):
    cluster = serializers.CharField(source="cluster.name")
    node = serializers.CharField(source="name")
    deviceType = serializers.CharField(source="device_type.name")
    devices = serializers.IntegerField()
    idleSince = serializers.DateTimeField(source="since")


class IdleNodeList(ResponseSerializer):
    results = IdleNodeRow(many=True)


class PrometheusWarning(ResponseSerializer):
    cluster = serializers.CharField()
    code = serializers.CharField(help_text="unreachable, timeout, refused, unreadable, no_metrics or no_pods.")
    message = serializers.CharField()


class IdleJobRow(ResponseSerializer):
    job = serializers.IntegerField(source="attempt.job_id")
    name = serializers.CharField(source="attempt.job.name")
    project = serializers.CharField(source="attempt.job.project.name")
    user = serializers.CharField(source="attempt.job.user.username")
    deviceType = serializers.CharField(source="attempt.job.device_type.name")
    cards = serializers.IntegerField(help_text="Those that were measured.")
    idleCards = serializers.IntegerField(source="idle_cards")
    idleSince = serializers.DateTimeField(source="idle_since")
    meanPercent = Figure(source="mean_percent")


class IdleJobList(ResponseSerializer):
    warnings = PrometheusWarning(many=True)
    results = IdleJobRow(many=True)


class DeviceUsePoint(UsageSpan):
    percent = Figure(allow_null=True, help_text="Null where nothing was read.")


class AttemptDeviceUse(ResponseSerializer):
    attempt = serializers.IntegerField(source="attempt.number")
    readAt = serializers.DateTimeField(source="read_at")
    cards = serializers.IntegerField(help_text="Those in the last reading.")
    percent = Figure(help_text="The mean over those cards.")
    meanPercent = Figure(source="mean_percent", help_text="Over all readings.")
    peakMemoryMib = serializers.IntegerField(source="peak_memory_mib", allow_null=True, help_text="On any one card.")
    flagged = serializers.BooleanField(help_text="It holds idle cards now.")
    idleCards = serializers.IntegerField(source="idle_cards", help_text="At the last reading.")
    idleSince = serializers.DateTimeField(source="idle_since", allow_null=True)
    curve = serializers.SerializerMethodField()

    @extend_schema_field(DeviceUsePoint(many=True))
    def get_curve(self, use: DeviceUse) -> Any:
        return DeviceUsePoint(list(curve_of(use)), many=True).data


class JobDeviceUse(ResponseSerializer):
    warnings = PrometheusWarning(many=True)
    results = AttemptDeviceUse(many=True, help_text="One for each attempt that was measured.")
