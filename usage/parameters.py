"""What a report can be asked, on the page and through the API alike."""

from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from django.utils import timezone
from django.utils.translation import gettext as _
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from accounts.models import User
from core.api.serializers import RequestSerializer
from core.zones import validate_time_zone
from usage.idle_nodes import DEFAULT_HOURS
from usage.periods import DAY, Period, Step, midnight
from usage.scope import Scope

DEFAULT_DAYS = 14
_MOST_YEARS = 10
_GROUPS = {"project": "project", "user": "user", "deviceType": "device_type", "cluster": "cluster"}


@extend_schema_field(OpenApiTypes.STR)
class DayOrMoment(serializers.CharField):
    def to_internal_value(self, data: Any) -> Any:
        for kind in (date, datetime):
            with suppress(ValueError):
                value = kind.fromisoformat(data)
                if 2000 <= value.year < 2200:
                    return value
        raise serializers.ValidationError(_("Give a date such as 2027-03-01, or a time such as 2027-03-01T08:00."))


def _name() -> serializers.CharField:
    return serializers.CharField(required=False, allow_blank=True, max_length=150, help_text="Only the one so named.")


class TypeQuery(RequestSerializer):
    cluster = _name()
    deviceType = _name()

    def scope(self, viewer: User) -> Scope:
        return Scope(viewer, **{name: self.validated_data.get(key, "") for key, name in _GROUPS.items()})


class OwnerQuery(TypeQuery):
    project = _name()
    user = _name()


class PeriodQuery(TypeQuery):
    since = DayOrMoment(
        required=False, allow_blank=True, help_text="The first day, or a time. Default: 14 days up to `until`."
    )
    until = DayOrMoment(
        required=False, allow_blank=True, help_text="The last day, which is included, or a time. Default: today."
    )
    timeZone = serializers.CharField(
        required=False,
        allow_blank=True,
        validators=[validate_time_zone],
        help_text="An IANA name, for days and for times without an offset. Default: UTC.",
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        zone = ZoneInfo(attrs.get("timeZone") or "UTC")
        until = attrs.get("until") or timezone.localdate(timezone=zone)
        end = _moment(until if isinstance(until, datetime) else until + DAY, zone)
        start = _moment(attrs.get("since") or Period(end, end, zone).last_day - (DEFAULT_DAYS - 1) * DAY, zone)
        if end <= start:
            raise serializers.ValidationError({"until": _("The period must end after it begins.")})
        if end - start > timedelta(days=366 * _MOST_YEARS):
            message = _("Ask for at most %(years)s years at once.") % {"years": _MOST_YEARS}
            raise serializers.ValidationError({"since": message})
        return {**attrs, "period": Period(start, end, zone)}

    @property
    def period(self) -> Period:
        period: Period = self.validated_data["period"]
        return period


class ReportQuery(OwnerQuery, PeriodQuery):
    pass


class HoursQuery(ReportQuery):
    groupBy = serializers.CharField(
        default="project,user,deviceType",
        help_text="Any of project, user, deviceType and cluster, with commas between them.",
    )
    step = serializers.ChoiceField(
        [Step.DAY.value, Step.WEEK.value, Step.MONTH.value],
        required=False,
        help_text="Splits the period. Weeks begin on Monday.",
    )

    def validate_groupBy(self, text: str) -> list[str]:
        names = [name.strip() for name in text.split(",")]
        if not _GROUPS.keys() >= set(names):
            raise serializers.ValidationError(_("Choose from: %(names)s.") % {"names": ", ".join(_GROUPS)})
        return [_GROUPS[name] for name in names]


class IdleNodesQuery(TypeQuery):
    hours = serializers.IntegerField(
        default=DEFAULT_HOURS, min_value=0, max_value=24 * 366, help_text="Idle for at least this long."
    )


def _moment(value: date, zone: ZoneInfo) -> datetime:
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or zone).astimezone(UTC)
    return midnight(value, zone)
