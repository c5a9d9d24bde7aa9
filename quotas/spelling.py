"""Quotas as people write and read them."""

import re

from django.utils.translation import gettext as _

from kube.quantities import format_amount
from quotas.allowances import Allowance
from resources.amounts import parse_memory

MIB = 2**20

Written = int | dict[str, int | str]


def parse_card_memory(text: str) -> int:
    """In MiB. It also reads 16 GiB, as pages show it. Raises ValidationError."""
    return -(-parse_memory(re.sub(r"(?<=\d) ?([KMGT]i)B?\Z", r"\1", text)) // MIB)


def format_card_memory(mib: int) -> str:
    return format_amount("memory", mib * MIB)


def written(allowance: Allowance) -> Written:
    """As the site file and the API have it."""
    if not allowance.is_long:
        return allowance.devices or 0
    memory = None if allowance.memory is None else format_card_memory(allowance.memory)
    parts = {"devices": allowance.devices, "cores": allowance.cores, "memory": memory}
    return {name: part for name, part in parts.items() if part is not None}


def card_memory_words(mib: int) -> str:
    return f"{mib} MiB" if mib % 512 else f"{mib / 1024:.1f}".removesuffix(".0") + " GiB"


def allowance_words(allowance: Allowance) -> str:
    devices, cores, memory = allowance
    parts = [] if devices is None else [str(devices)]
    if cores is not None:
        parts.append(_("cores %(percent)s %%") % {"percent": cores})
    if memory is not None:
        parts.append(_("memory %(amount)s") % {"amount": card_memory_words(memory)})
    return ", ".join(parts)
