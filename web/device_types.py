"""The device types that are open to a member, as the form shows them."""

from dataclasses import dataclass

from jobs.forecasting.availability import Availability, AvailabilityReader
from planning.snapshot import DeviceKind
from quotas.selectors import ProjectStatus, QuotaStatus


@dataclass(frozen=True)
class TypeOption:
    report: Availability
    quota: QuotaStatus

    @property
    def name(self) -> str:
        return self.quota.device_type

    @property
    def has_devices(self) -> bool:
        return self.report.device_type.kind != DeviceKind.CPU


def list_type_options(status: ProjectStatus, reader: AvailabilityReader) -> list[TypeOption]:
    """Sorts by name, with CPU-only types last. An order by load would make the options move under the pointer."""
    quotas = {quota.device_type: quota for quota in status.quotas}
    reports = reader.list_types(status.membership.project.name)
    return [TypeOption(each, quotas[each.device_type.name]) for each in reports if each.device_type.name in quotas]


def pick_type_option(options: list[TypeOption], name: str) -> TypeOption | None:
    """Returns the named option. Without a name, it prefers the first on which a job starts now."""
    if name:
        return next((option for option in options if option.name == name), None)
    starting = (option for option in options if option.has_devices and option.report.starts.size)
    return next(starting, next(iter(options), None))
