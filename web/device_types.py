"""The device types that are open to a member, as the form shows them."""

from dataclasses import dataclass

from planning.snapshot import DeviceKind
from quotas.selectors import ProjectStatus, QuotaStatus
from resources.devices.reports import TypeTotals
from resources.models import Cluster
from resources.selectors import inventory_totals


@dataclass(frozen=True)
class TypeOption:
    report: TypeTotals
    quota: QuotaStatus

    @property
    def name(self) -> str:
        return self.quota.device_type

    @property
    def has_devices(self) -> bool:
        return self.report.device_type.kind != DeviceKind.CPU


def list_type_options(status: ProjectStatus, *clusters: Cluster) -> list[TypeOption]:
    """Sorts by name, with CPU-only types last. An order by load would make the options move under the pointer."""
    quotas = {quota.device_type: quota for quota in status.quotas}
    options = [TypeOption(totals, quotas[name]) for name, totals in inventory_totals(clusters, quotas).items()]
    return sorted(options, key=lambda option: (not option.has_devices, option.name.casefold()))


def pick_type_option(options: list[TypeOption], name: str) -> TypeOption | None:
    """Returns the named option. Without a name, it prefers the first on which a job could start."""
    if name:
        return next((option for option in options if option.name == name), None)
    return next((option for option in options if option.quota.left and option.report.free), next(iter(options), None))
