"""Which other device types could run a job's image."""

from jobs.policy import CatalogueEntry
from resources.device_types import makers_resource
from resources.picture import Picture


def can_stand_in(other: str, asked: str, picture: Picture, entry: CatalogueEntry | None) -> bool:
    """Only the same maker's devices, whatever the catalogue says: a plain image may install CUDA as it starts."""
    if other == asked or other not in picture.members or asked not in picture.members:
        return False
    if _family(other, picture) != _family(asked, picture):
        return False
    if entry and entry.device_types:
        return other in entry.device_types
    return _architecture(other, picture) == _architecture(asked, picture)


def _family(name: str, picture: Picture) -> tuple[str, list[str], bool]:
    device_type = picture.types[name]
    maker = makers_resource(device_type).partition("/")[0].split(".")[-2:]
    return device_type.kind, maker, picture.members[name].sliced


def _architecture(name: str, picture: Picture) -> str:
    return picture.types[name].architecture or picture.members[name].architecture
