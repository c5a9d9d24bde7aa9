"""Decides which nodes belong to which device type, and creates the types that are missing.

A node can belong to several types. A node that a declared type matches is left out of discovery for that resource.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count
from typing import TypeVar

from django.db import IntegrityError, transaction

from resources.devices.cards import SharedCards, shared_cards
from resources.devices.discovery import (
    DiscoveredDeviceType,
    Identity,
    build_identity,
    discover_accelerators,
    discover_cpu_type,
    has_devices,
)
from resources.devices.vendors import NVIDIA_GPU
from resources.models import DeviceType, Node

T = TypeVar("T")


@dataclass
class TypeMembers:
    """A device type's nodes, and the facts about the type that follow from them."""

    nodes: list[Node] = field(default_factory=list)
    discovered: list[DiscoveredDeviceType] = field(default_factory=list)
    cards: dict[str, SharedCards] = field(default_factory=dict)  # By node name. Only a shared type has these.
    card_memory: int = 0

    def copy(self) -> "TypeMembers":
        """The copy keeps the cached facts, so its nodes may be replaced only by ones that differ in their pods."""
        duplicate = copy(self)
        duplicate.nodes, duplicate.cards = self.nodes.copy(), self.cards.copy()
        vars(duplicate).pop("free_chips", None)
        return duplicate

    @cached_property
    def architecture(self) -> str:
        return _most_common(node.architecture for node in self.nodes) or ""

    @cached_property
    def model(self) -> str:
        return _most_common(found.model for found in self.discovered) or ""

    @cached_property
    def memory_mib(self) -> int | None:
        return self.card_memory or _most_common(found.memory_mib for found in self.discovered)

    @cached_property
    def free_chips(self) -> dict[str, list[int] | None]:
        return {node.name: node.free_chips for node in self.nodes}

    @cached_property
    def sliced(self) -> bool:
        return any(found.sliced for found in self.discovered)


def group_nodes(
    nodes: Sequence[Node], types: Sequence[DeviceType]
) -> tuple[dict[str, TypeMembers], list[DiscoveredDeviceType]]:
    """Returns each type's members by its name, and the discovered types that are not stored yet."""
    discovered = {node.name: {found.resource: found for found in discover_accelerators(node)} for node in nodes}
    declared = [each for each in types if each.declared]
    declared_resources = {_advertised(each) for each in declared if each.resource}
    for node in nodes:
        if not discovered[node.name] and not any(has_devices(node, resource) for resource in declared_resources):
            discovered[node.name][""] = discover_cpu_type(node)

    members = {each.name: _declared_members(each, nodes, discovered) for each in declared}
    taken = {(node.name, _advertised(each)) for each in declared for node in members[each.name].nodes}
    by_identity: defaultdict[Identity, TypeMembers] = defaultdict(TypeMembers)
    for node in nodes:
        for found in discovered[node.name].values():
            if (node.name, found.resource) not in taken:
                by_identity[found.identity].nodes.append(node)
                by_identity[found.identity].discovered.append(found)
    for stored in types:
        if not stored.declared:
            identity = build_identity(stored.resource, stored.node_selector, stored.architecture, stored.sharing)
            members[stored.name] = by_identity.pop(identity, TypeMembers())
        _read_cards(stored, members[stored.name])
    return members, [group.discovered[0] for group in by_identity.values()]


def device_types_missing(nodes: Sequence[Node], types: Sequence[DeviceType]) -> list[DeviceType]:
    """Returns unsaved types for the devices that none of `types` covers."""
    names = {each.name.casefold() for each in types}  # MySQL compares names without case.
    missing = []
    for found in group_nodes(nodes, types)[1]:
        by_architecture = [f"{found.name}-{found.architecture}"] if found.architecture else []
        candidates = chain([found.name], by_architecture, (f"{found.name}-{number}" for number in count(2)))
        name = next(each for each in candidates if each.casefold() not in names)
        names.add(name.casefold())
        missing.append(
            DeviceType(
                name=name,
                kind=found.kind,
                resource=found.resource,
                node_selector=dict(found.selector),
                architecture=found.architecture,
                sharing=found.sharing,
                memory_factor=found.memory_factor,
                declared=False,
            )
        )
    return missing


def device_types_discover(nodes: Sequence[Node]) -> bool:
    """Returns whether any type was missing."""
    missing = device_types_missing(nodes, list(DeviceType.objects.all()))
    for device_type in missing:
        try:
            with transaction.atomic():
                device_type.save()
        except IntegrityError:
            break  # Another cluster's collector was first. The next collection sees the types that it created.
    return bool(missing)


def _advertised(device_type: DeviceType) -> str:
    return plugin.advertised if (plugin := device_type.sharing_plugin) else device_type.resource


def _read_cards(device_type: DeviceType, members: TypeMembers) -> None:
    if plugin := device_type.sharing_plugin:
        declared = device_type.card_memory_mib
        members.cards = {node.name: shared_cards(node, plugin, declared) for node in members.nodes}
        sizes = sorted(card.memory for shared in members.cards.values() for card in shared.cards)
        members.card_memory = declared or _most_common(sizes) or 0


def _has_same_sharing(declared: DeviceType, node: Node, discovered: dict[str, DiscoveredDeviceType]) -> bool:
    """Keeps a node's slots from counting as whole cards, and its whole cards from counting as shares."""
    if plugin := declared.sharing_plugin:
        return not plugin.per_card or node.sharing == plugin.name
    return not any(found.sharing and declared.resource in (found.resource, NVIDIA_GPU) for found in discovered.values())


def _declared_members(
    declared: DeviceType, nodes: Sequence[Node], discovered: dict[str, dict[str, DiscoveredDeviceType]]
) -> TypeMembers:
    resource = _advertised(declared)
    matching = [
        node
        for node in nodes
        if declared.node_selector.items() <= node.labels.items()
        and (has_devices(node, resource) if resource else "" in discovered[node.name])
        and declared.architecture in ("", node.architecture)
        and _has_same_sharing(declared, node, discovered[node.name])
    ]
    # If the selector matches nodes with slices and nodes with whole cards, the slices must not count as cards.
    whole = [node for node in matching if not ((found := discovered[node.name].get(resource)) and found.sliced)]
    chosen = whole or matching
    return TypeMembers(chosen, [found for node in chosen if (found := discovered[node.name].get(resource))])


def _most_common(values: Iterable[T]) -> T | None:
    return next((value for value, _ in Counter(filter(None, values)).most_common(1)), None)


def vendor_resource(device_type: DeviceType) -> str:
    """Returns a resource name that shows the vendor. Every sharing plugin shares NVIDIA's cards."""
    return NVIDIA_GPU if device_type.sharing else device_type.resource
