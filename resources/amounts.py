"""CPU and memory as users type them."""

from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from kube.quantities import parse_amount


def parse_cpu(text: str) -> int:
    try:
        return parse_amount("cpu", text)
    except ValueError:
        raise ValidationError(_("Write a number of CPUs, such as 8, 1.5 or 500m.")) from None


def parse_memory(text: str) -> int:
    try:
        amount = parse_amount("memory", text)
    except ValueError:
        raise ValidationError(_("Write an amount of memory, such as 64Gi or 512Mi.")) from None
    if 0 < amount < 10**6:
        raise ValidationError(_("That is less than a megabyte. Add a unit, as in 64Gi or 512Mi."))
    return amount
