"""Which nodes belong to which device type. Pools may overlap; a declared type takes its nodes from discovery."""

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
    accelerator_offers,
    cpu_offer,
    has_devices,
    identity_of,
)
from resources.devices.vendors import NVIDIA_GPU
from resources.models import DeviceType, Node

T = TypeVar("T")


@dataclass
class TypeMembers:
    """A type's nodes, and what they say about it."""

    nodes: list[Node] = field(default_factory=list)
    offers: list[DiscoveredDeviceType] = field(default_factory=list)
    cards: dict[str, SharedCards] = field(default_factory=dict)  # By node, for a shared type.
    card_memory: int = 0

    def copy(self) -> "TypeMembers":
        """To put in nodes that differ only in what pods take. What they say about the type is not worked out again."""
        twin = copy(self)
        twin.nodes, twin.cards = self.nodes.copy(), self.cards.copy()
        vars(twin).pop("free_chips", None)
        return twin

    @cached_property
    def architecture(self) -> str:
        return _commonest(node.architecture for node in self.nodes) or ""

    @cached_property
    def model(self) -> str:
        return _commonest(offer.model for offer in self.offers) or ""

    @cached_property
    def memory_mib(self) -> int | None:
        return self.card_memory or _commonest(offer.memory_mib for offer in self.offers)

    @cached_property
    def free_chips(self) -> dict[str, list[int] | None]:
        return {node.name: node.free_chips for node in self.nodes}

    @cached_property
    def sliced(self) -> bool:
        return any(offer.sliced for offer in self.offers)


def group_nodes(
    nodes: Sequence[Node], types: Sequence[DeviceType]
) -> tuple[dict[str, TypeMembers], list[DiscoveredDeviceType]]:
    """Returns each type's members by its name, and one offer for each type that is yet to be created."""
    offers = {node.name: {offer.resource: offer for offer in accelerator_offers(node)} for node in nodes}
    declared = [each for each in types if each.declared]
    declared_resources = {_advertised(each) for each in declared if each.resource}
    for node in nodes:
        if not offers[node.name] and not any(has_devices(node, resource) for resource in declared_resources):
            offers[node.name][""] = cpu_offer(node)

    members = {each.name: _declared_members(each, nodes, offers) for each in declared}
    taken = {(node.name, _advertised(each)) for each in declared for node in members[each.name].nodes}
    found: defaultdict[Identity, TypeMembers] = defaultdict(TypeMembers)
    for node in nodes:
        for offer in offers[node.name].values():
            if (node.name, offer.resource) not in taken:
                found[offer.identity].nodes.append(node)
                found[offer.identity].offers.append(offer)
    for each in types:
        if not each.declared:
            identity = identity_of(each.resource, each.node_selector, each.architecture, each.sharing)
            members[each.name] = found.pop(identity, TypeMembers())
        _read_cards(each, members[each.name])
    return members, [group.offers[0] for group in found.values()]


def device_types_missing(nodes: Sequence[Node], types: Sequence[DeviceType]) -> list[DeviceType]:
    """The types, not yet stored, of the devices that none of `types` covers."""
    names = {each.name.casefold() for each in types}  # MySQL compares names without case.
    missing = []
    for offer in group_nodes(nodes, types)[1]:
        by_architecture = [f"{offer.name}-{offer.architecture}"] if offer.architecture else []
        candidates = chain([offer.name], by_architecture, (f"{offer.name}-{number}" for number in count(2)))
        name = next(each for each in candidates if each.casefold() not in names)
        names.add(name.casefold())
        missing.append(
            DeviceType(
                name=name,
                kind=offer.kind,
                resource=offer.resource,
                node_selector=dict(offer.selector),
                architecture=offer.architecture,
                sharing=offer.sharing,
                memory_factor=offer.memory_factor,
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
            break  # Another cluster's collector was first. The next collection sees what it made.
    return bool(missing)


def _advertised(device_type: DeviceType) -> str:
    return dialect.advertised if (dialect := device_type.sharing_plugin) else device_type.resource


def _read_cards(device_type: DeviceType, members: TypeMembers) -> None:
    if dialect := device_type.sharing_plugin:
        declared = device_type.card_memory_mib
        members.cards = {node.name: shared_cards(node, dialect, declared) for node in members.nodes}
        sizes = sorted(card.memory for shared in members.cards.values() for card in shared.cards)
        members.card_memory = declared or _commonest(sizes) or 0


def _shares_alike(declared: DeviceType, node: Node, offers: dict[str, DiscoveredDeviceType]) -> bool:
    """Slots are never sold as cards, nor whole cards as shares."""
    if dialect := declared.sharing_plugin:
        return not dialect.per_card or node.sharing == dialect.name
    return not any(offer.sharing and declared.resource in (offer.resource, NVIDIA_GPU) for offer in offers.values())


def _declared_members(
    declared: DeviceType, nodes: Sequence[Node], offers: dict[str, dict[str, DiscoveredDeviceType]]
) -> TypeMembers:
    resource = _advertised(declared)
    matching = [
        node
        for node in nodes
        if declared.node_selector.items() <= node.labels.items()
        and (has_devices(node, resource) if resource else "" in offers[node.name])
        and declared.architecture in ("", node.architecture)
        and _shares_alike(declared, node, offers[node.name])
    ]
    # A selector that catches both must not sell slices as whole cards.
    whole = [node for node in matching if not ((offer := offers[node.name].get(resource)) and offer.sliced)]
    chosen = whole or matching
    return TypeMembers(chosen, [offer for node in chosen if (offer := offers[node.name].get(resource))])


def _commonest(values: Iterable[T]) -> T | None:
    return next((value for value, _ in Counter(filter(None, values)).most_common(1)), None)


def vendor_resource(device_type: DeviceType) -> str:
    """Every dialect shares NVIDIA's cards, whatever it calls them."""
    return NVIDIA_GPU if device_type.sharing else device_type.resource
