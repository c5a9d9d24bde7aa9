"""Converts Kubernetes quantities to and from integers: CPU in thousandths, everything else in whole units."""

import math
import re
from collections import Counter
from functools import lru_cache

from kubernetes.utils import parse_quantity

from kube.objects import Quantities

MAX_AMOUNT = 2**63 - 1
# Decimal would also read "NaN", "1_000" and " 1", which Kubernetes does not.
_QUANTITY = re.compile(r"\+?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d{1,2})?", re.ASCII)


@lru_cache(maxsize=4096)
def parse_amount(resource: str, text: str) -> int:
    """Rounds up, as the scheduler does. Raises ValueError for anything but a quantity of zero or more."""
    if not _QUANTITY.fullmatch(text):
        raise ValueError(f"{resource}: {text[:40]!r} is not a quantity")
    amount = math.ceil(parse_quantity(text) * (1000 if resource == "cpu" else 1))
    if amount > MAX_AMOUNT:
        raise ValueError(f"{resource}: {text!r} is too large")
    return int(amount)


def format_amount(resource: str, amount: int) -> str:
    """Returns a short quantity that `parse_amount` reads back exactly."""
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if resource in ("memory", "ephemeral-storage") and amount:
        for unit, size in (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("G", 10**9), ("M", 10**6), ("Ki", 2**10)):
            if amount % size == 0:
                return f"{amount // size}{unit}"
    return str(amount)


def amounts(quantities: Quantities) -> Counter[str]:
    return Counter({resource: parse_amount(resource, str(text)) for resource, text in quantities.items()})
