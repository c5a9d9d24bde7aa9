"""Matches the GPU models, queues and accounts in a script to the device types that are open to the user."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from accounts.models import User
from planning.snapshot import DeviceKind, Pool
from quotas.selectors import load_project_statuses
from resources.models import DeviceType
from resources.snapshot import load_inventory, load_inventory_snapshot


@dataclass(frozen=True)
class OpenType:
    name: str
    model: str = ""
    max_per_node: int = 0  # The value is 0 if no node is known.
    pools: Sequence[Pool] = ()  # It has one in each of the project's clusters that offers it.
    has_devices: bool = True


OpenTypes = dict[str, list[OpenType]]  # The keys are project names.


def load_open_types(user: User) -> OpenTypes:
    found: OpenTypes = {}
    for status in load_project_statuses(user):
        project = status.membership.project
        inventories = [
            load_inventory_snapshot(load_inventory(link.cluster))
            for link in project.cluster_links.select_related("cluster")
        ]
        found[project.name] = []
        for quota in status.quotas:
            name = quota.device_type
            offering = [inventory for inventory in inventories if name in inventory.types]
            model = next(filter(None, (inventory.members[name].model for inventory in offering)), "")
            pools = [inventory.snapshot.pools[name] for inventory in offering]
            capacity = max((pool.largest for pool in pools), default=0)
            found[project.name].append(OpenType(name, model, capacity, pools, quota.kind != DeviceKind.CPU))
    return found


def find_type_names(user: User, word: str, *, project: str = "") -> list[str]:
    """Returns the open device types that a word such as a100 means. A type's exact name means that type alone."""
    if word in DeviceType.objects.filter(name=word).values_list("name", flat=True):
        return [word]
    open_types = narrow_types(load_open_types(user), {"project": project} if project else {})
    return list(dict.fromkeys(each.name for each in match_types(word, chain(*open_types.values()))))


def narrow_types(open_types: OpenTypes, fields: Mapping[str, Any]) -> OpenTypes:
    """Leaves only the project and the device type that `fields` names, if it names them."""
    return {
        project: [each for each in types if fields.get("deviceType", each.name) == each.name]
        for project, types in open_types.items()
        if fields.get("project", project) == project
    }


def match_types(word: str, among: Iterable[OpenType]) -> list[OpenType]:
    """`a100` and `gpu-a100` match NVIDIA-A100-SXM4-80GB. `a10` does not, and `gpu` matches nothing."""
    types = list(among)
    if exact := [each for each in types if each.name.casefold() == word.casefold()]:
        return exact
    model_words = _model_words(word) if re.fullmatch(r"[\w.-]+", word) else set()
    return [each for each in types if model_words and model_words <= _model_words(f"{each.name} {each.model}")]


def _model_words(text: str) -> set[str]:
    """Returns the words that contain a digit. It drops a family name, since people write rtx3090 and RTX-3090."""
    words = re.findall(r"[a-z]{3,}(?=[0-9])|[a-z0-9]+", text[:400].lower())
    return {word for word in words if len(word) > 1 and not word.isalpha()} - {"amd64", "arm64", "x86", "64"}
