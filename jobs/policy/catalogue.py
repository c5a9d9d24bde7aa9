"""The image catalogue: which images are known, and which device types each runs on."""

from dataclasses import dataclass

from jobs.models import Image


@dataclass(frozen=True)
class Entry:
    reference: str
    description: str
    device_types: tuple[str, ...]  # Empty: every type.

    def runs_on(self, device_type: str) -> bool:
        return not self.device_types or device_type in self.device_types


class Catalogue:
    def __init__(self) -> None:
        types: dict[tuple[str, str], list[str]] = {}
        for reference, description, name in Image.objects.values_list("reference", "description", "device_types__name"):
            types.setdefault((reference, description), []).extend([name] if name else [])
        self.entries = [Entry(*key, tuple(sorted(names))) for key, names in types.items()]

    def entry_for(self, image: str) -> Entry | None:
        """The entry that names it exactly, else the longest pattern that covers it."""
        name = _in_full(image)
        exact = (entry for entry in self.entries if _in_full(entry.reference) == name)
        patterns = [
            entry
            for entry in self.entries
            if entry.reference.endswith("*") and name.startswith(_in_full(entry.reference)[:-1])
        ]
        return next(exact, None) or max(patterns, key=lambda entry: len(_in_full(entry.reference)), default=None)


def _in_full(image: str) -> str:
    """As a container runtime reads it: `ubuntu` is `docker.io/library/ubuntu:latest`."""
    first, slash, rest = image.partition("/")
    names_a_registry = slash and ("." in first or ":" in first or first == "localhost")
    registry, path = (first.lower(), rest) if names_a_registry else ("docker.io", image)
    if registry == "docker.io" and "/" not in path and path != "*":
        path = f"library/{path}"
    return f"{registry}/{path}" if set(path) & set(":@*") else f"{registry}/{path}:latest"
