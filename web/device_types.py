"""The device types that are open to a member, as the form shows them."""

from dataclasses import dataclass

from planning.snapshot import DeviceKind
from quotas.selectors import ProjectStatus, QuotaStatus
from resources.models import Cluster
from resources.selectors import TypeTotals, inventory_totals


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

    @property
    def memory_bytes(self) -> int:
        return (self.report.memory_mib or 0) * 2**20

    @property
    def largest_share_bytes(self) -> int:
        return self.report.largest_free_memory * 2**20


def list_type_options(status: ProjectStatus, *clusters: Cluster) -> list[TypeOption]:
    """By name, CPU-only types last. The order never follows the load, or cards would move under the pointer."""
    quotas = {quota.device_type: quota for quota in status.quotas}
    cards = [TypeOption(totals, quotas[name]) for name, totals in inventory_totals(clusters, quotas).items()]
    return sorted(cards, key=lambda card: (not card.has_devices, card.name.casefold()))


def pick_type_option(cards: list[TypeOption], name: str) -> TypeOption | None:
    """The one of that name. Without a name, the first on which a job could start, else the first of all."""
    if name:
        return next((card for card in cards if card.name == name), None)
    return next((card for card in cards if card.quota.left and card.report.free), next(iter(cards), None))
