"""The values of directives. Each function raises `Unreadable`, naming the option's line."""

import math
import re
from fractions import Fraction

from django.utils.translation import gettext as _

from jobs.importing.directives import Option
from jobs.importing.outcome import Unreadable, unreadable

MIB = 2**20

_AMOUNT = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)(?:([kmgtp])i?)?([bw])?", re.IGNORECASE)
_SLURM_TIME = re.compile(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})")
_PBS_TIME = re.compile(r"([0-9]{1,9}(?::[0-9]{1,9}){0,3})(?:\.[0-9]{1,9})?")
_HOSTS = re.compile(r"([^,\[\]]*)(?:\[([0-9,-]+)\]([^,\[\]]*))?(?:,|\Z)")
_PLACEHOLDER = re.compile(r"<.*>|\{\{.*\}\}|\$[{(A-Za-z_]")
_MOST_HOSTS = 1000


def refusal(option: Option, advice: str) -> Unreadable:
    if is_placeholder(option.value):
        advice = placeholder_advice()
    return unreadable(option.line, f"{option}: {advice}")


def is_placeholder(text: str) -> bool:
    return _PLACEHOLDER.search(text[:200]) is not None


def placeholder_advice() -> str:
    return _("This looks like a placeholder or a variable, and directives expand none. Write the value itself.")


def count_of(option: Option, text: str | None = None, *, least: int = 1) -> int:
    """`text` is a part of the option's value. 8.0 is how some programs write 8, but 1.000 may be a thousand."""
    found = re.fullmatch(r"([0-9]{1,9})(\.00?)?", option.value if text is None else text)
    if found is None or int(found[1]) < least:
        raise refusal(option, _("Write a whole number, at least %(least)s.") % {"least": least})
    return int(found[1])


def bytes_of(option: Option, *, bare: int) -> int:
    """Units are powers of 1024. `bare` is the bytes that a number without one stands for."""
    if (found := _AMOUNT.fullmatch(option.value)) is None:
        raise refusal(option, _("Write an amount of memory, such as 64GB or 512MB."))
    prefix, unit = (found[2] or "").lower(), (found[3] or "").lower()
    scale = 1024 ** ("kmgtp".index(prefix) + 1) if prefix else 1 if unit else bare
    amount = math.ceil(Fraction(found[1]) * scale * (8 if unit == "w" else 1))
    if 0 < amount < MIB:
        raise refusal(option, _("That is %(count)s bytes. Add a unit, as in 64GB.") % {"count": amount})
    return amount


def quantity_of(size: int) -> str:
    mib = math.ceil(Fraction(size, MIB))
    return f"{mib}Mi" if mib % 1024 else f"{mib // 1024}Gi"


def slurm_seconds(option: Option) -> int:
    """0 is no limit."""
    if option.value.lower() in ("infinite", "unlimited", "-1"):
        return 0
    if (found := _SLURM_TIME.fullmatch(option.value)) is None:
        raise refusal(option, _("Write minutes, or a time such as 12:00:00 or 2-00:00:00."))
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    return int(found[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))


def pbs_seconds(option: Option) -> int:
    if (found := _PBS_TIME.fullmatch(option.value)) is None:
        raise refusal(option, _("Write seconds, or a time such as 12:00:00."))
    parts = reversed(found[1].split(":"))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def hosts_of(option: Option) -> list[str]:
    """Slurm's `a,n[01-03,7]`."""
    hosts: list[str] = []
    position, advice = 0, _("Write up to %(most)s nodes, as in a,b or n[01-04].") % {"most": _MOST_HOSTS}
    while position < len(option.value):
        if (found := _HOSTS.match(option.value, position)) is None:
            raise refusal(option, advice)
        position = found.end()
        for span in found[2].split(",") if found[2] else ():
            ends = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", span)
            numbers = range(int(ends[1]), int(ends[2] or ends[1]) + 1) if ends else ()
            if not ends or not 0 < len(numbers) <= _MOST_HOSTS - len(hosts):
                raise refusal(option, advice)
            hosts += [f"{found[1]}{number:0{len(ends[1])}}{found[3]}" for number in numbers]
        if found[1] and not found[2]:
            hosts.append(found[1])
    return hosts
