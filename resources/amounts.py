"""CPU, memory and disk space as users type them."""

from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from kube.quantities import parse_amount


def parse_cpu(text: str) -> int:
    try:
        return parse_amount("cpu", text)
    except ValueError:
        raise ValidationError(_("Write a number of CPUs, such as 8, 1.5 or 500m.")) from None


def parse_memory(text: str) -> int:
    return _parse_bytes(text, _("Write an amount of memory, such as 64Gi or 512Mi."))


def parse_disk(text: str) -> int:
    return _parse_bytes(text, _("Write an amount of disk space, such as 200Gi."))


def _parse_bytes(text: str, hint: StrOrPromise) -> int:
    try:
        amount = parse_amount("memory", text)
    except ValueError:
        raise ValidationError(hint) from None
    if 0 < amount < 10**6:
        raise ValidationError(_("That is less than a megabyte. Add a unit, as in 64Gi or 512Mi."))
    return amount
