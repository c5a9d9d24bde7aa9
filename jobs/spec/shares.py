"""Resolves a job's share of each card against the card's size and the rules of its sharing plugin."""

from dataclasses import dataclass
from decimal import Decimal
from math import ceil
from typing import Any

from kube.quantities import format_amount, parse_amount
from planning.quota import Share
from planning.reasons import Code, Reason, reason
from planning.request import MEBIBYTE, NO_PLUGIN_LIMIT, PluginLimit
from planning.snapshot import MEMORY
from resources.snapshot import InventorySnapshot

RequestedShare = dict[str, Any]  # An example is {"cores": 20, "memory": "2Gi"}. Either part may be missing.


@dataclass(frozen=True)
class ResolvedShare:
    """Holds the fields of the planner's request that follow from the share."""

    share: Share | None = None
    plugin_limit: PluginLimit = NO_PLUGIN_LIMIT
    refusal: Reason | None = None

    @property
    def stored(self) -> RequestedShare | None:
        """Returns absolute amounts, so that the stored share keeps its meaning if the device type changes."""
        if self.share is None:
            return None
        return {"cores": self.share.cores, "memory": format_amount(MEMORY, self.share.memory * MEBIBYTE)}


def resolve_share(asked: RequestedShare | None, name: str, inventory: InventorySnapshot) -> ResolvedShare:
    device_type = inventory.types.get(name)
    if (plugin := device_type.sharing_plugin if device_type else None) is None:
        return _refused("not_shared") if asked else ResolvedShare()
    card = inventory.snapshot.pools[name].card_memory
    one, several = plugin.units(1), plugin.units(2)
    plugin_limit = PluginLimit(several.max_cards or NO_PLUGIN_LIMIT.cards, plugin.max_nodes or NO_PLUGIN_LIMIT.pods)
    if not asked:
        return ResolvedShare(plugin_limit=plugin_limit)
    if not card:
        return _refused("card_unknown")

    # An omitted part is the same fraction of the card as the given part.
    cores = asked.get("cores")
    memory = _parse_mebibytes(asked["memory"], card, one.memory_step) if asked.get("memory") else None
    if memory is not None and memory > card:
        return ResolvedShare(
            refusal=reason(Code.NEVER_FITS, resource="card", asked=ceil(memory), largest=card, nodes=1, found=0)
        )
    if cores is None:
        cores = max(one.min_cores, ceil(100 * (memory or 0) / card))
    if memory is None:
        memory = Decimal(max(one.min_memory, _round_down(card * min(cores, 100) // 100, one.memory_step)))
    if not one.min_cores <= cores <= 100:
        return _refused("cores", least=one.min_cores)
    if memory < one.min_memory:
        return _refused("memory", least=one.min_memory)
    share = Share(
        min(100, _round_up(cores, one.cores_step)),
        min(_round_up(ceil(memory), one.memory_step), _round_down(card, one.memory_step)),
    )
    too_small_for_several = share.cores < several.min_cores or share.memory < several.min_memory
    return ResolvedShare(share, plugin_limit._replace(cards=1) if too_small_for_several else plugin_limit)


def _parse_mebibytes(text: str, card: int, step: int) -> Decimal:
    """A percentage is rounded down, so that four quarters fit."""
    if text.endswith("%"):
        amount = Decimal(text[:-1]) * card / 100
        return amount if amount > card else Decimal(_round_down(int(amount), step))
    return Decimal(parse_amount(MEMORY, text)) / MEBIBYTE


def _refused(problem: str, **details: int) -> ResolvedShare:
    return ResolvedShare(refusal=reason(Code.SIZE_NOT_OFFERED, cause="share", fault=problem, **details))


def _round_up(amount: int, step: int) -> int:
    return -(-amount // step) * step


def _round_down(amount: int, step: int) -> int:
    return amount - amount % step
