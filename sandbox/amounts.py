"""Parses and adds resource quantities, which it holds as integers in thousandths of a unit."""

import math
import re
from collections import Counter
from fractions import Fraction
from functools import lru_cache

from sandbox.objects import Json, dig

Amounts = Counter[str]

QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[eE]([+-]?\d{1,2})|([KMGTPE]i|[numkMGTPE])?)")
DECIMAL_POWERS = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}


@lru_cache(maxsize=4096)
def parse_quantity(text: str) -> int:
    if not (match := QUANTITY.fullmatch(text)):
        raise ValueError(f"{text!r} is not a quantity")
    number, exponent, suffix = match.groups(default="")
    if suffix.endswith("i"):
        scale = Fraction(1024) ** ("KMGTPE".index(suffix[0]) + 1)
    else:
        scale = Fraction(10) ** int(exponent or DECIMAL_POWERS.get(suffix, 0))
    return math.ceil(Fraction(number) * scale * 1000)


def format_quantity(amount: int) -> str:
    if amount % 1000:
        return f"{amount}m"
    for suffix, size in (("Gi", 2**30 * 1000), ("Mi", 2**20 * 1000)):
        if amount and amount % size == 0:
            return f"{amount // size}{suffix}"
    return str(amount // 1000)


def parse_amounts(quantities: Json | None) -> Amounts:
    return Counter({name: parse_quantity(str(value)) for name, value in (quantities or {}).items()})


def format_amounts(amounts: Amounts) -> dict[str, str]:
    return {name: format_quantity(amount) for name, amount in sorted(amounts.items())}


def is_sidecar(init_container: Json) -> bool:
    return init_container.get("restartPolicy") == "Always"


def pod_demand(spec: Json, side: str = "requests") -> Amounts:
    """Computes what a pod takes from its node, including its pod slot."""
    sidecars: Amounts = Counter()
    startup_peak: Amounts = Counter()
    for container in spec.get("initContainers") or []:
        wanted = parse_amounts(dig(container, f"resources.{side}"))
        if is_sidecar(container):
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
