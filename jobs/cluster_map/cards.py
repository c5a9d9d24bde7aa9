"""Sorts a node's shared cards by how they are used."""

from collections.abc import Sequence
from functools import partial
from math import ceil
from typing import NamedTuple

from jobs.cluster_map.occupancy import Claim, Occupancy
from planning.parts import SLOTS, cards_in
from planning.snapshot import Node, Pool
from resources.part_reports import card_sums, planned_cards


class CardUse(NamedTuple):
    """Numbers of healthy cards."""

    taken: int
    own: int
    own_with_room: int = 0
    others_with_room: int = 0
    too_small: int = 0  # Idle, but with less memory than the type's cards have.


def card_use(node: Node, pool: Pool, occupancy: Occupancy, mine: Sequence[Claim]) -> CardUse:
    left = partial(occupancy.left, node)
    cards = {number: card for number, card in enumerate(planned_cards(node, left)) if card.healthy}
    used = {number for number, card in cards.items() if not card.untouched}
    roomy = {number for number in used if cards[number].has_room}
    planned = {number for claim in mine for number in cards_in(claim.needs)}
    too_small = sum(card.memory < pool.card_memory for number, card in cards.items() if number not in used)
    if node.totals:
        # The fewest cards that would hold what is taken. Whatever is free beyond the idle ones is on one of them.
        sums = card_sums(node, left)
        free = min(sums.free_cores / max(1, sums.cores), sums.free_memory / max(1, sums.memory)) * len(cards)
        taken = max(len(used), ceil(round(len(cards) - free, 6)))
        own, with_room = min(taken, len(planned)), int(sums.has_room and round(free, 6) > len(cards) - taken)
        own_with_room = min(own, with_room) if own == taken or planned & roomy else 0
        return CardUse(taken, own, own_with_room, with_room - own_with_room, min(too_small, len(cards) - taken))
    # The scheduler may have chosen other cards than were planned.
    own_cards = set(sorted(used, key=lambda number: number not in planned)[: len(planned)])
    return CardUse(len(used), len(own_cards), len(roomy & own_cards), len(roomy - own_cards), too_small)


def held_cards(node: Node, occupancy: Occupancy) -> int:
    """Those with a share that is admitted but not yet bound."""
    now = planned_cards(node, partial(occupancy.left, node))
    held = sum(before != after for before, after in zip(planned_cards(node, node.free), now, strict=True))
    return min(held, occupancy.held(node, SLOTS)) if node.totals else held
