"""Parses and adds resource quantities, which it holds as integers in thousandths of a unit."""

import math
from collections import Counter
from decimal import Decimal
from functools import lru_cache

from kubernetes.utils import parse_quantity

from sandbox.objects import Json, dig

Amounts = Counter[str]


@lru_cache(maxsize=4096)
def _parse_thousandths(text: str) -> int:
    try:
        quantity: Decimal = parse_quantity(text)
        return math.ceil(quantity * 1000)
    except (ValueError, ArithmeticError):
        raise ValueError(f"{text!r} is not a quantity") from None


def format_quantity(amount: int) -> str:
    if amount % 1000:
        return f"{amount}m"
    for suffix, size in (("Gi", 2**30 * 1000), ("Mi", 2**20 * 1000)):
        if amount and amount % size == 0:
            return f"{amount // size}{suffix}"
    return str(amount // 1000)


def parse_amounts(quantities: Json | None) -> Amounts:
    return Counter({name: _parse_thousandths(str(value)) for name, value in (quantities or {}).items()})


def format_amounts(amounts: Amounts) -> dict[str, str]:
    return {name: format_quantity(amount) for name, amount in sorted(amounts.items())}


def pod_demand(spec: Json, side: str = "requests") -> Amounts:
    """Computes what a pod takes from its node, including its pod slot."""
    sidecars: Amounts = Counter()
    startup_peak: Amounts = Counter()
    for container in spec.get("initContainers") or []:
        wanted = parse_amounts(dig(container, f"resources.{side}"))
        if container.get("restartPolicy") == "Always":
            sidecars += wanted
        else:
            startup_peak |= sidecars + wanted
    demand = sidecars
    for container in spec.get("containers") or []:
        demand += parse_amounts(dig(container, f"resources.{side}"))
    demand |= startup_peak
    for name, amount in parse_amounts(dig(spec, f"resources.{side}")).items():
        demand[name] = amount
    demand += parse_amounts(spec.get("overhead"))
    demand["pods"] = 1000
    return demand


def allocatable(node: Json) -> Amounts:
    """A node with an unreadable quantity offers nothing, so that the other nodes stay usable."""
    try:
        return parse_amounts(dig(node, "status.allocatable"))
    except ValueError:
        return Counter()
