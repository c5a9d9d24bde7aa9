"""Which of the user's projects and device types a script's names could mean."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from accounts.models import User
from quotas.selectors import load_project_statuses
from resources.snapshot import load_inventory, load_inventory_snapshot


@dataclass(frozen=True)
class OpenType:
    name: str
    model: str = ""
    most_per_node: int = 0  # 0: not known.


OpenTypes = dict[str, list[OpenType]]  # By project.


def load_open_types(user: User) -> OpenTypes:
    found: OpenTypes = {}
    for standing in load_project_statuses(user):
        project = standing.membership.project
        inventories = [
            load_inventory_snapshot(load_inventory(link.cluster))
            for link in project.cluster_links.select_related("cluster")
        ]
        found[project.name] = []
        for name in (quota.device_type for quota in standing.quotas):
            having = [inventory for inventory in inventories if name in inventory.types]
            model = next(filter(None, (inventory.members[name].model for inventory in having)), "")
            most = max(
                (count for inventory in having for count in inventory.snapshot.pools[name].capacities[:1]), default=0
            )
            found[project.name].append(OpenType(name, model, most))
    return found


def narrow_types(open_types: OpenTypes, fields: Mapping[str, Any]) -> OpenTypes:
    """To the project and the device type in `fields`, where it has them."""
    return {
        project: [each for each in types if fields.get("deviceType", each.name) == each.name]
        for project, types in open_types.items()
        if fields.get("project", project) == project
    }


def match_types(word: str, among: Iterable[OpenType]) -> list[OpenType]:
    """`a100` and `gpu-a100` mean NVIDIA-A100-SXM4-80GB. `a10` does not, and `gpu` means none."""
    types = list(among)
    if exact := [each for each in types if each.name.casefold() == word.casefold()]:
        return exact
    wanted = _model_words(word) if re.fullmatch(r"[\w.-]+", word) else set()
    return [each for each in types if wanted and wanted <= _model_words(f"{each.name} {each.model}")]


def _model_words(text: str) -> set[str]:
    """Those with a digit. A family's name is split off, since people write both rtx3090 and RTX-3090."""
    words = re.findall(r"[a-z]{3,}(?=[0-9])|[a-z0-9]+", text[:400].lower())
    return {word for word in words if len(word) > 1 and not word.isalpha()} - {"amd64", "arm64", "x86", "64"}
