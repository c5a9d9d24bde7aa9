"""Which other device types could run a job's image."""

from jobs.policy import CatalogueEntry
from resources.devices.types import vendor_resource
from resources.snapshot import InventorySnapshot


def can_stand_in(other: str, asked: str, inventory: InventorySnapshot, entry: CatalogueEntry | None) -> bool:
    """Only the same maker's devices, whatever the catalogue says: a plain image may install CUDA as it starts."""
    if other == asked or other not in inventory.members or asked not in inventory.members:
        return False
    if _family(other, inventory) != _family(asked, inventory):
        return False
    if entry and entry.device_types:
        return other in entry.device_types
    return _architecture(other, inventory) == _architecture(asked, inventory)


def _family(name: str, inventory: InventorySnapshot) -> tuple[str, list[str], bool]:
    device_type = inventory.types[name]
    maker = vendor_resource(device_type).partition("/")[0].split(".")[-2:]
    return device_type.kind, maker, inventory.members[name].sliced


def _architecture(name: str, inventory: InventorySnapshot) -> str:
    return inventory.types[name].architecture or inventory.members[name].architecture
